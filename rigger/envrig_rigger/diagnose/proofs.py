"""A failure beside its repair, as the commands and pages show it."""

from collections import defaultdict
from dataclasses import asdict, dataclass
from typing import Any, Self

from envrig_common.pages.proofs import ProofRow
from envrig_rigger.diagnose.occurrences import Occurrence
from envrig_rigger.repair.edits import changes
from envrig_rigger.repair.search import Repair
from envrig_rigger.repair.usage import Usage


@dataclass(frozen=True)
class RepairedFailure:
    """One failure with its repair.

    Attributes:
        episode: Its id in the store, or its place in a log. A rigger's folder has none.
        step: The first step that the repair takes out or moves, from 1. None if it only adds calls.
        weakness: The name of its first mistake.
    """

    episode: str | None
    task: str
    seed: int
    step: int | None
    weakness: str
    repair: Repair

    @classmethod
    def of(cls, occurrence: Occurrence, usage: Usage) -> Self:
        trace, record, repair = occurrence.trace, occurrence.record, occurrence.repair
        assert repair is not None
        edits = (
            e for e in changes(trace.play, repair.actions, usage.kinds) if e.dropped is not None
        )
        step = next((edit.first + 1 - len(trace.staged) for edit in edits), None)
        step = repair.fork.step if repair.fork else step
        return cls(trace.episode or None, record.task, record.seed, step, occurrence.name, repair)

    def to_json(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "repair"}
        repair = self.repair
        fields |= {"actions": list(map(asdict, repair.actions)), "proven": repair.proven}
        return fields | {"fork": repair.fork and asdict(repair.fork)}


def side_by_side(occurrence: Occurrence, usage: Usage) -> list[ProofRow]:
    """The failure's steps, and between them the calls that its repair adds."""
    trace, repair = occurrence.trace, occurrence.repair
    assert repair is not None
    edits = changes(trace.play, repair.actions, usage.kinds)
    dropped, added = {edit.dropped for edit in edits}, defaultdict[int, list[str]](list)
    for edit in edits:
        added[edit.at] += [str(edit.added)] if edit.added else []
    rows = []
    for index, turn in enumerate(trace.whole):
        repaired = call = str(turn.action)
        if index in dropped:
            # A call that comes in next to it stands beside it.
            beside = added[index] or added[index + 1]
            repaired = beside.pop(-1 if added[index] else 0) if beside else ""
        rows += [ProofRow(None, "", "", new) for new in added[index]]
        rows.append(ProofRow(index + 1 - len(trace.staged), call, turn.observation.text, repaired))
    return rows + [ProofRow(None, "", "", new) for new in added[len(trace.whole)]]
