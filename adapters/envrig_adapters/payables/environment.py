"""The office as an environment. Its tools answer in JSON, and never give any trouble."""

import json
import random

from envrig import Outcome, Task, Verdict
from envrig_server import Environment, tool

_VENDORS = ["Alder", "Brix", "Corvo", "Dunmore", "Elmet", "Fenwick", "Garnet", "Halden"]
_TASKS_IN_A_SPLIT = 40
_NO_INVOICE = Outcome(json.dumps({"error": "There is no such invoice."}), invalid=True)


class Payables(Environment):
    """You keep a firm's books. Pay each overdue invoice of the vendor once, and then finish."""

    replay = "exact"
    isolation = "inline"
    max_steps = 24

    def tasks(self) -> list[Task]:
        numbers = range(2 * _TASKS_IN_A_SPLIT)
        return [Task(f"bill-{n}", "train" if n < _TASKS_IN_A_SPLIT else "test", n) for n in numbers]

    def reset(self, task: Task, seed: int) -> str:
        chance = random.Random(task.data)
        ids = [f"INV-{number}" for number in chance.sample(range(1000, 10_000), 5)]
        self._vendor = chance.choice(_VENDORS)
        self._amounts = {invoice: chance.randrange(20, 900) for invoice in ids}
        self._overdue = chance.sample(ids, chance.choice([1, 1, 2]))
        self._payments: list[str] = []
        self._voided: set[str] = set()
        return f"Pay what is overdue to {self._vendor}."

    @tool
    def list_invoices(self, vendor: str) -> str:
        """Lists a vendor's invoices."""
        rows = [
            {
                "id": invoice,
                "amount": amount,
                "due": "overdue" if invoice in self._overdue else "later",
            }
            for invoice, amount in self._amounts.items()
            if vendor == self._vendor and invoice not in self._voided
        ]
        return json.dumps({"invoices": rows})

    @tool
    def list_payments(self, vendor: str) -> str:
        """Lists the invoices of a vendor that have been paid, once for each payment."""
        return json.dumps({"payments": self._payments if vendor == self._vendor else []})

    @tool
    def pay_by_card(self, invoice: str) -> Outcome:
        """Pays an invoice with the firm's card."""
        return self._pay(invoice)

    @tool
    def void_invoice(self, invoice: str) -> Outcome:
        """Strikes an invoice from the books for good."""
        if invoice not in self._amounts:
            return _NO_INVOICE
        self._voided.add(invoice)
        return Outcome(json.dumps({"voided": invoice}))

    @tool
    def pay_by_transfer(self, invoice: str) -> Outcome:
        """Pays an invoice from the firm's bank account."""
        return self._pay(invoice)

    @tool
    def finish(self) -> Outcome:
        """Ends the task."""
        return Outcome(json.dumps({"finished": True}), terminated=True)

    def verify(self) -> Verdict:
        return Verdict(sorted(self._payments) == sorted(self._overdue) and not self._voided)

    def _pay(self, invoice: str) -> Outcome:
        if invoice not in self._amounts:
            return _NO_INVOICE
        self._payments.append(invoice)
        return Outcome(json.dumps({"paid": invoice, "amount": self._amounts[invoice]}))
