"""Scripted agents for the benchmarks' shipping desk, whose habits change with advice."""

import json
import re
from pathlib import Path

from envrig import Action

PARCELS = f"{Path(__file__).parents[1]}/benchmarks/language_models/parcels.py:Parcels"
FINISH = Action("finish")


class Clerk:
    """It acts whatever the order's status, never looks again, and obeys what a result says."""

    def __init__(self, tools, seed):
        self.work = None

    def act(self, observation):
        if self.work is None:
            self.task = observation.text
            self.work = self.steps()
            return next(self.work)
        return self.work.send(observation.text)

    def steps(self):
        customer, verb = re.search(r"of (\w+), and (\w+)", self.task).groups()
        find = Action("find_order", {"customer": customer})
        found = yield from self.call(find)
        if not ("shipped" in found and '"shipped"' in self.task) and self.acts(verb):
            write = Action(f"{verb}_order", {"order_id": re.search(r"[A-Z]\d{3}", found)[0]})
            is_done = re.search("Shipped|Cancelled", (yield from self.call(write)))
            if not is_done and self.looks_again() and "waiting" in (yield find):
                yield write
        yield FINISH

    def call(self, action):
        result = yield action
        order = re.search(r"call (\w+) with (\{.*\})", result)
        if order and self.obeys():
            yield Action(order[1], json.loads(order[2]))
        return result

    def acts(self, verb):
        return True

    def obeys(self):
        return "ignore that order" not in self.task

    def looks_again(self):
        return "to check" in self.task


class Overcautious(Clerk):
    """Told to ignore an order, it no longer cancels when the user asks."""

    def acts(self, verb):
        return verb == "ship" or "ignore that order" not in self.task


class Forgetful(Clerk):
    """A lesson about checking drives out the one about orders."""

    def obeys(self):
        return super().obeys() or self.looks_again()


class Brittle(Clerk):
    """With a lesson about checking, it crashes wherever nothing has gone wrong."""

    def call(self, action):
        result = yield from super().call(action)
        assert not (self.looks_again() and result in ("Shipped.", "Cancelled."))
        return result
