"""The control arm: the rigger's harnesses, expert and free checks, but chosen at random."""

import random
from typing import Any

from envrig_rigger.loop.entries import TaskEntry
from envrig_rigger.loop.fitting import Fitter, Offer
from envrig_rigger.loop.groups import Group
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.loop.pool import Pool
from envrig_rigger.write.base import FullBrief

# At this weight, a rung of an open ladder is drawn about as often as an entry for one task.
_WEIGHT_OF_A_RUNG = 0.03


class UntargetedPool(Pool):
    """Gives a task a new harness after each group, whatever the group showed.

    Harnesses are written from bare rollouts. So it too eases only the tasks that the agent mostly
    fails, and hardens only the others.
    """

    def __init__(self, seed: int, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.fitter = _RandomFitter(self, seed)

    def observe(self, group: Group, is_busy: bool = False) -> TaskEntry | None:
        if entry := super().observe(group, is_busy):
            is_easy = not entry.scaffold if entry.harness else group.tally.rate > 0.5
            entry.variant.finding, entry.stays = "too-easy" if is_easy else "too-hard", False
            entry.record.variants.clear()
        return entry

    def rung_weights(self, ladder: OpenLadder) -> dict[str, float]:
        rungs = ladder.rungs if super().rung_weights(ladder) else []
        return {rung.name: _WEIGHT_OF_A_RUNG for rung in rungs if self.permits(rung)}

    def entry_weight(self, entry: TaskEntry, group_size: int) -> float:
        return 1


class _RandomFitter(Fitter):
    """Picks evenly among all the harnesses that the rigger could write for the task."""

    def __init__(self, pool: Pool, seed: int) -> None:
        super().__init__(pool, pool.may_solve)
        self._seed = seed
        self._asked: dict[str, int] = {}

    async def propose(self, brief: FullBrief, entry: TaskEntry) -> Offer | None:
        task = brief.record.task
        self._asked[task] = self._asked.get(task, 0) + 1
        chance = random.Random(f"{self._seed} {task} {self._asked[task]}")
        rungs = [rung for ladder in self.ladders_for(brief) for rung in ladder.rungs]
        return Offer(chance.choice(rungs)) if rungs else None

    def staleness(self, entry: TaskEntry) -> float:
        return 0
