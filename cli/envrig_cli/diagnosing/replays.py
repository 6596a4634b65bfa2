"""Reaches the environment, and has the failures' repairs proven there."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from envrig import SetupError
from envrig_cli import flags, output
from envrig_cli.access import Calling
from envrig_cli.diagnosing.evidence import Evidence
from envrig_cli.flags import Group, flag
from envrig_cli.progress import show_progress
from envrig_cli.target import TargetFlags, reach
from envrig_common.wording import count
from envrig_rigger.diagnose.proving import Prover
from envrig_rigger.logs import replaying
from envrig_rigger.models.settings import ChatSettings
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.naming import make_policy
from envrig_rigger.repair.forks import Forker
from envrig_rigger.support.concurrency import together


@dataclass(frozen=True)
class Replaying(Group):
    """The flags for proving repairs."""

    replay: Annotated[
        str | None,
        flag("replay", "Start this environment, and prove each repair in it.", "ENV"),
    ] = None
    no_replay: Annotated[bool, flag("no-replay", "With --admin, replay nothing there.")] = False
    data: flags.Data = None
    option: flags.Options = None
    message_tool: Annotated[
        str | None,
        flag("message-tool", "With --traces, the tool that takes the agent's messages.", "NAME"),
    ] = None
    policy: Annotated[
        str | None, flag("policy", "Where plays cannot be spliced, fork with this one.", "POLICY")
    ] = None
    rollouts: Annotated[int, flag("rollouts", "Its rollouts at each fork.", "N", min=3)] = 8
    budget: Annotated[int, flag("budget", "The most rollouts that it plays.", "N", min=1)] = 400
    concurrency: Annotated[int, flag("concurrency", "Replays at once.", "N", min=1)] = 16

    def is_wanted(self, address: str | None) -> bool:
        """A running proxy has the environment at hand. Raises SetupError."""
        if self.replay and self.no_replay:
            raise SetupError("give only one of --replay and --no-replay")
        wanted = bool(self.replay or (address and not self.no_replay))
        if not wanted and (self.data or self.option or self.message_tool or self.policy):
            raise SetupError("--data, --option, --message-tool and --policy go with --replay ENV")
        return wanted

    def target(self, address: str | None, access: Calling, env: str) -> TargetFlags:
        if address and (self.data or self.option):
            raise SetupError("with --admin, the proxy's environment is used as it is served")
        return TargetFlags(
            envs=[self.replay] if self.replay and not address else [],
            proxy=address,
            admin=address,
            env=(env or None) if address else None,
            data=self.data,
            options=self.option,
            access=access,
        )


@dataclass(frozen=True)
class Spent:
    """What the proving took."""

    replays: int = 0
    rollouts: int = 0


async def prove(
    evidence: Evidence,
    wanted: TargetFlags,
    flags: Replaying,
    chat: ChatSettings,
    allow_held_out: bool,
) -> Spent:
    """Afterwards the evidence's records have their repairs."""
    async with reach(wanted) as target, contextlib.AsyncExitStack() as resources:
        info = target.info
        if info.replay == "never":
            raise SetupError(f"{info.name} must not be replayed")
        policy = flags.policy and make_policy(flags.policy, target.admin, flags.concurrency, chat)
        if policy:
            resources.push_async_callback(policy.aclose)
        runner = EpisodeRunner(target.client, target.admin, info, flags.concurrency)
        held_out = {split.name for split in info.splits if split.held_out}
        is_held_out = {t.id: t.split in held_out for t in await target.client.tasks(info.name)}
        _require_tasks(evidence, info.name, is_held_out.__contains__)
        evidence.env, evidence.tools = evidence.env or info.name, evidence.tools or list(info.tools)
        if logs := evidence.logs:
            tasks = set(is_held_out)
            tool = await replaying.message_tool(logs, runner, tasks, flags.message_tool)
            evidence.read_messages_as(tool)
            evidence.held_out = sum(is_held_out.get(e.task, False) for e in logs.episodes)
        records = [record for record in evidence.records if record.task in is_held_out]
        prover = Prover(runner, records, lambda task: allow_held_out or not is_held_out[task])
        with show_progress("tasks") as update:
            await together(replaying.end_as_replayed(r, prover) for r in records if logs)
            await prover.run(
                lambda done, total: update(done, total, count(prover.replays, "replay"))
            )
        if prover.unrepeated:
            failures = count(prover.unrepeated, "failure")
            output.warn(f"{failures} did not fail again in {info.name}, and got no proof")
        if prover.has_skipped_luck:
            output.warn("failures under a harness that acts by chance cannot be proven by replay")
        if not policy:
            return Spent(prover.replays)
        await (forker := Forker(runner, policy, flags.rollouts, flags.budget)).run(records)
        if forker.unreached:
            output.warn(f"--budget did not reach {count(forker.unreached, 'failure')}")
        return Spent(prover.replays, forker.spent)


def _require_tasks(evidence: Evidence, env: str, is_served: Callable[[str], bool]) -> None:
    tasks = list(dict.fromkeys(record.task for record in evidence.records))
    if lacking := [task for task in tasks if not is_served(task)]:
        problem = (
            f"{env} lacks {count(len(lacking), 'task')} of {len(tasks)}, such as {lacking[0]!r}"
        )
        if lacking == tasks:
            raise SetupError(f"{problem}; check --replay and its options")
        output.warn(f"{problem}, so their repairs are only likely")
