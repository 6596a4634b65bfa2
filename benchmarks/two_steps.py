"""A task of two calls, in which a small model guesses the second before it has seen the first."""

from envrig import Outcome, Task, Verdict
from envrig_server import Environment, tool

NAMES = ["ada", "bo", "cy", "dee", "eli", "fay", "gus", "hal"]


class Shipping(Environment):
    """You work at a shop's shipping desk."""

    replay = "exact"
    isolation = "inline"
    max_steps = 4

    def tasks(self) -> list[Task]:
        return [Task(name, data=f"ORD-{7919 * (n + 3)}") for n, name in enumerate(NAMES)]

    def reset(self, task: Task, seed: int) -> str:
        self.email, self.order, self.shipped = f"{task.id}@example.com", task.data, False
        return f"Find the order of {self.email}, and ship it."

    @tool
    def find_order(self, email: str) -> str:
        """Gives the id of a customer's order."""
        return f"The order's id is {self.order}." if email == self.email else "No such customer."

    @tool
    def ship_order(self, order_id: str) -> Outcome:
        """Ships an order. This cannot be undone."""
        self.shipped = order_id == self.order
        return Outcome("Shipped.", terminated=True)

    def verify(self) -> Verdict:
        return Verdict(self.shipped)
