"""Compares two labelled runs, task by task."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from envrig import SetupError
from envrig.v1 import admin_pb2 as admin
from envrig_common.intervals import Interval, t_interval
from envrig_rigger.observe.band import Tally


@dataclass(frozen=True)
class TaskChange:
    """One task's successes in the first run and in the second."""

    task: str
    first: Tally
    second: Tally

    @property
    def change(self) -> float:
        return self.second.rate - self.first.rate


@dataclass(frozen=True)
class Comparison:
    """Every task weighs the same, and counts by the seeds that have a verdict in both runs."""

    tasks: list[TaskChange]
    """The worst change first."""
    unpaired: int
    """The tasks that only one run has, or that the two never played with the same seed."""
    faults: tuple[int, int]
    same_harnesses: bool
    same_environment: bool
    """False if its code, options or tasks are known to have changed."""
    marks: dict[str, tuple[float, float]]
    """For each mark, the share of each run's scored rollouts that have it."""

    @property
    def rates(self) -> tuple[float, float]:
        first = statistics.fmean(task.first.rate for task in self.tasks)
        return first, statistics.fmean(task.second.rate for task in self.tasks)

    @property
    def difference(self) -> float:
        return statistics.fmean(task.change for task in self.tasks)

    @property
    def interval(self) -> Interval:
        return paired_interval(self.tasks)


def paired_interval(tasks: Sequence[TaskChange]) -> Interval:
    """Student's, over the tasks and two made-up ones, which move up and down by chance.

    With those, a few tasks that all change alike cannot give an interval of no width.
    """
    tallies = (tally for task in tasks for tally in (task.first, task.second))
    by_chance = math.sqrt(statistics.fmean(1 / tally.total for tally in tallies))
    changes = [task.change for task in tasks]
    low, high = t_interval([*changes, by_chance, -by_chance]) or (-1, 1)
    mean = statistics.fmean(changes)
    return max(-1, min(low, mean)), min(1, max(high, mean))


def compare(first: Sequence[admin.Trajectory], second: Sequence[admin.Trajectory]) -> Comparison:
    """Each is a run's episodes, of one environment. Raises SetupError if none can be paired."""
    runs = _outcomes(first), _outcomes(second)
    seeds: dict[str, list[int]] = {}
    for task, seed in runs[0].keys() & runs[1].keys():
        seeds.setdefault(task, []).append(seed)
    if not seeds:
        fix = "give both the same --split, --tasks, --seed and --seeds"
        raise SetupError(f"the two runs have no verdict for the same task and seed; {fix}")
    changes = [
        TaskChange(task, *(Tally.of(won for s in own for won in run[task, s]) for run in runs))
        for task, own in seeds.items()
    ]
    faults = [sum(head.HasField("fault") for head in run) for run in (first, second)]
    marks = tallies_by_mark([*first, *second])
    return Comparison(
        tasks=sorted(changes, key=lambda task: (task.change, task.task)),
        unpaired=len({head.task.id for head in [*first, *second]}) - len(changes),
        faults=(faults[0], faults[1]),
        same_harnesses={h.harness_digest for h in first} == {h.harness_digest for h in second},
        same_environment=len({head.fingerprint for head in [*first, *second]} - {""}) <= 1,
        marks={mark: (_share(first, mark), _share(second, mark)) for mark in marks},
    )


def tallies_by_mark(run: Iterable[admin.Trajectory]) -> dict[str, Tally]:
    """The successes of the scored episodes that have each mark, in the order of the names."""
    outcomes: dict[str, list[bool]] = {}
    for head in run:
        for mark in head.marks if head.HasField("verdict") else ():
            outcomes.setdefault(mark, []).append(head.verdict.success)
    return {mark: Tally.of(outcomes[mark]) for mark in sorted(outcomes)}


def _share(run: Iterable[admin.Trajectory], mark: str) -> float:
    return statistics.fmean(mark in head.marks for head in run if head.HasField("verdict"))


def _outcomes(run: Iterable[admin.Trajectory]) -> dict[tuple[str, int], list[bool]]:
    outcomes: dict[tuple[str, int], list[bool]] = {}
    for head in run:
        if head.HasField("verdict"):
            outcomes.setdefault((head.task.id, head.seed), []).append(head.verdict.success)
    return outcomes
