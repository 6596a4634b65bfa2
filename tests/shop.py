"""A shop desk with free-form tools and no expert, for the tests of solutions, and agents for it."""

import re

from envrig import Action, Observation, Outcome, Part, Task, Verdict
from envrig_server import Environment, tool


class Shop(Environment):
    """Refund the customer's order, and say goodbye."""

    replay = "exact"
    isolation = "inline"
    max_steps = 20

    def tasks(self):
        train = [Task(name) for name in ("ann", "bob", "busy", "secret", "unlisted", "wrong")]
        return [*train, Task("held", "test")]

    def reset(self, task, seed):
        self.name, self.refunded, self.cancelled = task.id, 0, False
        self.is_busy = task.id == "busy"
        return f"I am {task.id}@example.com, and I want my money back."

    @tool
    def ask(self, question: str):
        return "It is ord_4711." if "order" in question else "Pardon?"

    @tool
    def check_out(self, user_id: str):
        """This is named like a lookup, and gives the order's id, but it spoils the task."""
        self.cancelled = True
        return "Cancelled ord_4711." if user_id == "usr_901" else "Error: no such user"

    @tool
    def find_user(self, email: str):
        return "user_id: usr_901" if email == f"{self.name}@example.com" else "Error: nobody"

    @tool
    def orders(self, user_id: str):
        if user_id != "usr_901":
            return f"Error: there is no user {user_id}"
        return "None on file." if self.name == "secret" else "order_id: ord_4711"

    @tool
    def policy(self):
        if self.is_busy:
            self.is_busy = False
            return "Error 429: try again"
        return "Refunds are allowed."

    @tool
    def refund(self, order_id: str):
        self.refunded += order_id == "ord_4711"
        return "Refunded." if order_id == "ord_4711" else "Error: no such order"

    @tool
    def finish(self, message: str):
        return Outcome("Goodbye.", terminated=True)

    def verify(self):
        return Verdict(self.refunded == 1 and not self.cancelled)

    def solution(self):
        if self.name != "unlisted":
            return [refund("ord_1" if self.name == "wrong" else "ord_4711"), FINISH]
        return None


class Unaided(Shop):
    solution = Environment.solution


class Inspectable(Shop):
    @tool
    def verify_by(self, channel: str):
        """By phone or by mail."""
        return "Verified." if channel == "mail" else "Error: nobody picks up"

    @tool
    def get_order(self, order_id: str):
        return "Delivered last week." if order_id == "ord_4711" else "Error: no such order"


class Maze(Environment):
    """Take the right turns."""

    replay = "exact"
    isolation = "inline"
    max_steps = 30

    def tasks(self):
        train = [Task("deep", data="abcabcba"), Task("idle", data=""), Task("lax", data="?")]
        return [*train, Task("exit", data="c"), Task("held", "test", "ab")]

    def reset(self, task, seed):
        self.way, self.depth = task.data, 0
        return self.seen()

    def seen(self):
        picture, choices = Part("image/png", b"\x89PNG"), [go(door) for door in "abc"]
        return Observation(f"Room {self.depth}.", parts=[picture], choices=choices)

    @tool
    def go(self, door: str):
        self.depth = self.depth + 1 if self.way[self.depth :][:1] in (door, "?") else 0
        return Outcome(self.seen(), terminated=0 < self.depth == len(self.way))

    def verify(self):
        return Verdict(self.depth == len(self.way))


def go(door):
    return Action("go", {"door": door})


def refund(order="ord_4711"):
    return Action("refund", {"order_id": order})


def find_user(name):
    return Action("find_user", {"email": f"{name}@example.com"})


def orders(user="usr_901"):
    return Action("orders", {"user_id": user})


POLICY = Action("policy")
FINISH = Action("finish", {"message": "Your money is on its way."})


def careful(name):
    return [find_user(name), orders(), POLICY, refund(), FINISH]


class Clerk:
    def __init__(self, tools, seed):
        self.plan = None

    async def act(self, observation):
        self.plan = self.plan or careful(re.search(r"(\w+)@", observation.text)[1])
        return self.plan.pop(0)


class Idler(Clerk):
    async def act(self, observation):
        return FINISH
