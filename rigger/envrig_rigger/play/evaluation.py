"""Plays many rollouts at once, and sums them up with the faults apart."""

import itertools
import operator
import random
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from envrig import AsyncClient, EnvironmentInfo, Fault, SetupError, Task
from envrig.errors import suggest
from envrig_common.intervals import ClusteredRate
from envrig_rigger.observe.band import Tally
from envrig_rigger.play.rollouts import Assignment, Rollout, roll_out
from envrig_rigger.play.runner import is_outage
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.support.concurrency import together

# A short outage costs the rollouts in flight. It has lasted once this many more have met it.
_LASTING_OUTAGE = 32
_SEED = operator.attrgetter("seed")


@dataclass(frozen=True)
class RolloutResult:
    """How a rollout ended, without its observations."""

    task: str
    seed: int
    episode_id: str | None
    steps: int
    success: bool | None
    score: float | None
    fault: dict[str, str] | None

    @classmethod
    def of(cls, rollout: Rollout) -> "RolloutResult":
        verdict, fault = rollout.verdict, rollout.fault
        return cls(
            task=rollout.assignment.task,
            seed=rollout.assignment.seed,
            episode_id=rollout.episode_id,
            steps=rollout.steps,
            success=verdict.success if verdict else None,
            score=verdict.score if verdict else None,
            fault={"kind": fault.kind, "message": fault.message} if fault else None,
        )


@dataclass(frozen=True)
class Evaluation:
    """The summary of many rollouts, as `envrig run` reports it.

    Every rate and mean is over the scored rollouts alone, and is None if there are none.
    """

    env: str
    rollouts: int
    scored: int
    successes: int
    success_rate: float | None
    interval: tuple[float, float] | None
    mean_score: float | None
    mean_steps: float | None
    faults: dict[str, int]
    tokens: int
    not_started: int
    results: list[RolloutResult]
    cut_off: int = 0
    """The model's replies that were stopped at a limit on their length."""
    stopped: str | None = None
    """Why the run could not go on, if it could not."""


class _OutageWatch:
    """Tells when it is of no use to start another rollout."""

    def __init__(self, in_flight: int) -> None:
        self.reason: str | None = None
        self._limit = in_flight + _LASTING_OUTAGE
        self._in_a_row = 0

    def note(self, fault: Fault | None) -> None:
        self._in_a_row = self._in_a_row + 1 if fault and is_outage(fault) else 0
        if self.reason or not fault:
            return
        # Such a fault is the store's, as on a full disk, and no wait mends it.
        if fault.kind == "capacity" and not fault.retryable:
            self.reason = fault.message
        elif self._in_a_row >= self._limit:
            self.reason = f"{self._in_a_row} rollouts in a row met an outage: {fault.message}"


def choose_tasks(
    tasks: Sequence[Task], named: Sequence[str] | None, count: int | None, seed: int
) -> list[str]:
    """The ids of the named tasks, or else of all; with a `count`, a seeded sample of those."""
    known = dict.fromkeys(task.id for task in tasks)
    for task in named or []:
        if task not in known:
            raise SetupError(f"there is no task {task!r} to play; {suggest(task, known)}")
    ids = list(dict.fromkeys(named or known))
    return random.Random(seed).sample(ids, count) if count and count < len(ids) else ids


async def evaluate(
    client: AsyncClient,
    info: EnvironmentInfo,
    policy: RolloutPolicy,
    assignments: Sequence[Assignment],
    concurrency: int,
    max_steps: int | None,
    on_result: Callable[[RolloutResult], None],
) -> Evaluation:
    queue = iter(enumerate(assignments))
    finished: dict[int, RolloutResult] = {}
    # More rollouts than the environment has room for would wait, and get capacity faults.
    at_once = min(concurrency, info.max_episodes or concurrency)
    outages = _OutageWatch(at_once)

    async def work() -> None:
        for index, assignment in queue:
            if policy.exhausted or outages.reason:
                return
            rollout = await roll_out(client, info, policy, assignment, max_steps)
            if not policy.exhausted:
                outages.note(rollout.fault)
            finished[index] = RolloutResult.of(rollout)
            on_result(finished[index])

    await together(work() for _ in range(at_once))
    results = [finished[index] for index in sorted(finished)]
    scored = [result for result in results if result.fault is None]
    successes = sum(bool(result.success) for result in scored)
    return Evaluation(
        env=info.name,
        rollouts=len(results),
        scored=len(scored),
        successes=successes,
        success_rate=successes / len(scored) if scored else None,
        interval=success_of(scored).interval() if scored else None,
        mean_score=statistics.fmean(result.score or 0 for result in scored) if scored else None,
        mean_steps=statistics.fmean(result.steps for result in scored) if scored else None,
        faults=dict(Counter(result.fault["kind"] for result in results if result.fault)),
        tokens=policy.tokens,
        not_started=len(assignments) - len(results),
        results=results,
        cut_off=policy.cut_off,
        stopped=outages.reason,
    )


def success_of(scored: Sequence[RolloutResult]) -> ClusteredRate:
    """Rollouts of one task are alike, so each task is a cluster; of a lone task, each seed."""
    tallies = list(tallies_by_task(scored).values())
    if len(tallies) == 1:
        seeds = itertools.groupby(sorted(scored, key=_SEED), _SEED)
        tallies = [Tally.of(result.success for result in own) for _, own in seeds]
    return ClusteredRate((tally.wins, tally.total) for tally in tallies)


def tallies_by_task(scored: Iterable[RolloutResult]) -> dict[str, Tally]:
    outcomes: dict[str, list[bool | None]] = {}
    for result in scored:
        outcomes.setdefault(result.task, []).append(result.success)
    return {task: Tally.of(own) for task, own in outcomes.items()}
