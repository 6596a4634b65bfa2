"""Pays for the policy's rollouts: within the budget, and never for the same one twice."""

import asyncio
import zlib
from collections.abc import Callable

from envrig import Fault
from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.observe.traces import Trace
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
        self._limit = limit
        self._on_spend = on_spend
        self._slots = asyncio.Semaphore(runner.concurrency)
        self._in_flight = 0
        self._tokens_journaled = 0

    @property
    def left(self) -> int:
        spent = self.journal.rollouts + self._in_flight
        return 0 if self._policy.exhausted else max(0, self._limit - spent)

    async def spend(
        self,
        record: TaskRecord,
        seed: int,
        candidate: Candidate | None,
        traces: list[Trace],
        count: int,
    ) -> None:
        """Adds `count` rollouts to `traces`, or as many as it can before raising OutOfBudget."""
        numbers = range(len(traces), len(traces) + count)
        played = await together(self._rollout(record, seed, candidate, n) for n in numbers)
        traces += filter(None, played)
        if None in played:
            raise OutOfBudget

    async def _rollout(
        self, record: TaskRecord, seed: int, candidate: Candidate | None, number: int
    ) -> Trace | None:
        harness = candidate.key if candidate else BARE
        key = rollout_key(record.task, seed, harness, number)
        if kept := self.journal.values.get(key):
            trace: Trace | None = Trace.from_json(kept)
        else:
            # The attempt seeds the policy, so each harness needs attempts of its own.
            attempt = (zlib.crc32(harness.encode()) << 16) + number
            async with self._slots:
                trace = await self._play(key, record.task, seed, candidate, attempt)
        if trace:
            record.rollout_keys.add(key)
        return trace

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
