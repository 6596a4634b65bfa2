"""An environment that does almost nothing, but that perturbations fit, and an agent for it."""

import random
import re

from envrig import Action, Observation, Outcome, Task, Verdict
from envrig_rigger import Policy
from envrig_server import Environment, tool
from speed.work import TEXT

TASKS = 100_000


class Office(Environment):
    """Pay the invoice that is due, once."""

    replay = "exact"
    isolation = "inline"

    def tasks(self) -> list[Task]:
        return [Task(str(number)) for number in range(TASKS)]

    def reset(self, task: Task, seed: int) -> str:
        self._due, self._paid, self._payments = f"INV-{task.id}-{seed % 1000}", "nothing", 0
        return "An invoice is due."

    @tool(read_only=True)
    def list_invoices(self) -> str:
        """List the invoices."""
        return f"{TEXT}\nDue: {self._due}"

    @tool(read_only=True)
    def list_payments(self) -> str:
        """List the payments."""
        return f"Paid: {self._paid}\n{TEXT}"

    @tool
    def pay(self, invoice: str) -> str:
        """Pay an invoice."""
        self._paid, self._payments = invoice, self._payments + 1
        return f"Accepted.\n{TEXT}"

    @tool
    def refund(self, invoice: str) -> str:
        """Take a payment back."""
        self._paid = "nothing"
        return "Refunded."

    @tool
    def finish(self) -> Outcome:
        """End the work."""
        return Outcome("Goodbye.", terminated=True)

    def verify(self) -> Verdict:
        return Verdict((self._paid, self._payments) == (self._due, 1))


class Clerk(Policy):
    """Follows one routine, whatever it is told. In one rollout of ten it pays twice."""

    _turn = 0
    _invoice = ""

    def act(self, observation: Observation) -> Action:
        if found := re.search(r"Due: (\S+)", observation.text):
            self._invoice = found[1]
        payments = 1 + (random.Random(self.seed).random() < 0.1)
        actions = [*routine(self._invoice, payments), Action("finish")]
        self._turn += 1
        return actions[(self._turn - 1) % len(actions)]


def routine(invoice: str, payments: int = 1) -> list[Action]:
    check, pay = Action("list_payments"), Action("pay", {"invoice": invoice})
    return [check, Action("list_invoices"), *[pay] * payments, check]
