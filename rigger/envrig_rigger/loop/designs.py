"""Keeps the ladders from files: it certifies each, and examines the first groups under it."""

from collections import Counter
from collections.abc import Awaitable, Callable

from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.certify.survey import Sample
from envrig_rigger.loop.groups import Group
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.loop.open_ladders import designed_ladder
from envrig_rigger.loop.state import PoolState
from envrig_rigger.perturbations.certifying import PerturbationCertifier
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.records import Candidate

_GROUPS_EXAMINED = 4
_ROLLOUTS_OF_AN_OUTCOME = 3


class Designs:
    """A designer's plays cannot vouch for what its harness does to the agent's own."""

    def __init__(self, pool: PoolState, put: Callable[[OpenLadder], Awaitable[bool]]) -> None:
        self._pool = pool
        self._put = put
        self._added: dict[str, tuple[type[Designed], PerturbationCertifier]] = {}
        self._noted: Counter[str] = Counter()
        self._waiting: list[tuple[OpenLadder, Candidate, Group]] = []

    async def add(self, kind: type[Designed], certifier: PerturbationCertifier) -> None:
        """It has the rungs that its file has, and is used whatever the aim."""
        pool = self._pool
        if kind.name in self._added and self._added[kind.name][0].ladder == kind.ladder:
            return
        ladder = designed_ladder(kind, await certifier.certify_rungs(kind))
        if isinstance(ladder, str):
            pool.decisions.add("rejected", "", None, f"{kind.name}: {ladder}")
            pool.warn(f"{kind.name} is not used: {ladder}")
        elif await self._put(ladder):
            self._added[kind.name] = kind, certifier
        else:
            pool.warn(f"{kind.name} is not used: --allow bars a layer of its hardest rung")

    def note(self, ladder: OpenLadder, rung: Candidate, group: Group) -> None:
        is_due = ladder.name in self._added and self._noted[rung.name] < _GROUPS_EXAMINED
        if is_due and group.tally.mixed:
            self._noted[rung.name] += 1
            self._waiting.append((ladder, rung, group))

    async def examine(self) -> None:
        """Retires a ladder that was unfair to the agent, with every task that has it."""
        while self._waiting:
            ladder, rung, group = self._waiting.pop(0)
            if ladder.state != "retired" and (reason := await self._objection(rung, group)):
                ladder.retire(reason)
                self._pool.warn(f"{ladder.name} is retired: {reason}")
                for entry in self._pool.entries.values():
                    for variant in entry.record.variants:
                        if variant.candidate.ladder == ladder.name:
                            variant.conclude("unsound", reason)

    async def _objection(self, rung: Candidate, group: Group) -> str:
        kind, certifier = self._added[rung.ladder]
        winners, losers = (
            [trace for trace in group.scored if trace.success is won][:_ROLLOUTS_OF_AN_OUTCOME]
            for won in (True, False)
        )
        replayer = TaskReplayer(self._pool.runner, group.task, group.seed)
        # The task may never have been played bare, so a winner stands in for its passing play.
        if not winners or not (bare := await replayer.play(winners[0].playable())).success:
            return ""
        sample = Sample(task=group.task, seed=group.seed, play=bare)
        for trace in (*winners, *losers):
            if reason := await certifier.examine(kind, rung, sample, trace.actions):
                return reason
        return ""
