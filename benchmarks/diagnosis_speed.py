"""How the time of `envrig diagnose --replay` grows with the episodes' length and number.

Half of the episodes fail, each by a mistake at a place of its own, and no two tasks are alike.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from envrig import Action, Observation, Outcome, Task, Tool, Verdict
from envrig_server import Environment, tool

_FILLER = "The rest of the card is of no use to anyone. " * 20


class Cards(Environment):
    """Read each card, stamp it once, and stop."""

    replay = "exact"
    max_steps = 1000

    def __init__(self, steps: int) -> None:
        self._cards = steps // 2

    def tasks(self) -> list[Task]:
        return [Task(str(number)) for number in range(1000)]

    def reset(self, task: Task, seed: int) -> str:
        self._first, self._stamped = 1000 * int(task.id) + 100_000, list[str]()
        return f"Next: K{self._first}"

    @tool
    def read(self, card: str) -> str:
        """Shows a card."""
        following = int(card[1:]) + 1
        return _FILLER + (f"Next: K{following}" if following < self._first + self._cards else "")

    @tool
    def stamp(self, card: str) -> str:
        """Stamps a card."""
        self._stamped.append(card)
        return "Stamped."

    @tool
    def stop(self) -> Outcome:
        """Ends the task."""
        return Outcome("Stopped.", terminated=True)

    def verify(self) -> Verdict:
        return Verdict(self._stamped == [f"K{self._first + n}" for n in range(self._cards)])


class Stamper:
    """In half of its episodes, it stamps one card twice or not at all."""

    def __init__(self, tools: list[Tool], seed: int) -> None:
        chance = random.Random(seed)
        self._slip_at, self._stamps = chance.randrange(3), chance.choice([0, 1, 1, 2])
        self._plan: list[Action] = []
        self._next: list[str] = []

    async def act(self, observation: Observation) -> Action:
        self._next += observation.text.split("Next: ")[1:]
        if not self._plan and self._next:
            card, stamps = {"card": self._next.pop()}, 1 if self._slip_at else self._stamps
            self._plan, self._slip_at = [Action("read", card)], self._slip_at - 1
            self._plan += [Action("stamp", card)] * stamps
        return self._plan.pop(0) if self._plan else Action("stop")


def measure(folder: Path, steps: int, tasks: int) -> None:
    envrig = [str(Path(sys.executable).with_name("envrig"))]
    shared = ["--option", f"steps={steps}", "--store", str(folder / f"{steps}.db"), "--json"]
    playing = ["--policy", f"{__file__}:Stamper", "--tasks", str(tasks), "--rollouts", "4"]
    run = [*envrig, "run", f"{__file__}:Cards", *playing, "--no-replay", *shared]
    subprocess.run(run, check=True, capture_output=True)
    began = time.monotonic()
    diagnose = [*envrig, "diagnose", "--replay", f"{__file__}:Cards", *shared]
    report = json.loads(subprocess.run(diagnose, check=True, capture_output=True).stdout)
    failures = report["episodes"] - report["successes"]
    cells = steps, report["episodes"], failures, len(report["repairs"]), report["replays"]
    print(f"| {' | '.join(map(str, cells))} | {time.monotonic() - began:.1f} |", flush=True)


if __name__ == "__main__":
    print(f"| Steps | Episodes | Failures | Repaired | Replays | Seconds |\n{'|---' * 6}|")
    with tempfile.TemporaryDirectory() as scratch:
        for steps, tasks in [(50, 10), (500, 10), (8, 500)]:
            measure(Path(scratch), steps, tasks)
