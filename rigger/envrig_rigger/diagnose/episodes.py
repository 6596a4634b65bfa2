"""A task's rollouts as lists of calls, with the successes that they are compared with."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from envrig_rigger.diagnose.catalog import PROBED
from envrig_rigger.diagnose.masking import masked, reads_as_error
from envrig_rigger.diagnose.verbs import ActionKinds, Verb
from envrig_rigger.observe.provenance import values_in
from envrig_rigger.observe.traces import Trace, TracedTurn
from envrig_rigger.records import HarnessedVariant, TaskRecord
from envrig_rigger.solutions.solution import Solution

# Under a rule with any other effect, the agent's calls are not the whole of what was played.
_PLAIN_RULE = {"when", "times", "probability", "append", "hint", "mark", "block", "replace"}
# Each rollout is laid beside each of these, and more of them seldom say anything new.
_MOST_REFERENCES = 6


@dataclass(eq=False, slots=True)
class ComparedCall:
    """One turn, as diagnosis compares it. `effects.py` settles `failed` and `writes`."""

    index: int
    """Its place in `Trace.whole`."""
    turn: TracedTurn
    verb: Verb
    args: dict[str, Any]
    """Its arguments but those that are free text."""
    values: frozenset[str]
    """The ids, paths and other values in `args`."""
    key: tuple[Verb, str]
    """Calls with equal keys do the same."""
    result: str
    """The start of its result, masked."""
    failed: bool
    ends: bool
    """Whether it ended the episode."""
    writes: bool = True

    @classmethod
    def of(cls, index: int, turn: TracedTurn, ends: bool, kinds: ActionKinds) -> Self:
        verb, args = kinds.of(turn.action), kinds.without_free_text(turn.action).args
        values = frozenset(values_in(args)) - set(values_in(verb.word))
        # Two commands may do the same with other flags, so only what they name is compared.
        key = json.dumps(sorted(values) if verb.word else args, sort_keys=True)
        text = turn.observation.text
        failed = not turn.acted or (not ends and reads_as_error(text))
        return cls(index, turn, verb, args, values, (verb, key), masked(text), failed, ends)


@dataclass(eq=False)
class ComparedEpisode:
    """A scored rollout, or the replay of a solution."""

    trace: Trace
    calls: list[ComparedCall]
    harnessed: bool = False
    solution: Solution | None = None

    @classmethod
    def of(cls, trace: Trace, kinds: ActionKinds, **about: Any) -> Self:
        last = len(trace.whole) - 1 if trace.terminated else None
        calls = [ComparedCall.of(i, turn, i == last, kinds) for i, turn in enumerate(trace.whole)]
        return cls(trace, calls, **about)

    @property
    def stopped(self) -> bool:
        """Whether the agent ended it, and not the step limit."""
        return self.trace.terminated or not self.trace.truncated

    @property
    def is_deliberate(self) -> bool:
        """Whether it is a solution whose every step has a reason. An agent may look at anything."""
        return self.solution is not None and self.solution.source != "agent"

    @property
    def changes(self) -> list[ComparedCall]:
        """The writes that took effect. Those of a solution must be needed too."""
        needed = self.solution.needed if self.solution else range(len(self.trace.whole))
        return [c for c in self.calls if c.writes and not c.failed and c.index in needed]

    def first(self, verb: Verb) -> ComparedCall | None:
        return next((call for call in self.calls if call.verb == verb), None)


@dataclass(eq=False)
class TaskEpisodes:
    """All that diagnosis reads of one task."""

    name: str
    rollouts: list[ComparedEpisode]
    references: list[ComparedEpisode]
    """Its first successes, and then its solution."""
    stand_ins: list[ComparedEpisode] = field(default_factory=list)
    """If it has no reference, those of the tasks that are most like it."""

    @property
    def opening(self) -> str:
        return self.rollouts[0].trace.first.text

    @classmethod
    def of(cls, record: TaskRecord, kinds: ActionKinds) -> Self:
        rollouts = [ComparedEpisode.of(trace, kinds) for trace in record.bare.scored]
        for variant in filter(is_comparable, record.variants):
            rollouts += [
                ComparedEpisode.of(trace, kinds, harnessed=True) for trace in variant.scored
            ]
        # What a Stage played is the solution's doing, and says nothing of the agent's successes.
        wins = (e for e in rollouts if e.trace.success and not e.trace.staged)
        references = list(itertools.islice(wins, _MOST_REFERENCES))
        if solution := record.solution:
            references.append(ComparedEpisode.of(solution.trace, kinds, solution=solution))
        return cls(record.task, rollouts, references)


def can_be_passed(variant: HarnessedVariant) -> bool:
    """Failures under a harness that nothing has passed say nothing of the agent."""
    return bool(variant.tally.wins or variant.proven_solvable)


def is_comparable(variant: HarnessedVariant) -> bool:
    """Whether its rollouts show the whole task from its start, as bare ones do."""
    candidate = variant.candidate
    fair = candidate.weakness not in PROBED and variant.finding not in ("luck", "fault", "unsound")
    return fair and can_be_passed(variant) and all(map(_keeps_the_task, candidate.layers))


def _keeps_the_task(layer: dict[str, Any]) -> bool:
    if stage := layer.get("stage"):
        return bool(stage.get("shown"))
    contract = layer.get("contract", {})
    rules: Sequence[dict[str, Any]] = contract.get("rules", [])
    return contract.keys() == {"rules"} and all(rule.keys() <= _PLAIN_RULE for rule in rules)
