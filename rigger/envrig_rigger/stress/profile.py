"""An agent's profile: its success bare, and what each perturbation takes from that."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from envrig_common.intervals import ClusteredRate, Interval
from envrig_rigger.certify.survey import Survey
from envrig_rigger.observe.band import Tally
from envrig_rigger.observe.comparison import TaskChange, paired_interval
from envrig_rigger.observe.traces import Trace
from envrig_rigger.perturbations.certifying import Certified
from envrig_rigger.records import Candidate

VERSION = 1
WITHOUT_REPLAYS = (
    "No play could be replayed here. A perturbation is listed if some rollout passed under it."
)


class Played(NamedTuple):
    """One rollout. Those of one task and number share the policy's seed."""

    task: str
    seed: int
    number: int
    trace: Trace


@dataclass(frozen=True, kw_only=True)
class Drop:
    """What one perturbation costs. Every task weighs the same, and is compared with itself bare."""

    name: str
    description: str
    certified: Certified
    played: Sequence[Played]
    changes: Sequence[TaskChange]
    """From under the harness to bare, so that a loss is above 0."""

    @property
    def success(self) -> float:
        return statistics.fmean(change.first.rate for change in self.changes)

    @property
    def bare(self) -> float:
        return statistics.fmean(change.second.rate for change in self.changes)

    @property
    def drop(self) -> float:
        return self.bare - self.success

    @property
    def interval(self) -> Interval:
        return paired_interval(self.changes)

    @property
    def is_clear(self) -> bool:
        return self.interval[0] > 0

    @property
    def example(self) -> Played | None:
        """The shortest failure of a task that lost the most, if any task lost at all."""
        losses = {change.task: change.change for change in self.changes if change.change > 0}
        failures = [p for p in self.played if p.trace.success is False and p.task in losses]
        return min(failures, key=lambda p: (-losses[p.task], len(p.trace.turns)), default=None)

    @property
    def harness(self) -> Candidate:
        """The one harness or, where each task has its own, the example's."""
        harnesses = self.certified.harnesses
        return harnesses[self.example.task if self.example else next(iter(harnesses))]


@dataclass(frozen=True, kw_only=True)
class Profile:
    """All that a run of `stress` has found."""

    env: str
    policy: str
    out: Path
    tasks: Sequence[str]
    bare: Sequence[Played]
    all_bare: Sequence[Played]
    """With those of the survey, which `bare` leaves out."""
    drops: Sequence[Drop]
    """The worst first."""
    skipped: Mapping[str, str]
    survey: Survey
    by_replay: bool
    """False if rollouts had to stand in for the certificate's replays."""
    rollouts: int
    not_played: int
    tokens: int
    replays: Mapping[str, int] = field(default_factory=dict)
    faults: Sequence[Trace] = ()
    unscored: Sequence[str] = ()
    """The skipped perturbations under which no rollout got a verdict."""

    @property
    def bare_rate(self) -> ClusteredRate | None:
        own = tallies(self.bare).values()
        return ClusteredRate((tally.wins, tally.total) for tally in own) if own else None

    @property
    def report(self) -> Path:
        return self.out / "report.html"

    def path_of(self, harness: Candidate) -> Path:
        return self.out / "harnesses" / f"{harness.name}.yaml"

    def headline(self) -> str:
        """The main finding, in a sentence."""
        if not self.drops:
            return "No perturbation was measured."
        if not (worst := next((drop for drop in self.drops if drop.is_clear), None)):
            return "No perturbation has a clear effect on these rollouts."
        rates = f"from {worst.bare:.0%} to {worst.success:.0%}"
        return f"{worst.name} takes the agent {rates}, on tasks that can still be passed."

    def to_json(self) -> dict[str, Any]:
        rate = self.bare_rate
        bare = {"success": rate and rate.rate, "interval": rate and rate.interval()}
        return {
            "version": VERSION,
            "env": self.env,
            "policy": self.policy,
            "bare": bare | {"tasks": len(self.tasks), "rollouts": len(self.bare)},
            "perturbations": list(map(self._drop_as_json, self.drops)),
            "skipped": [{"name": name, "reason": why} for name, why in self.skipped.items()],
            "certified_by": "replays" if self.by_replay else "rollouts",
            "rollouts": self.rollouts,
            "not_played": self.not_played,
            "tokens": self.tokens,
            "replays": dict(self.replays),
            "faults": dict(Counter(trace.fault_kind for trace in self.faults)),
            "report": str(self.report),
        }

    def _drop_as_json(self, drop: Drop) -> dict[str, Any]:
        harnesses, example = drop.certified.harnesses, drop.example
        return {
            "name": drop.name,
            "success": drop.success,
            "bare": drop.bare,
            "drop": drop.drop,
            "interval": drop.interval,
            "tasks": len(harnesses),
            "rollouts": len(drop.played),
            "harness": str(self.path_of(drop.harness)),
            "harnesses": {task: str(self.path_of(own)) for task, own in harnesses.items()},
            "refused": drop.certified.refusals,
            "example": example and _example_as_json(example),
        }


def tallies(played: Iterable[Played]) -> dict[str, Tally]:
    """By task. A task that had only faults is left out."""
    outcomes: dict[str, list[bool | None]] = {}
    for task, _, _, trace in played:
        if trace.success is not None:
            outcomes.setdefault(task, []).append(trace.success)
    return {task: Tally.of(own) for task, own in outcomes.items()}


def in_points(difference: float) -> str:
    return str(round(100 * difference))


def _example_as_json(example: Played) -> dict[str, Any]:
    steps = [
        {"tool": turn.action.tool, "args": turn.action.args, "result": turn.observation.text}
        for turn in example.trace.turns
    ]
    return {"task": example.task, "seed": example.seed, "steps": steps}
