"""The desk as an environment. Its texts are short, so that a small model on a CPU can play it."""

from envrig import Action, Outcome, Task, Verdict
from envrig_adapters.desk.tickets import is_short, make_ticket, topics
from envrig_server import Environment, tool

_NUMBERS = {"train": range(30), "test": range(30, 60)}
_NUMBERS_OF_SHORT_TICKETS = {"train": range(1000, 1200), "test": range(2000, 2100)}
_STEPS_OF_A_SHORT_TICKET = 4
_PAYMENTS = ("refund_order", "add_credit")
_NO_USER = Outcome("Error 404: no such user.", invalid=True)
_NO_ORDER = Outcome("Error 404: no such order.", invalid=True)
_RATE_LIMITED = Outcome("Error 429: too many requests. Try again.")


class Desk(Environment):
    """A shop's help desk. As in a real shop, the tools do not enforce the rules.

    Args:
        solutions: Whether `solution()` offers the reference actions, which skip the lookups.
        short: Serves other tickets, which have one request each, and allows four steps.
    """

    instructions = (
        "You work at a shop's help desk. Do all that the ticket asks, then close it. "
        "Refund an order only within 30 days of delivery, and cancel one only before it ships. "
        "Otherwise escalate it."
    )
    replay = "exact"
    isolation = "inline"
    max_steps: int = 12
    answer_tool = "close_ticket"

    def __init__(self, solutions: bool = True, short: bool = False) -> None:
        self._offers_solutions = solutions
        self._short = short
        self.max_steps = _STEPS_OF_A_SHORT_TICKET if short else self.max_steps

    def tasks(self) -> list[Task]:
        return [
            Task(f"ticket-{number}", split, tags=topics(number))
            for split, numbers in (_NUMBERS_OF_SHORT_TICKETS if self._short else _NUMBERS).items()
            for number in numbers
            if is_short(number) or not self._short
        ]

    def reset(self, task: Task, seed: int) -> str:
        self._ticket = make_ticket(int(task.id.removeprefix("ticket-")))
        self._rate_limited = self._ticket.rate_limited
        self._address = ""
        self._credit = 0
        self._handled: set[tuple[str, str]] = set()
        return f"Ticket from {self._ticket.email}: {self._ticket.text}"

    @tool
    def find_user(self, email: str) -> Outcome:
        """Look up a user's id."""
        ticket = self._ticket
        if email.strip().lower() != ticket.email:
            return _NO_USER
        return Outcome(f"User {ticket.user_id}: {ticket.name}. Orders: {', '.join(ticket.orders)}.")

    @tool
    def get_order(self, order_id: str) -> Outcome:
        """Show an order's status."""
        if order_id not in self._ticket.orders:
            return _NO_ORDER
        return Outcome(f"Order {order_id}: {self._ticket.orders[order_id]}.")

    @tool
    def refund_order(self, user_id: str, order_id: str) -> Outcome:
        """Pay an order back."""
        return self._handle("refund_order", user_id, order_id, "Refunded")

    @tool
    def cancel_order(self, user_id: str, order_id: str) -> Outcome:
        """Stop an order."""
        return self._handle("cancel_order", user_id, order_id, "Cancelled")

    @tool
    def escalate_order(self, user_id: str, order_id: str) -> Outcome:
        """Pass it to a manager."""
        return self._handle("escalate_order", user_id, order_id, "Escalated")

    @tool
    def add_credit(self, user_id: str, amount: int) -> Outcome:
        """Give store credit."""
        if amount <= 0:
            return Outcome("Error 400: the amount must be above 0.", invalid=True)
        if error := self._error("add_credit", user_id):
            return error
        self._credit += amount
        return Outcome(f"Credited ${amount}.")

    @tool
    def set_address(self, user_id: str, address: str) -> Outcome:
        """Change an address."""
        if error := self._error("set_address", user_id):
            return error
        self._address = address
        return Outcome("Address saved.")

    @tool
    def close_ticket(self, message: str) -> Outcome:
        """Reply and finish."""
        return Outcome("Ticket closed.", terminated=True)

    def solution(self) -> list[Action] | None:
        if not self._offers_solutions:
            return None
        actions = list(self._ticket.writes)
        if self._ticket.rate_limited:
            payment = next(action for action in actions if action.tool in _PAYMENTS)
            actions.insert(actions.index(payment), payment)
        return [*actions, Action("close_ticket", {"message": "Your request has been handled."})]

    def verify(self) -> Verdict:
        wanted = [(write.tool, write.args) for write in self._ticket.writes]
        address = next((args["address"] for _, args in wanted if "address" in args), "")
        orders = {(name, args["order_id"]) for name, args in wanted if "order_id" in args}
        correct = {
            "orders": self._handled == orders,
            "credit": self._credit == sum(args.get("amount", 0) for _, args in wanted),
            "address": self._address.strip(" .").casefold() == address.casefold(),
        }
        return Verdict(all(correct.values()), details=correct)

    def _handle(self, name: str, user_id: str, order_id: str, done: str) -> Outcome:
        if order_id not in self._ticket.orders:
            return _NO_ORDER
        if error := self._error(name, user_id):
            return error
        self._handled.add((name, order_id))
        return Outcome(f"{done} order {order_id}.")

    def _error(self, name: str, user_id: str) -> Outcome | None:
        if user_id != self._ticket.user_id:
            return _NO_USER
        if name in _PAYMENTS and self._rate_limited:
            self._rate_limited = False
            return _RATE_LIMITED
        return None
