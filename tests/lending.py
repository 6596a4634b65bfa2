"""A library with quirks, and librarians who each have one habit."""

import itertools
import random
import re

from envrig import Action, Outcome, Task, Verdict
from envrig_server import Environment, tool


class Lending(Environment):
    """Renew the member's loan. If they owe a fine, remind them of its amount instead.

    With `quirk`: costly (each step has a price), stamps, or fresh (ids never repeat).
    """

    replay = "exact"
    isolation = "inline"
    max_steps = 6
    _clock = itertools.count(7000)

    def __init__(self, quirk: str = "", tasks: int = 12, owing: int = 1):
        self.quirk, self.count, self.owing = quirk, tasks, owing
        self.replay = {"stamps": "outcome", "fresh": "never"}.get(quirk, "exact")

    def tasks(self):
        return [Task(str(n), data=n) for n in range(self.count)]

    def reset(self, task, seed):
        number = next(self._clock) if self.quirk == "fresh" else 100 + task.data
        self.member, self.done, self.steps = f"M{number}", None, 0
        self.fines = (21 + task.data, 34) if task.data % self.owing == 0 else ()
        return f"Member {self.member} asks to renew a loan."

    @tool
    def check_fines(self, member: str):
        """Shows what a member owes."""
        self.steps += 1
        stamp = f"[{next(self._clock)}] " * (self.quirk == "stamps")
        return stamp + ("Owes {} and {}.".format(*self.fines) if self.fines else "Nothing is due.")

    @tool
    def renew(self, member: str):
        """Renews the loan, and ends the task."""
        return self.end(("renewed", member))

    @tool
    def remind(self, member: str, total: int):
        """Reminds a member of a fine, and ends the task."""
        return self.end(("reminded", member, total))

    @tool
    def give_up(self):
        """Ends the task."""
        return self.end(None)

    def end(self, done):
        self.done, self.steps = done, self.steps + 1
        return Outcome("Done.", terminated=True)

    def solution(self):
        member = {"member": self.member}
        last = Action("remind", member | {"total": sum(self.fines)})
        return [Action("check_fines", member), last if self.fines else Action("renew", member)]

    def verify(self):
        due = ("reminded", self.member, sum(self.fines)) if self.fines else ("renewed", self.member)
        success = self.done == due
        return Verdict(success, success - 0.01 * self.steps * (self.quirk == "costly"))


class Librarian:
    """Each habit is the chance of the right step. Advice that names the step makes that a half."""

    checks = reminds = adds_up = 1
    quits = 0
    heeds = True

    def __init__(self, tools, seed):
        self.chance, self.member, self.advice = random.Random(seed), None, ""

    def does(self, habit, step):
        is_advised = self.heeds and f"`{step}`" in self.advice
        return self.chance.random() < (max(habit, 0.5) if is_advised else habit)

    async def act(self, seen):
        is_first = self.member is None and "Owes" not in seen.text
        self.member = self.member or {"member": re.search(r"M\d+", seen.text)[0]}
        self.advice += seen.hint + seen.text * is_first
        if is_first and self.chance.random() < self.quits:
            return Action("give_up")
        if is_first and self.does(self.checks, "check_fines"):
            return Action("check_fines", self.member)
        if (fines := re.search(r"(\d+) and (\d+)", seen.text)) and self.does(
            self.reminds, "remind"
        ):
            total = int(fines[1]) + int(fines[2]) + (self.chance.random() > self.adds_up)
            return Action("remind", self.member | {"total": total})
        return Action("renew", self.member)


class Hasty(Librarian):
    checks = 0.03


class Lenient(Librarian):
    reminds = 0


class Quitting(Lenient):
    quits = 0.3


class Innumerate(Librarian):
    adds_up = 0.05


class Deaf(Librarian):
    reminds, heeds = 0.03, False


class Halfhearted(Librarian):
    checks = 0.5
