"""Puts the ladders together from the curriculum's open entries and the rigger's decisions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from envrig.v1 import admin_pb2 as admin
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.steering.shares import DrawnEntry


@dataclass
class Rung:
    """One harness of a ladder."""

    digest: str
    notes: EntryNotes
    share: float = 0
    """Of all draws, now."""


@dataclass
class Ladder:
    """Harnesses that fit any task, and differ in how hard they make it."""

    name: str
    rungs: dict[str, Rung] = field(default_factory=dict)
    """By digest, the hardest first."""
    decisions: list[admin.RiggerDecision] = field(default_factory=list)
    """The latest first."""

    @property
    def share(self) -> float:
        return sum(rung.share for rung in self.rungs.values())

    @property
    def drawn(self) -> list[Rung]:
        """The most drawn first."""
        return sorted((r for r in self.rungs.values() if r.share), key=lambda rung: -rung.share)

    @property
    def top(self) -> Rung:
        """The hardest. There must be a rung."""
        return next(iter(self.rungs.values()))

    @property
    def is_help(self) -> bool:
        return any(rung.notes.scaffold for rung in self.rungs.values())

    @property
    def certificate(self) -> str:
        """What the rigger knew of it when it was written, such as what replays had shown."""
        return next((each.reason for each in self.decisions if each.kind == "written"), "")

    @property
    def weaknesses(self) -> list[str]:
        """The names of those that it is aimed at."""
        aims = [rung.notes.weakness for rung in self.rungs.values()]
        return list(dict.fromkeys(filter(None, [*aims, *(d.weakness for d in self.decisions)])))


def ladders_of(
    curriculum: admin.Curriculum,
    drawn: Sequence[DrawnEntry],
    decisions: Sequence[admin.RiggerDecision],
) -> dict[str, Ladder]:
    """By name, the most drawn first. A rung that has left the curriculum counts as retired."""
    rungs: dict[str, dict[str, Rung]] = defaultdict(dict)
    decided: dict[str, list[admin.RiggerDecision]] = defaultdict(list)
    for entry in curriculum.entries:
        if not entry.task and entry.harness and (notes := EntryNotes.of(entry)).ladder:
            rungs[notes.ladder].setdefault(entry.harness, Rung(entry.harness, notes))
    for each in drawn:
        if ladder := ladder_of(each):
            rungs[ladder][each.harness_digest].share += each.share
    for decision in (decision for decision in decisions if decision.ladder):
        decided[decision.ladder].append(decision)
        if (digest := decision.harness_digest) and decision.kind != "rejected":
            notes = EntryNotes(
                state="retired", harness=decision.harness, strength=decision.strength
            )
            rungs[decision.ladder].setdefault(digest, Rung(digest, notes))
    ladders = [
        Ladder(name, _hardest_first(rungs[name]), decided[name]) for name in {*rungs, *decided}
    ]
    ladders.sort(key=lambda ladder: (-ladder.share, not ladder.rungs, ladder.name))
    return {ladder.name: ladder for ladder in ladders}


def ladder_of(entry: DrawnEntry) -> str:
    """The name of the ladder that the entry is a rung of, if any."""
    return entry.notes.ladder if entry.notes and entry.harness_digest and not entry.task else ""


def _hardest_first(rungs: dict[str, Rung]) -> dict[str, Rung]:
    return dict(sorted(rungs.items(), key=lambda pair: -pair[1].notes.strength))
