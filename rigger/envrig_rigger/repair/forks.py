"""Finds a failure's decisive step with a policy, where plays cannot be spliced.

A fork is a shown Stage of the failure's first steps, from which the policy plays on. The control
is the same fork with the failure's own next step, since merely trying again passes often.

The step is blamed only if Fisher's exact test tells the two apart at the 5% level. The repair is
then the shortest rollout that passed from the fork.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from envrig import Action
from envrig_rigger.observe.traces import Trace, digest
from envrig_rigger.play.replays import Replayer
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.records import Candidate, ForkTest, TaskRecord, stage
from envrig_rigger.repair.edits import changes
from envrig_rigger.repair.usage import Usage
from envrig_rigger.support.concurrency import together

_SIGNIFICANCE = 0.05


class Forker:
    """Spends up to `budget` rollouts, `rollouts` at a fork. Raises the first fault that one has."""

    def __init__(
        self, runner: EpisodeRunner, policy: RolloutPolicy, rollouts: int, budget: int
    ) -> None:
        self.spent = 0
        self.unreached = 0
        """How many failures the budget did not cover."""
        self._runner = runner
        self._policy = policy
        self._rollouts = rollouts
        self._budget = budget

    async def run(self, records: Sequence[TaskRecord]) -> None:
        """The tasks take turns, so that the budget reaches as many as it can."""
        usage = Usage(records, self._runner.info.tools)
        turns = itertools.zip_longest(*(_unspliced(record, usage) for record in records))
        for record, failure in filter(None, itertools.chain.from_iterable(turns)):
            forks = 3 + math.ceil(math.log2(len(failure.whole)))
            if self.spent + forks * self._rollouts <= self._budget and not self._policy.exhausted:
                await self._repair(record, failure)
            else:
                self.unreached += 1

    async def _repair(self, record: TaskRecord, failure: Trace) -> None:
        low, high = 0, len(failure.whole)
        if not (best := len(await self._passes(record, failure, low))):
            return
        while high - low > 1:
            middle = (low + high) // 2
            if 2 * (passes := len(await self._passes(record, failure, middle))) >= best:
                low, best = middle, max(best, passes)
            else:
                high = middle
        # The search chose these two for their difference, so the test takes fresh rollouts.
        anew = await self._passes(record, failure, low)
        has_ended = high == len(failure.whole) and (failure.terminated or failure.truncated)
        control = [] if has_ended else await self._passes(record, failure, high)
        if _chance_of_such_a_lead(len(anew), len(control), self._rollouts) > _SIGNIFICANCE:
            return
        replayer, before = Replayer(self._runner, record), failure.play[:low]
        for rest in sorted(anew, key=len):
            if rest[:1] != failure.play[low:high] and await replayer.verdict(before + rest):
                record.repairs[key := digest(failure.play)] = before + rest
                record.forks[key] = ForkTest(high, len(anew), len(control), self._rollouts)
                return

    async def _passes(self, record: TaskRecord, failure: Trace, steps: int) -> list[list[Action]]:
        """What the policy did after this many of the failure's steps, where it went on to pass."""
        staged = [turn.action for turn in failure.whole[:steps] if turn.acted]
        fork = Candidate(remedy="fork", layers=[stage(staged)], description="", weakness="")
        attempts, self.spent = (
            range(self.spent, self.spent + self._rollouts),
            self.spent + self._rollouts,
        )
        rollouts: list[Rollout] = await together(
            self._runner.check(self._policy, record, fork if staged else None, attempt)
            for attempt in attempts
        )
        # A fault is no failure, and would pass for one in the counts.
        if fault := next((rollout.fault for rollout in rollouts if rollout.fault), None):
            raise fault
        traces = [await self._runner.trace(rollout) for rollout in rollouts if rollout.success]
        return [trace.actions for trace in traces]


def _unspliced(record: TaskRecord, usage: Usage) -> Iterator[tuple[TaskRecord, Trace]]:
    """The failures with no repair, or with one that takes another play's free text, as a patch."""
    failures = (trace for trace in record.bare.scored if trace.turns and not trace.success)
    distinct = {digest(trace.play): trace for trace in failures if not record.bare.candidate}
    for key, failure in distinct.items():
        repaired = record.repairs.get(key)
        added = (
            edit.added for edit in changes(failure.play, repaired or [], usage.kinds) if edit.added
        )
        if repaired is None or any(usage.kinds.without_free_text(a) != a for a in added):
            yield record, failure


def _chance_of_such_a_lead(passes: int, control: int, rollouts: int) -> float:
    """Fisher's exact test, on one side."""
    total = passes + control
    ways = (
        math.comb(rollouts, n) * math.comb(rollouts, total - n) for n in range(passes, total + 1)
    )
    return sum(ways) / math.comb(2 * rollouts, total)
