"""What the rigger's benchmarks share: a running environment, and measurements that cost nothing."""

import contextlib
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from envrig_cli.target import Target, TargetFlags, reach
from envrig_common.process import GRPC_SETTINGS
from envrig_rigger.observe.band import GROUP, Tally
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.plugin import PluginPolicy
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.support.concurrency import together

CONCURRENCY = 512


def policy_spec(name: str) -> str:
    """`file.py:Class` within `policies/`, or else `module:Class`."""
    return str(Path(__file__).with_name("policies") / name) if ".py:" in name else name


@dataclass(frozen=True)
class RunningEnv:
    """An environment behind a proxy, with a runner for its episodes."""

    target: Target
    runner: EpisodeRunner

    async def fresh(
        self,
        policy: str,
        record: TaskRecord,
        candidate: Candidate | None,
        count: int = GROUP,
        skip: int = 0,
    ) -> Tally:
        """Rollouts with policy seeds that no rigger uses."""
        async with contextlib.aclosing(
            PluginPolicy.load(policy_spec(policy), CONCURRENCY)
        ) as player:
            rollouts = await together(
                self.runner.play(player, record.task, record.seed, candidate, attempt)
                for attempt in range(skip, skip + count)
            )
        return Tally.of(r.verdict.success if r.verdict else None for r in rollouts)


@contextlib.asynccontextmanager
async def running_env(
    env: str, options: list[str], data: str | None = None
) -> AsyncIterator[RunningEnv]:
    os.environ.update(GRPC_SETTINGS)
    wanted = TargetFlags(envs=[env], options=options, data=data)
    async with reach(wanted) as target:
        yield RunningEnv(
            target, EpisodeRunner(target.client, target.admin, target.info, CONCURRENCY)
        )
