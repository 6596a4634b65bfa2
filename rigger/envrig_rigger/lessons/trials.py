"""Tests a draft by pairs of rollouts, which differ only in whether the agent is given it.

Only a pair with one success and one failure tells anything. If the draft changes nothing, each such
pair is a coin toss, and `evidence` ever reaches 20 with a chance of at most 5%. So a test may stop
as soon as it is sure, and give up whenever it likes.

A draft that helps is then tested for harm, on bare tasks and under each perturbation that has a
lesson already. With fewer tasks than pairs, tasks are played again with new seeds, and the evidence
is then about those tasks alone.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from envrig_rigger.lessons.skill_file import listed
from envrig_rigger.observe.traces import Trace
from envrig_rigger.perturbations.base import rules
from envrig_rigger.play.budget import OutOfBudget, RolloutBudget
from envrig_rigger.records import Candidate
from envrig_rigger.support.concurrency import together

FEWEST_PAIRS = 8
_SURE = 20
_FEWEST_GAINS = 7  # With no losses, this many make it sure.
# A draft that mends a smaller share of the failures is given up.
_LEAST_MENDED = 0.2
# A search for harm plays at least this share of the pairs.
_SHARE_FOR_HARM = 0.25
# If it ends in doubt, a net loss of this share of the pairs is put down to chance.
_HARM_BY_CHANCE = 0.03


def evidence(gained: int, lost: int) -> float:
    """The likelihood of these pairs if gains are likelier, by any amount, over that of a coin."""
    pairs = gained + lost
    at_most = sum(math.comb(pairs + 1, n) for n in range(gained + 1))
    return at_most / ((pairs + 1) * math.comb(pairs, gained))


@dataclass(frozen=True)
class Pairs:
    """The pairs in which both rollouts got a verdict, `under` one perturbation or "bare"."""

    under: str
    count: int
    passed_without: int
    gained: int
    lost: int

    @classmethod
    def of(cls, under: str, without: Sequence[Trace], with_it: Sequence[Trace]) -> Self:
        both = ((a.success, b.success) for a, b in zip(without, with_it, strict=True))
        pairs = [pair for pair in both if None not in pair]
        passed = sum(bool(first) for first, _ in pairs)
        return cls(
            under, len(pairs), passed, pairs.count((False, True)), pairs.count((True, False))
        )

    @property
    def passed_with(self) -> int:
        return self.passed_without + self.gained - self.lost


@dataclass
class Trial:
    """What became of one draft. It is kept unless there is an `objection`."""

    lesson: str
    author: str
    objection: str = ""
    pairs: list[Pairs] = field(default_factory=list)
    """The test of its help, and then those for harm."""
    failure: Trace | None = None
    """A rollout that failed with the draft, and that shows why it was not kept."""
    is_wanted: bool = True
    """False if the weakness seldom shows, so that no other draft could do better."""


class Trials:
    """Plays up to `most` pairs for each test, on these tasks in turn."""

    def __init__(
        self,
        budget: RolloutBudget,
        tasks: Sequence[str],
        seed: int,
        most: int,
        on_rollout: Callable[[], None],
    ) -> None:
        self._budget = budget
        self._tasks = tasks
        self._seed = seed
        self._most = most
        self._on_rollout = on_rollout
        self.kept: list[str] = []
        self._guarded: list[Candidate | None] = [None]
        self.faults: dict[object, Trace] = {}

    async def run(self, trial: Trial, trouble: Candidate | None) -> None:
        """Compares the lessons so far with those and this one. Raises OutOfBudget."""
        await self._test_help(trial, trouble)
        for other in self._guarded:
            if other != trouble and not trial.objection:
                await self._test_harm(trial, other)
        if not trial.objection:
            self.kept.append(trial.lesson)
            self._guarded += [trouble] * (trouble not in self._guarded)

    async def _test_help(self, trial: Trial, trouble: Candidate | None) -> None:
        """The failures are played first, since a draft that mends too few needs no more."""
        lessons = [*self.kept, trial.lesson]
        for size in self._sizes(FEWEST_PAIRS):
            without = await self._play(trouble, self.kept, range(size))
            failed = [n for n, trace in enumerate(without) if trace.success is False]
            if len(failed) < _FEWEST_GAINS:
                if size < self._most and (len(failed) + 1) / size * self._most >= _FEWEST_GAINS:
                    continue
                scored = sum(trace.success is not None for trace in without)
                rate = f"{len(failed)} of {scored} rollouts"
                trial.objection = f"without it the agent fails only {rate}, too few to test it on"
                trial.is_wanted = False
                return
            again = await self._play(trouble, lessons, failed)
            mended = sum(bool(trace.success) for trace in again)
            trial.failure = next((trace for trace in again if trace.success is False), None)
            trial.objection = f"it mends only {mended} of {len(failed)} failures"
            if mended < _LEAST_MENDED * len(failed):
                return
            if mended >= _FEWEST_GAINS:
                pairs, broken = await self._compare(trouble, lessons, size)
                trial.pairs, trial.failure = [pairs], broken or trial.failure
                if evidence(pairs.gained, pairs.lost) >= _SURE:
                    trial.objection, trial.failure = "", None
                    return
                trial.objection = f"it {_changes(pairs)}, which may be chance"
                if pairs.lost >= pairs.gained:
                    return

    async def _test_harm(self, trial: Trial, trouble: Candidate | None) -> None:
        """More pairs are played for as long as the draft is behind."""
        for size in self._sizes(math.ceil(_SHARE_FOR_HARM * self._most)):
            pairs, broken = await self._compare(trouble, [*self.kept, trial.lesson], size)
            if pairs.lost <= pairs.gained or evidence(pairs.lost, pairs.gained) >= _SURE:
                break
        trial.pairs.append(pairs)
        where = f"under {trouble.remedy}" if trouble else "on bare tasks"
        if 2 * pairs.count < size:
            trial.objection = f"{where}, most pairs ended in a fault"
        elif pairs.lost - pairs.gained > _HARM_BY_CHANCE * pairs.count:
            trial.objection, trial.failure = f"{where}, it {_changes(pairs)}", broken

    def _sizes(self, least: int) -> Iterator[int]:
        """They depend on no timing, so a resumed run decides as an unbroken one does."""
        yield from range(max(least, FEWEST_PAIRS), self._most, FEWEST_PAIRS)
        yield self._most

    async def _compare(
        self, trouble: Candidate | None, lessons: Sequence[str], size: int
    ) -> tuple[Pairs, Trace | None]:
        """With the pairs comes a failure whose other half passed."""
        without, with_it = await together(
            self._play(trouble, each, range(size)) for each in (self.kept, lessons)
        )
        both = zip(without, with_it, strict=True)
        broken = next((b for a, b in both if a.success and b.success is False), None)
        return Pairs.of(trouble.remedy if trouble else "bare", without, with_it), broken

    async def _play(
        self, trouble: Candidate | None, lessons: Sequence[str], pairs: Iterable[int]
    ) -> list[Trace]:
        harness = trouble
        if lessons:
            layers = [*(trouble.layers if trouble else []), *rules([{"hint": listed(lessons)}])]
            harness = Candidate(remedy="lessons", layers=layers, description="", weakness="")

        async def play(pair: int) -> Trace | None:
            round_, place = divmod(pair, len(self._tasks))
            task, seed = self._tasks[place], self._seed + round_
            trace = await self._budget.rollout(task, seed, harness, round_, round_)
            if trace and trace.fault_kind:
                self.faults[harness and harness.key, pair] = trace
            self._on_rollout()
            return trace

        played = await together(map(play, pairs))
        if None in played:
            raise OutOfBudget
        return list(filter(None, played))


def _changes(pairs: Pairs) -> str:
    return (
        f"mends {pairs.gained} failures and breaks {pairs.lost} successes, in {pairs.count} pairs"
    )
