"""Ladders: harnesses of one kind, from easy to hard, whose results are pooled across tasks.

The rungs of an open ladder fit any task. Those of a task's ladder, such as head starts, are written
for that task, and only their level is pooled.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from cachetools import FIFOCache

from envrig_common.curriculum_notes import State
from envrig_rigger.certify.luck import draws_luck
from envrig_rigger.loop.groups import Group, GroupCounts
from envrig_rigger.loop.retiring import CareTest
from envrig_rigger.observe.band import Band, Tally
from envrig_rigger.records import Candidate
from envrig_rigger.write.task_ladders import TaskLadder

# Trouble that the agent copes with is still drawn this rarely, so that a relapse is noticed.
_LEAST_NEED = 0.01
# So much of a drop in success is within the noise of a few groups.
_NOISE = 0.04
# A habit that the agent almost never shows takes many groups to teach, and is the most worth it.
# So trouble counts as at least this often mixed. Until the agent has first passed it, each rollout
# leaves only a share of that, since nothing may ever get it to.
_LEAST_CHANCE, _HOPE_LEFT_BY_A_ROLLOUT = 0.5, 0.98
# Trouble that goes two ways defeats even a careless agent in only half of its groups.
_DEFEATS_THAT_NEED_HELP = 0.25
# While hints are drawn, the hardest rung keeps this much of their chance, to show when they can go.
# It gets more as the ladder's groups become too easy.
_LEAST_CHANCE_AT_THE_TOP = 0.3
# Help has faded once less than this share of the bare groups is too hard.
_FEWEST_TO_HELP = 0.02
_MOST_TASKS_SKIPPED = 256
# A group moves a level by this multiple of its success rate's error. The first level is a guess,
# so the nth group's gain is at least the other figure over n + 1.
_LEVEL_GAIN, _FIRST_GAIN = 0.2, 2


@dataclass(eq=False, kw_only=True)
class OpenLadder:
    """Harnesses that fit any task, and how the agent does under each.

    Attributes:
        name: What the pages call it, such as "lost-reply".
        rungs: The hardest first.
        suits: What bare tasks it is for: too easy ones, too hard ones, or both.
        certificate: What replays have shown of it. It is empty until they have.
        is_open: It may be drawn for tasks that it was never checked on.
        is_own: It is a candidate from the steering.
        tasks: If there are any, it is for these alone.
        tag: As in a curriculum's entry.
        skipped: The latest tasks on which it does nothing, or cannot be passed.
        reason: Why it was retired.
        lesson: What the winners of its latest mixed group did, and the losers did not.
    """

    name: str
    rungs: list[Candidate]
    suits: Collection[str] = ("too-easy",)
    certificate: str = ""
    is_open: bool = False
    is_own: bool = False
    tasks: Collection[str] = ()
    tag: str = ""
    skipped: FIFOCache[str, None] = field(default_factory=lambda: FIFOCache(_MOST_TASKS_SKIPPED))
    state: State = "trial"
    reason: str = ""
    lesson: str = ""
    faults: int = 0
    counts: GroupCounts = field(default_factory=GroupCounts)
    care: CareTest = field(default_factory=CareTest)
    _counts: dict[float, GroupCounts] = field(default_factory=lambda: defaultdict(GroupCounts))
    _tallies: dict[float, Tally] = field(default_factory=lambda: defaultdict(Tally))

    def counts_of(self, rung: Candidate) -> GroupCounts:
        return self._counts[rung.strength]

    def tally_of(self, rung: Candidate) -> Tally:
        """Of all its rollouts."""
        return self._tallies[rung.strength]

    def add(self, rung: Candidate, group: Group, band: Band) -> None:
        """The other rungs' counts age too, so that one which has long rested is tried again."""
        self.counts.add(group, band)
        self.counts_of(rung).add(group, band)
        for other in self.rungs:
            if other.strength != rung.strength:
                self.counts_of(other).age()
        wins, losses = self.tally_of(rung)
        self._tallies[rung.strength] = Tally(wins + group.tally.wins, losses + group.tally.losses)

    def retire(self, reason: str) -> None:
        self.state, self.reason = "retired", reason

    @property
    def defeats_the_agent(self) -> bool:
        """Whether its hardest rung is often too hard, and more often than within the band."""
        top = self.counts_of(self.rungs[0])
        return top.too_hard > max(top.in_band, _DEFEATS_THAT_NEED_HELP * top.groups)

    @property
    def rungs_in_use(self) -> list[Candidate]:
        """The easier ones fade as soon as the hardest gives groups within the band."""
        if self.state == "retired":
            return []
        return self.rungs if self.defeats_the_agent else self.rungs[:1]

    def chance(self, rung: Candidate, of: str = "mixed") -> float:
        """That its next group is mixed, or `in_band`. Until it has some, the other rungs tell."""
        counts = self.counts_of(rung)
        guess = self.counts.share(getattr(self.counts, of), guess=0.5, weight=2)
        return counts.share(getattr(counts, of), guess, weight=1)

    def need(self, bare: GroupCounts) -> float:
        """From 0 to 1: how much there is to learn from it, beyond what bare tasks teach.

        An agent's slips make groups mixed under any harness, so trouble counts by the success that
        it costs, and only as far as the tasks are mastered. Help counts by the groups that it
        keeps from being too hard.
        """
        needs = []
        if "too-hard" in self.suits:
            hard, helped = bare.share(bare.too_hard), map(self.counts_of, self.rungs)
            still_hard = min(own.share(own.too_hard, guess=hard / 2, weight=0.5) for own in helped)
            needs.append(max(_LEAST_NEED, hard - still_hard) if hard >= _FEWEST_TO_HELP else 0)
        if "too-easy" in self.suits:
            top, usual = self.counts_of(self.rungs[0]), bare.share(bare.success, guess=1)
            # Trouble that goes two ways may spare an agent in several groups running.
            doubt = 1.5 if draws_luck(self.rungs[0].layers) else 0.4
            drop = usual - top.share(top.success, guess=usual / 2, weight=doubt) - _NOISE
            mastered = bare.share(bare.too_easy, guess=1) ** 2
            needs.append(max(_LEAST_NEED, drop) * mastered)
        return max(needs)

    def weights(self, bare: GroupCounts) -> dict[str, float]:
        """Of the rungs in use, by name. They share the weight of the likeliest to be mixed."""
        if not (chances := {rung.name: self.chance(rung) for rung in self.rungs_in_use}):
            return {}
        best, top = max(chances.values()), self.rungs[0].name
        total = self.need(bare) * max(best, self._chance_where_it_tells)
        least = max(_LEAST_CHANCE_AT_THE_TOP, self.counts.share(self.counts.too_easy) ** 2)
        chances[top] = max(chances[top], least * best)
        squares = sum(chance**2 for chance in chances.values())
        return {name: total * chance**2 / squares for name, chance in chances.items()}

    @property
    def _chance_where_it_tells(self) -> float:
        """Of a mixed group, among those with a failure. The rest have lowered its need already."""
        if "too-easy" not in self.suits:
            return 0
        counts, tallies = self.counts, self._tallies.values()
        wins, losses = sum(each.wins for each in tallies), sum(each.losses for each in tallies)
        least = _LEAST_CHANCE * (1 if wins else _HOPE_LEFT_BY_A_ROLLOUT**losses)
        return max(least, (counts.mixed + 0.5) / (counts.groups - counts.all_passed + 1))


@dataclass
class Level:
    """The strength that suits the agent now, on one kind of task's ladder.

    Each task has an offset from it, and their sum is the logarithm of the strength to use. Every
    group moves both, so the progress that one task shows retunes the others before they waste one.
    """

    value: float | None = None
    moves: int = 0
    counts: GroupCounts = field(default_factory=GroupCounts)
    care: CareTest = field(default_factory=CareTest)

    def move(self, strength: float, offset: float, new_offset: float, error: float) -> None:
        """After a group at this strength, whose success rate was `error` above the aim."""
        value = math.log(strength) - offset if self.value is None else self.value
        self.moves += 1
        gain = max(_LEVEL_GAIN, _FIRST_GAIN / (self.moves + 1))
        # It stays near what was tried, or it would grow without end at a ladder's top.
        tried = math.log(strength) - new_offset
        self.value = min(max(value + gain * error, tried - 1), tried + 1)

    def on(self, ladder: TaskLadder) -> float:
        return math.log(ladder.start) if self.value is None else self.value
