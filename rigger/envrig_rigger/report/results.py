"""What an offline run found, and its form as `summary.json`.

The file has these keys, and `rig --json` prints the same:

- `version` is 2, which only adds keys to version 1.
- `env`, `policy`, `designer`, `band`, `budget` and `split` are the run's settings.
- `flagged` lists the tasks that `--audit` flagged. The curriculum's bare draws skip them, and keep
  to `split`.
- `rollouts`, `tokens` (of the `policy` and the `designer`) and `solutions` say what was spent.
- `faults` counts each kind of fault, and `warnings` repeats those that were printed.
- `accepted` has each task that is within the band, as `{env, task, seed, harness, weakness,
  successes, trials}`. `harness` is null for a bare task.
- `rare` has each task that is drawn though it is too hard, as `{task, seed, harness, successes,
  trials}`. `harness` is its drill, or null.
- `ladders` has each open ladder that was played, as `{name, weakness, scaffold, drop, retired,
  skipped_tasks, rungs}`. `scaffold` says that it makes tasks easier. A rung is `{harness,
  description, strength, successes, trials, weight}`.
- `weaknesses` has `{name, meaning, verb, cost, rollouts, repaired, proven, tasks, examples,
  explanation}`, the most costly first. `repaired` and `proven` count rollouts.
- `tasks` has `{task, rollouts, dropped, advice, bare, candidates}` for every task. The bare task
  and each candidate have a `finding` and its `reason`. An accepted candidate's `lesson` says what
  its better rollouts did that the others did not.

The curriculum made from this file draws the accepted and rare tasks, and the open ladders that cost
the agent success or helped it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from envrig import Tool
from envrig_common.rigger_output import SUMMARY_VERSION
from envrig_rigger.diagnose.symptoms import commonest_failure
from envrig_rigger.diagnose.weaknesses import Weakness
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.loop.pool import Pool
from envrig_rigger.observe.band import Tally
from envrig_rigger.options import RigOptions
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord, Variant
from envrig_rigger.report.advice import advice
from envrig_rigger.solutions.report import SolutionReport

# Trouble that costs less success than this is taken to be coped with.
_LEAST_DROP = 0.15


@dataclass(frozen=True)
class LadderResult:
    """An open ladder that the agent has played under.

    Attributes:
        history: The strength and the result of each group, in order.
        bare: How the agent did with no harness, on the tasks of its hardest rung.
        weights: Of the rungs that a curriculum should draw for any task, by name.
    """

    ladder: OpenLadder
    history: list[tuple[float, Tally]]
    bare: Tally
    weights: dict[str, float]

    @classmethod
    def of(
        cls,
        ladder: OpenLadder,
        history: list[tuple[float, Tally]],
        pool: Pool,
        records: list[TaskRecord],
    ) -> Self:
        top = ladder.rungs[0]
        tried = (r for r in records if any(v.candidate.name == top.name for v in r.variants))
        bare = Tally.of(trace.success for record in tried for trace in record.bare.scored)
        result, weights = cls(ladder, history, bare, {}), pool.rung_weights(ladder)
        if result.costs_success or ("too-hard" in ladder.suits and ladder.counts.in_band):
            result.weights.update({name: weight for name, weight in weights.items() if weight})
        return result

    @property
    def under(self) -> Tally:
        return self.ladder.tally_of(self.ladder.rungs[0])

    @property
    def drop(self) -> float:
        return self.bare.rate - self.under.rate if self.bare.total and self.under.total else 0

    @property
    def costs_success(self) -> bool:
        """Whether it is trouble that can be passed, and that the agent does not cope with."""
        can_be_passed = self.ladder.certificate or any(tally.wins for _, tally in self.history)
        return bool(can_be_passed) and self.drop >= _LEAST_DROP and self.ladder.state != "retired"

    def to_json(self) -> dict[str, Any]:
        ladder = self.ladder
        return {
            "name": ladder.name,
            "weakness": ladder.rungs[0].weakness,
            "scaffold": "too-easy" not in ladder.suits,
            "drop": round(self.drop, 4),
            "retired": ladder.reason or None,
            "skipped_tasks": sorted(ladder.skipped),
            "rungs": [
                {"harness": rung.name, "description": rung.description, "strength": rung.strength}
                | _counts(ladder.tally_of(rung))
                | {"weight": round(self.weights.get(rung.name, 0), 4)}
                for rung in ladder.rungs
            ],
        }


@dataclass(frozen=True, kw_only=True)
class OfflineResults:
    """The settings, spending, diagnosis and task records of a finished run."""

    env: str
    tools: Sequence[Tool]
    policy: str
    options: RigOptions
    flagged: list[str]
    budget: int
    rollouts: int
    tokens: dict[str, int]
    weaknesses: list[Weakness]
    designs: list[Path]
    """The files of the ladders that a model got accepted."""
    records: list[TaskRecord]
    ladders: list[LadderResult]
    """The largest drop first."""
    rare: dict[str, Candidate | None]
    """The tasks that are drawn though they are too hard, each with its start if it has one."""
    warnings: list[str]
    solutions: SolutionReport

    @property
    def harnesses(self) -> dict[str, list[tuple[TaskRecord, HarnessedVariant]]]:
        """The tasks that each harness was accepted for, by its name."""
        uses: dict[str, list[tuple[TaskRecord, HarnessedVariant]]] = {}
        for record in self.records:
            if isinstance(kept := record.kept, HarnessedVariant):
                uses.setdefault(kept.candidate.name, []).append((record, kept))
        return uses

    @property
    def drawn(self) -> dict[str, Candidate]:
        """Every harness that its curriculum has, by name."""
        kept = (uses[0][1].candidate for uses in self.harnesses.values())
        rungs = (r for own in self.ladders for r in own.ladder.rungs if r.name in own.weights)
        return {each.name: each for each in (*kept, *rungs, *filter(None, self.rare.values()))}

    @property
    def faults(self) -> dict[str, int]:
        traces = (t for r in self.records for v in [r.bare, *r.variants] for t in v.traces)
        return dict(Counter(trace.fault_kind for trace in traces if trace.fault_kind))

    def advice(self, record: TaskRecord) -> str:
        return advice(record, record.task in self.rare)

    def summary(self) -> dict[str, Any]:
        return {
            "version": SUMMARY_VERSION,
            "env": self.env,
            "policy": self.policy,
            "designer": self.options.designer,
            "split": self.options.split,
            "flagged": self.flagged,
            "band": [self.options.band.low, self.options.band.high],
            "budget": self.budget,
            "rollouts": self.rollouts,
            "tokens": self.tokens,
            "solutions": self.solutions.summary(),
            "faults": self.faults,
            "warnings": self.warnings,
            "weaknesses": [weakness.to_json() for weakness in self.weaknesses],
            "ladders": [ladder.to_json() for ladder in self.ladders],
            "accepted": [self._accepted(r, r.kept) for r in self.records if r.kept],
            "rare": [self._rare(record) for record in self.records if record.task in self.rare],
            "tasks": list(map(self._task, self.records)),
        }

    def _accepted(self, record: TaskRecord, kept: Variant) -> dict[str, Any]:
        candidate = kept.candidate
        return {
            "env": self.env,
            "task": record.task,
            "seed": record.seed,
            "harness": candidate and candidate.name,
            "weakness": candidate.weakness if candidate else self._weakness_of(record),
        } | _counts(kept.tally)

    def _weakness_of(self, record: TaskRecord) -> str:
        shown = (
            w.name for w in self.weaknesses if record.task in w.tasks and not record.has_choices
        )
        return next(shown, None) or commonest_failure(record.bare.scored)

    def _rare(self, record: TaskRecord) -> dict[str, Any]:
        start = self.rare[record.task]
        about = {"task": record.task, "seed": record.seed, "harness": start and start.name}
        return about | _counts(record.bare.tally)

    def _task(self, record: TaskRecord) -> dict[str, Any]:
        return {
            "task": record.task,
            "rollouts": record.rollouts,
            "dropped": record.dropped or None,
            "advice": self.advice(record) or None,
            "bare": _result(record.bare),
            "candidates": [
                {"description": variant.candidate.description, "layers": variant.candidate.layers}
                | {"lesson": variant.lesson or None}
                | _result(variant)
                for variant in record.variants
            ],
        }


def _result(variant: Variant) -> dict[str, Any]:
    return {"finding": variant.finding, "reason": variant.reason} | _counts(variant.tally)


def _counts(tally: Tally) -> dict[str, int]:
    return {"successes": tally.wins, "trials": tally.total}
