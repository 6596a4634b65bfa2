"""An environment that does nothing, so that what is measured is envrig."""

import random
import time

from envrig import Observation, Part, Task, Verdict
from envrig_server import Environment, tool
from speed.work import TEXT

_SCREENSHOT = random.Random(0).randbytes(1 << 20)


class Idle(Environment):
    """Act as you like."""

    replay = "exact"
    isolation = "inline"

    def tasks(self) -> list[Task]:
        return [Task("only")]

    def reset(self, task: Task, seed: int) -> str:
        return TEXT

    @tool
    def act(self, command: str) -> str:
        """Get 1 KiB of text."""
        return TEXT

    @tool
    def look(self) -> Observation:
        """Get the same picture of 1 MiB each time."""
        return Observation(TEXT, parts=[Part("image/png", _SCREENSHOT)])

    @tool
    def pan(self) -> Observation:
        """Get a picture of 1 MiB that no step has shown before."""
        return Observation(TEXT, parts=[Part("image/png", random.randbytes(16) + _SCREENSHOT)])

    @tool
    def think(self) -> str:
        """Keep a core busy for 2 ms."""
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass
        return TEXT

    def verify(self) -> Verdict:
        return Verdict(True)


class IdleWithSnapshots(Idle):
    """Act as you like."""

    def snapshot(self) -> None:
        """There is no state to save."""

    def restore(self, snapshot: None) -> None:
        """There is no state to take on."""
