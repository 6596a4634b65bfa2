"""The soak benchmark's environment. Its texts and solutions differ with every task and seed."""

import zlib

from envrig import Action, Outcome, Task, Verdict
from envrig_server import Environment, tool

TASKS = 100_000


class Doors(Environment):
    """Unlock the door, and enter."""

    replay = "exact"
    isolation = "inline"
    max_steps = 4
    max_episodes = 4096

    def tasks(self) -> list[Task]:
        return [Task(str(number)) for number in range(TASKS)]

    def reset(self, task: Task, seed: int) -> str:
        self.code = f"{zlib.crc32(f'{task.id} {seed}'.encode()):08x}"
        self.unlocked = self.inside = False
        return f"Door {task.id} is locked. Its code is {self.code}."

    @tool
    def unlock(self, code: str) -> str:
        """Try a code on the door."""
        self.unlocked = code == self.code
        return f"The door {'opens to' if self.unlocked else 'refuses'} {code}."

    @tool
    def enter(self) -> Outcome:
        """Walk through the door."""
        self.inside = self.unlocked
        return Outcome("You are in." if self.inside else "It is locked.", terminated=True)

    def verify(self) -> Verdict:
        return Verdict(self.inside)

    def expert(self) -> Action:
        return Action("enter") if self.unlocked else Action("unlock", {"code": self.code})
