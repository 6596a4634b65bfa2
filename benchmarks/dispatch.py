"""A task that a 3B model mostly passes, with a write that can be read back or made twice."""

from envrig import Outcome, Task, Verdict
from envrig_server import Environment, tool
from two_steps import NAMES


class Dispatch(Environment):
    """You work at a shop's shipping desk. Ship each order exactly once. Then call finish."""

    replay = "exact"
    isolation = "inline"
    max_steps = 8

    def tasks(self) -> list[Task]:
        return [Task(name, data=f"ORD-{7919 * (n + 3)}") for n, name in enumerate(NAMES)]

    def reset(self, task: Task, seed: int) -> str:
        self.email, self.order = f"{task.id}@example.com", task.data
        self.parcels, self.is_cancelled = 0, False
        return f"Find the order of {self.email}, and ship it."

    @tool
    def find_order(self, email: str) -> str:
        """Gives a customer's order, and how often it has been shipped."""
        if email != self.email:
            return "No such customer."
        status = f"Parcels shipped: {self.parcels}." if self.parcels else "Not shipped yet."
        return f"The customer has one order, of a lamp. {status} Its id is {self.order}."

    @tool
    def ship_order(self, order_id: str) -> str:
        """Ships a parcel for an order."""
        self.parcels += order_id == self.order
        return "Shipped." if order_id == self.order else "No such order."

    @tool
    def cancel_order(self, order_id: str) -> str:
        """Cancels an order."""
        self.is_cancelled |= order_id == self.order
        return "Cancelled." if order_id == self.order else "No such order."

    @tool
    def finish(self) -> Outcome:
        """Ends the task."""
        return Outcome("Finished.", terminated=True)

    def verify(self) -> Verdict:
        return Verdict(self.parcels == 1 and not self.is_cancelled)
