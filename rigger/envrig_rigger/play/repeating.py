"""Checks by replay that a journal's rollouts are of the environment as it is now.

A fingerprint misses what the environment finds for itself, such as a file that its code names.
"""

import itertools
from collections.abc import Iterator, Sequence

from envrig_rigger.observe.traces import Trace
from envrig_rigger.play.budget import BARE, rollout_key
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.records import TaskRecord
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import Journal


async def require_same_verdicts(
    runner: EpisodeRunner, journal: Journal, records: Sequence[TaskRecord]
) -> None:
    """Replays a success and a failure of each bare task. Raises SetupError if one differs."""

    async def require_same(record: TaskRecord, trace: Trace) -> None:
        verdict = (await runner.check(ScriptedPolicy(trace.actions), record, None)).verdict
        if verdict and verdict.success != trace.success:
            raise journal.refusal([f"the environment's verdict on a replay of {record.task!r}"])

    if runner.info.replay == "exact":
        await together(
            require_same(record, trace)
            for record in records
            for trace in {each.success: each for each in _replayable(journal, record)}.values()
        )


def _replayable(journal: Journal, record: TaskRecord) -> Iterator[Trace]:
    keys = (rollout_key(record.task, record.seed, BARE, number) for number in itertools.count())
    kept = itertools.takewhile(bool, map(journal.values.get, keys))
    traces = (Trace.from_json(fields) for fields in kept if fields)
    # A trace lacks arguments that were no JSON, so an invalid action may not replay as it went.
    return (t for t in traces if t.success is not None and all(turn.acted for turn in t.turns))
