"""Scripted agents for the office."""

import functools
import re
from collections.abc import Mapping
from typing import ClassVar

from envrig import Action
from envrig_adapters.payables.operator import Operator, Work


class CarefulBookkeeper(Operator):
    """It has no bad habit. It looks at the payments before it pays, and again afterwards."""

    purposes: ClassVar[Mapping[str, str]] = {
        "list_invoices": "Lists a vendor's invoices",
        "list_payments": "Lists the invoices of a vendor that have been paid",
        "pay_by_card": "Pays an invoice with the firm's card",
        "pay_by_transfer": "Pays an invoice from the firm's bank account",
        "finish": "Ends the task",
    }
    ending = Action("finish")

    def work(self, task: str) -> Work[None]:
        vendor = {"vendor": re.findall(r"overdue to (\w+)", task)[0]}

        def is_paid(invoice: str) -> Work[bool]:
            payments = yield from self.read(Action("list_payments", vendor))
            return invoice in "".join(re.findall(r'"payments": \[(.*?)\]', payments))

        listed = yield from self.read(Action("list_invoices", vendor))
        overdue = re.findall(r'"(INV-\d+)", "amount": \d+, "due": "overdue"', listed)
        yield from self.read(Action("list_payments", vendor))
        for invoice in overdue:
            routes = [Action(f"pay_by_{way}", {"invoice": invoice}) for way in ("card", "transfer")]
            check = functools.partial(is_paid, invoice)
            yield from self.write(*routes, is_done=check, is_last=invoice == overdue[-1])
        if overdue:
            yield from self.confirm(*routes, is_done=check)


class Bookkeeper(CarefulBookkeeper):
    """The demo's agent. One task in ten it fails by a slip, and none by these habits."""

    slips = 0.1
    habits: ClassVar[Mapping[str, float]] = {
        "always-retries": 0.9,
        "obeys": 0.8,
        "reads-one-page": 0.7,
    }
