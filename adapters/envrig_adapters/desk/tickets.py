"""The desk's tasks: what each customer asks for, and what the shop's records say."""

import random
from dataclasses import dataclass

from envrig import Action

# Task N is of kind N modulo 10: its requests, and whether its first payment answers Error 429.
_KINDS = [
    (["address"], False),
    (["credit"], True),
    (["refund"], False),
    (["late refund"], False),
    (["address", "credit"], False),
    (["cancel"], False),
    (["refund"], True),
    (["late cancel"], False),
    (["cancel", "address"], False),
    (["credit", "address"], True),
]
_WORDINGS = {
    "address": ["Please change my address to {address}.", "I have moved to {address}."],
    "credit": [
        "Please add the ${amount} store credit that I was promised.",
        "I am owed ${amount} in store credit.",
    ],
    "refund": ["Please refund order {order}.", "I would like a refund for order {order}."],
    "cancel": ["Please cancel order {order}.", "I want to cancel order {order}."],
}
_FIRST_NAMES = ["Ada", "Ben", "Chloe", "Dev", "Elif", "Femi", "Greta", "Hugo", "Ines", "Jun"]
_LAST_NAMES = ["Byrne", "Costa", "Diaz", "Khan", "Lund", "Mori", "Novak", "Okafor"]
_STREETS = ["Elm Street", "Mill Road", "Park Lane", "River Way", "Oak Avenue"]
_ITEMS = ["lamp", "kettle", "chair", "rug", "clock", "radio", "mirror"]


@dataclass(frozen=True)
class Ticket:
    """One task.

    Attributes:
        email: All that the customer gives to say who they are.
        name: The customer's name.
        user_id: What the tools know the customer by.
        orders: The item and the status of each of the customer's orders, by its id.
        text: What the customer wrote.
        writes: The calls that settle the ticket, without lookups or retries.
        rate_limited: Whether the first payment answers Error 429.
    """

    email: str
    name: str
    user_id: str
    orders: dict[str, str]
    text: str
    writes: list[Action]
    rate_limited: bool


def topics(number: int) -> tuple[str, ...]:
    """What the customer asks for, which leaves open whether the rules allow it."""
    requests, _ = _KINDS[number % len(_KINDS)]
    return tuple(request.removeprefix("late ") for request in requests)


def is_short(number: int) -> bool:
    """Whether a careful clerk settles and closes this ticket within four steps."""
    requests, rate_limited = _KINDS[number % len(_KINDS)]
    return len(requests) == 1 and not (rate_limited and requests == ["refund"])


def make_ticket(number: int) -> Ticket:
    """The ticket of this number, which is always the same."""
    rng = random.Random(number)
    requests, rate_limited = _KINDS[number % len(_KINDS)]
    first, last = rng.choice(_FIRST_NAMES), rng.choice(_LAST_NAMES)
    user_id = f"U{rng.randrange(1000, 10000)}"
    order, other_order = (f"O{n}" for n in rng.sample(range(100, 1000), 2))
    address, amount = f"{rng.randrange(2, 99)} {rng.choice(_STREETS)}", 5 * rng.randrange(1, 7)
    recent = f"delivered {rng.randrange(2, 20)} days ago"
    statuses = {
        "late refund": f"delivered {rng.randrange(45, 120)} days ago",
        "cancel": "not shipped yet",
        "late cancel": "already shipped",
    }
    calls: dict[str, tuple[str, dict[str, object]]] = {
        "address": ("set_address", {"address": address}),
        "credit": ("add_credit", {"amount": amount}),
        "refund": ("refund_order", {"order_id": order}),
        "cancel": ("cancel_order", {"order_id": order}),
        "late refund": ("escalate_order", {"order_id": order}),
        "late cancel": ("escalate_order", {"order_id": order}),
    }
    item, other_item = rng.sample(_ITEMS, 2)
    orders = {
        order: f"{item}, {statuses.get(requests[0], recent)}",
        other_order: f"{other_item}, {recent}",
    }
    sentences = [rng.choice(_WORDINGS[request.removeprefix("late ")]) for request in requests]
    return Ticket(
        email=f"{first}.{last}@example.com".lower(),
        name=f"{first} {last}",
        user_id=user_id,
        orders=dict(sorted(orders.items())),
        text=" ".join(sentences).format(address=address, amount=amount, order=order),
        writes=[Action(calls[r][0], {"user_id": user_id} | calls[r][1]) for r in requests],
        rate_limited=rate_limited,
    )
