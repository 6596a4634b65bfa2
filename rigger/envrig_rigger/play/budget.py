"""Pays for the policy's rollouts: within the budget, and never for the same one twice."""

import asyncio
import zlib
from collections.abc import Callable

from envrig import Fault
from envrig_rigger.observe.traces import Trace
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import Journal

BARE = "bare"
_TRIES_IN_AN_OUTAGE = 2


class OutOfBudget(Exception):
    """No further rollout may start."""


def rollout_key(task: str, seed: int, harness: str, number: int) -> str:
    """Where the journal keeps a rollout's trace."""
    return f"rollout {seed} {harness} {number} {task}"


class RolloutBudget:
    """Plays up to `limit` rollouts, and takes from the journal those that were played before."""

    def __init__(
        self,
        runner: EpisodeRunner,
        policy: RolloutPolicy,
        journal: Journal,
        limit: int,
        on_spend: Callable[[], None] = lambda: None,
    ) -> None:
        self._runner = runner
        self._policy = policy
        self.journal = journal
        self.limit = limit
        self._on_spend = on_spend
        self._slots = asyncio.Semaphore(runner.concurrency)
        self._in_flight = 0
        self._tokens_journaled = 0

    @property
    def left(self) -> int:
        spent = self.journal.rollouts + self._in_flight
        return 0 if self._policy.exhausted else max(0, self.limit - spent)

    async def spend(
        self, record: TaskRecord, candidate: Candidate | None, traces: list[Trace], count: int
    ) -> None:
        """Adds `count` rollouts to `traces`, or as many as it can before raising OutOfBudget."""
        # Each harness has attempts of its own, so that a lucky one does not flatter them all.
        first = zlib.crc32((candidate.key if candidate else BARE).encode()) << 16
        played = await together(
            self.rollout(record.task, record.seed, candidate, number, first + number)
            for number in range(len(traces), len(traces) + count)
        )
        traces += filter(None, played)
        if None in played:
            raise OutOfBudget

    async def rollout(
        self, task: str, seed: int, candidate: Candidate | None, number: int, attempt: int
    ) -> Trace | None:
        """The journal's, or else a new one in which `attempt` seeds the policy, if any is left."""
        key = rollout_key(task, seed, candidate.key if candidate else BARE, number)
        if kept := self.journal.values.get(key):
            return Trace.from_json(kept)
        async with self._slots:
            return await self._play(key, task, seed, candidate, attempt)

    async def _play(
        self, key: str, task: str, seed: int, candidate: Candidate | None, attempt: int
    ) -> Trace | None:
        for tries_left in reversed(range(_TRIES_IN_AN_OUTAGE)):
            if not self.left:
                break
            self._in_flight += 1
            try:
                rollout = await self._runner.play(self._policy, task, seed, candidate, attempt)
                trace = await self._runner.trace(rollout)
            except Fault:
                # An outage is charged but not recorded, so a resumed run plays the rollout again.
                self._charge(None, None)
                if not (tries_left or self._policy.exhausted):
                    raise
            else:
                self._charge(key, trace)
                return trace
            finally:
                self._in_flight -= 1
        return None

    def _charge(self, key: str | None, trace: Trace | None) -> None:
        tokens = self._policy.tokens - self._tokens_journaled
        self._tokens_journaled += tokens
        scored = int(trace is not None and trace.success is not None)
        self.journal.put(key, trace and trace.to_json(), rollouts=1, policy=tokens, scored=scored)
        self._on_spend()
