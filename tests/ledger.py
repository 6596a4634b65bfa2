"""An environment that changes: by its options, and by a file that no option names."""

import json
import os
from pathlib import Path

from envrig import Action, Observation, Outcome, Task, Verdict
from envrig_server import Environment, tool

VARIABLE = "ENVRIG_TEST_LEDGER"


def hidden():
    path = Path(os.environ.get(VARIABLE, ""))
    return json.loads(path.read_text()) if path.is_file() else {}


class Ledger(Environment):
    """Say the code."""

    isolation, replay, max_steps = "inline", "exact", 2
    environment_variables = (VARIABLE,)

    def __init__(self, shift: int = 0, lists: bool = False):
        self.shift, self.lists = shift, lists

    def tasks(self):
        return [Task(f"q{n}", "train" if n < 4 else "test", data=n) for n in range(5)]

    def reset(self, task, seed):
        self.code, self.said = f"code-{1000 + task.data + self.shift}", None
        shown = "lost" if hidden().get("hides") else self.code
        choices = [Action("say", {"code": code}) for code in ("wrong", self.code)] * self.lists
        return Observation(f"Task {task.id}. The code is {shown}.", choices=choices)

    @tool
    def say(self, code: str):
        """Say it."""
        self.said = code
        return Outcome("Said.", terminated=True)

    def solution(self):
        return [Action("say", {"code": self.code})]

    def verify(self):
        return Verdict(self.said == self.code and not hidden().get("broken"))


class Reader:
    """Says the code half of the time."""

    def __init__(self, tools, seed):
        self.is_right = seed % 2

    def act(self, observation):
        code = observation.text.split()[-1].rstrip(".")
        return Action("say", {"code": code if self.is_right else "wrong"})
