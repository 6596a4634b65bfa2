"""One configurable environment for the tests, and variants of it."""

import asyncio
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import TypedDict

from envrig import Action, Observation, Outcome, Part, Task, Tool, Verdict
from envrig_server import Environment, tool


class State(TypedDict):
    total: int


class Tally(Environment):
    """Add numbers until the total equals the goal."""

    replay = "exact"
    isolation = "inline"
    max_steps = 12

    def __init__(self, log: Path | None = None):
        self.log = log
        self.verifier = "sound"

    def tasks(self):
        train = [Task(str(n), "train", data=n) for n in range(1, 10)]
        return [*train, Task("20", "test", data=20), Task("crash", "test", data=None)]

    def reset(self, task, seed):
        self.goal, self.total, self.seed, self.trail = int(task.data), 0, seed, []
        return self.seen(f"Reach {self.goal}.")

    def seen(self, text):
        choices = [Action("add", {"n": 1}), Action("add", {"n": 2}), Action("say", {"text": "hi"})]
        return Observation(text, data={"total": self.total, "seed": self.seed}, choices=choices)

    @tool
    def add(self, n: int):
        """Add n to the total."""
        self.total += n
        self.trail.append(n)
        done = self.total == self.goal
        return Outcome(self.seen(f"Total: {self.total}."), reward=n / 4, terminated=done)

    @tool
    def say(self, text: str):
        """Repeat the text."""
        self.trail.append(text)
        if text == "nonsense":
            return Outcome(self.seen("What?"), invalid=True)
        return self.seen(text)

    @tool(name="give_up")
    def surrender(self):
        """End the episode."""
        return Outcome(self.seen("Given up."), terminated=True)

    def verify(self):
        match self.verifier:
            case "raises":
                raise OSError("the grader is gone")
            case "forgets":
                return None
            case "nan":
                return Verdict(False, float("nan"))
            case "unsure":
                return Verdict(None)
        score = 1 / (1 + abs(self.goal - self.total))
        return Verdict(self.total == self.goal, score, {"trail": self.trail, "big": 2**60 + 1})

    def expert(self):
        left = self.goal - self.total
        return Action("add", {"n": 1 if left > 0 else -1}) if left else None

    def contract_state(self) -> State:
        return {"total": self.total}

    def close(self):
        if self.log:
            with self.log.open("a") as log:
                log.write("closed\n")


class Shrunk(Tally):
    def tasks(self):
        return [Task(str(n), "test" if n == 9 else "train", data=n) for n in range(1, 10)]


class Brief(Shrunk):
    max_steps = 1


class Quiz(Tally):
    answer_tool = "say"


class Unruly(Tally):
    """Tally, with tools that misbehave."""

    @tool
    def where(self):
        return f"{os.getpid()} {threading.get_ident()}"

    @tool
    def crash(self):
        raise KeyError("broken on purpose")

    @tool
    def quit(self):
        sys.exit(3)

    @tool
    def die(self):
        os._exit(9)

    @tool
    def block(self, seconds: float):
        self.trail.append("blocked")
        time.sleep(seconds)
        return "Awake."

    @tool
    async def wait_for(self, path: str):
        Path(f"{path}.waiting").touch()  # noqa: ASYNC240
        while not os.path.exists(path):  # noqa: ASYNC110, ASYNC240
            await asyncio.sleep(0.01)
        return self.add(1)

    @tool
    def block_for(self, path: str):
        Path(f"{path}.waiting").touch()
        while not os.path.exists(path):
            time.sleep(0.01)
        return "There."

    @tool
    def spawn(self):
        return str(subprocess.Popen(["sleep", "60"]).pid)

    @tool
    def picture(self, size: int):
        return Observation("A picture.", parts=[Part("image/png", b"\x89" * size)])

    @tool
    def screenshot(self):
        import numpy as np

        from envrig_adapters.bridges.spaces import _png

        return Observation("A screen.", parts=[Part("image/png", _png(np.zeros((8, 8, 3), "u1")))])

    @tool
    def spoil_verifier(self, how: str):
        self.verifier = how
        return "Spoiled."


class Lasting(Tally):
    replay = "never"


class UnrulyAndLasting(Unruly):
    replay = "never"


class Snapshotting(Lasting):
    def snapshot(self):
        return self.total, self.trail

    def restore(self, snapshot):
        self.total, self.trail = snapshot


class Viewing(Tally):
    """Other instructions."""

    def reset(self, task, seed):
        super().reset(task, seed)
        self.statement = f"Reach {self.goal}."
        return self.seen(f"{self.statement} You are at the start.")

    def observe(self):
        return self.seen(f"You are at {self.total}.")


class Quitter(Tally):
    def expert(self):
        return Action("give_up")


class NoisyText(Tally):
    def seen(self, text):
        return super().seen(f"{text} {random.random()}" if self.total else text)


class NoisyButHonest(NoisyText):
    replay = "outcome"


class NoisyVerdict(Tally):
    replay = "outcome"

    def verify(self):
        return Verdict(False, random.random())


class Doors(Environment):
    """Async throughout, with its own schemas and dispatcher, and tools that change."""

    replay = "exact"
    OPEN = Tool(
        "open",
        "Open a door.",
        {"type": "object", "properties": {"door": {"enum": ["a", "b"]}}, "required": ["door"]},
    )
    LEAVE = Tool("leave", "Leave.")
    opened = None

    async def tasks(self):
        return [Task("only")]

    async def reset(self, task, seed):
        self.opened = False
        return "Two doors."

    async def tools(self):
        return [self.OPEN] if self.opened is False else [self.OPEN, self.LEAVE]

    async def call(self, action):
        self.opened = True
        return Outcome(f"Did {action}.", terminated=action.tool == "leave")

    async def verify(self):
        return Verdict(self.opened)
