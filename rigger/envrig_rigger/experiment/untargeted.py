"""The control for the rigger: its harnesses, its expert and its free checks, but no aim."""

import random

from envrig_rigger.cases import Candidate, Case, Finding, Trial
from envrig_rigger.designers.base import Brief, Designer
from envrig_rigger.designers.pacing import suited
from envrig_rigger.live.feed import Look
from envrig_rigger.live.tracks import Track
from envrig_rigger.live.tutor import Tutor
from envrig_rigger.traces import Trace


class RandomDesigner(Designer):
    """Picks evenly among all the harnesses that the rigger could write for the task."""

    needs_rollouts = False

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._asked: dict[str, int] = {}

    async def propose(self, brief: Brief) -> Candidate | None:
        task = brief.case.task
        self._asked[task] = self._asked.get(task, 0) + 1
        chance = random.Random(f"{self._seed} {task} {self._asked[task]}")
        rungs = [rung for ladder in suited(brief) for rung in ladder.rungs]
        return chance.choice(rungs) if rungs else None


class BlindTutor(Tutor):
    """Gives a task a new harness after each group, whatever the group showed.

    It looks at bare rollouts alone, since ladders are written from them. So it too eases only the
    tasks that the agent mostly fails, and hardens only the others.
    """

    def weight(self, track: Track, group_size: int) -> float:
        return 1

    async def review(self, track: Track | None, look: Look, traces: list[Trace]) -> Track | None:
        if look.harness_digest:
            assert track is not None
            case = Case(track.case.task, track.case.seed, track.case.bare)
            return await self.rig(case) if track.can_be_redesigned else None
        if not traces:
            return None
        finding: Finding = "too-easy" if look.tally.wins > look.tally.losses else "too-hard"
        case = Case(look.task, look.seed, Trial(None, traces, finding))
        self.observe(case)
        return await self.rig(case)
