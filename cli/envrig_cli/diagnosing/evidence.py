"""Reads the episodes to diagnose: from a store, a proxy, the rigger's folder, or logs."""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from envrig import SetupError, Tool
from envrig.protocol.replay import CHECK_GROUP
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_cli import output
from envrig_cli.access import Calling
from envrig_cli.flags import Group, flag
from envrig_common.wording import count
from envrig_rigger.diagnose import recorded, saved
from envrig_rigger.logs.reading import Logs, read_logs
from envrig_rigger.observe.routes import Route
from envrig_rigger.play.runner import require_proxy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.files import SolutionFile

_REPLAYS_OF_A_TASK = 16
_UNREADABLE_NAMED = 20


@dataclass
class Evidence:
    """The episodes to diagnose. `held_out` counts those that are."""

    env: str
    records: list[TaskRecord]
    tools: list[Tool] = field(default_factory=list)
    held_out: int = 0
    logs: Logs | None = None
    solutions: SolutionFile | None = None

    def read_messages_as(self, tool: Route | None) -> None:
        """Makes the logs' records anew, with each message to the user as a call of this tool."""
        assert self.logs is not None
        self.records = self.logs.records(tool)
        self._add_references()

    def add_solutions(self, file: SolutionFile) -> None:
        self.solutions = file
        if not self._add_references():
            output.warn(f"{file.path} has a solution for none of these tasks and seeds")

    def _add_references(self) -> int:
        """Logs do not name their environment, so there a line's own does not matter."""
        added = 0
        for record in self.records if self.solutions else ():
            assert self.solutions is not None
            listed = self.solutions.for_task(self.env or None, record.task, record.seed)
            own = [each.actions for each in listed if each.seed in (None, record.seed)]
            record.references += own
            added += len(own)
        return added


@dataclass(frozen=True)
class Selecting(Group):
    """The flags that choose among a store's episodes."""

    env: Annotated[str, flag("env", "Only this environment's episodes.", "NAME")] = ""
    task: Annotated[str, flag("task", "Only this task's.", "ID")] = ""
    harness: Annotated[str, flag("harness", "Only this harness's, by name or digest.", "NAME")] = ""
    group: Annotated[str, flag("group", "Only this group's.", "NAME")] = ""
    label: Annotated[str, flag("label", "Only those of this labelled run.", "NAME")] = ""
    latest: Annotated[int, flag("latest", "At most this many, the newest.", "N", min=1)] = 2000
    allow_held_out: Annotated[bool, flag("allow-held-out", "Read held-out ones too.")] = False

    def request(self) -> admin.ListTrajectoriesRequest:
        names = "env", "task", "harness", "group", "label"
        return admin.ListTrajectoriesRequest(**{name: getattr(self, name) for name in names})

    def request_for_replays(self) -> admin.ListTrajectoriesRequest:
        """They have no label, and a group of their own."""
        return admin.ListTrajectoriesRequest(env=self.env, task=self.task, group=CHECK_GROUP)

    def require_no_store_flags(self, episodes: str) -> None:
        if self.harness or self.group or self.label:
            flags = "--harness, --group and --label"
            raise SetupError(f"{flags} choose among a store's episodes, and not {episodes}")


class _Selection:
    """Keeps the newest of the episodes that may be diagnosed."""

    def __init__(self, wanted: Selecting) -> None:
        self.heads: deque[admin.Trajectory] = deque(maxlen=wanted.latest)
        self._wanted = wanted
        self._envs: set[str] = set()
        self._left_out = 0
        self._replays = defaultdict[object, deque[str]](lambda: deque(maxlen=_REPLAYS_OF_A_TASK))

    def add(self, heads: Iterable[admin.Trajectory]) -> None:
        for head in filter(recorded.is_the_agents_own, heads):
            if head.held_out and not self._wanted.allow_held_out:
                self._left_out += 1
            else:
                self._envs.add(head.env)
                self.heads.append(head)

    def add_replays(self, heads: Iterable[admin.Trajectory]) -> None:
        for head in heads:
            if head.verdict.success and (key := recorded.play_key(head)) in self._failed:
                self._replays[key].append(head.episode_id)

    @functools.cached_property
    def _failed(self) -> set[object]:
        return {recorded.play_key(head) for head in self.heads if not head.verdict.success}

    def check(self) -> None:
        """Raises SetupError unless there are episodes, all of one environment."""
        held_out = f"{count(self._left_out, 'held-out episode')}; --allow-held-out reads those too"
        if not self.heads:
            but = f", but for {held_out}" * bool(self._left_out)
            raise SetupError(f"there is no such episode with a verdict{but}")
        if len(self._envs) > 1:
            raise SetupError(f"choose an environment with --env: {', '.join(sorted(self._envs))}")
        if self._left_out:
            output.remark(f"Left out {held_out}.")

    @property
    def ids(self) -> list[str]:
        """Those of the episodes, and of the replays that may prove their repairs."""
        return [
            *(head.episode_id for head in self.heads),
            *itertools.chain(*self._replays.values()),
        ]

    @property
    def digests(self) -> set[str]:
        return {head.harness_digest for head in self.heads} - {""}

    def evidence(
        self, read: Iterable[admin.Trajectory | None], harnesses: dict[str, admin.Harness]
    ) -> "Evidence":
        """A full store may have dropped an episode since it was listed."""
        episodes = [episode for episode in read if episode and episode.HasField("verdict")]
        if not (records := recorded.records_of(episodes, harnesses, bool(self._wanted.harness))):
            names = ", ".join(sorted({head.harness for head in self.heads})[:5])
            raise SetupError(
                f"no episode is bare; choose a harness with --harness, such as {names}"
            )
        held_out = sum(head.held_out for head in self.heads)
        return Evidence(self.heads[0].env, records, recorded.tools_of(episodes), held_out)


def from_store(path: Path, wanted: Selecting) -> Evidence:
    from envrig_server.store.reader import open_reader

    selection = _Selection(wanted)
    with open_reader(path) as reader:
        selection.add(head for _, head in reader.episodes(wanted.request()))
        selection.check()
        selection.add_replays(head for _, head in reader.episodes(wanted.request_for_replays()))
        harnesses = {d: harness for d in selection.digests if (harness := reader.harness(d))}
        return selection.evidence(map(reader.trajectory, selection.ids), harnesses)


async def from_proxy(address: str, access: Calling, wanted: Selecting) -> Evidence:
    selection = _Selection(wanted)
    async with AdminConnection(address, access.credentials()[1]) as proxy:
        await require_proxy(proxy)
        async for head in proxy.trajectories(wanted.request()):
            selection.add([head])
        selection.check()
        async for head in proxy.trajectories(wanted.request_for_replays()):
            selection.add_replays([head])
        episodes = [await proxy.trajectory(episode_id) for episode_id in selection.ids]
        harnesses = {digest: await proxy.harness(digest) for digest in selection.digests}
    return selection.evidence(episodes, harnesses)


def from_folder(folder: Path, wanted: Selecting) -> Evidence:
    wanted.require_no_store_flags("a folder's")
    env, records = saved.saved_rollouts(folder)
    records = [record for record in records if wanted.task in ("", record.task)]
    if not records or wanted.env not in ("", env):
        raise SetupError(f"{folder} holds no such rollout with a verdict")
    return Evidence(env, records)


def from_logs(paths: list[Path], wanted: Selecting, passing_reward: float) -> Evidence:
    wanted.require_no_store_flags("those of --traces")
    logs = read_logs(paths, passing_reward)
    if unreadable := logs.unreadable:
        output.warn(f"left out {count(len(unreadable), 'record')} that cannot be read")
        for place in list(unreadable)[:_UNREADABLE_NAMED]:
            output.remark(f"  {place}: {unreadable[place]}")
        if more := len(list(unreadable)[_UNREADABLE_NAMED:]):
            output.remark(f"  --json lists {more} more.")
    if not (chosen := [episode for episode in logs.episodes if wanted.task in ("", episode.task)]):
        raise SetupError(f"the logs have no episode of the task {wanted.task!r}")
    if older := len(chosen[: -wanted.latest]):
        output.remark(f"Left out the first {count(older, 'episode')}; --latest reads more.")
    if 0 < (best := max(episode.reward for episode in chosen)) < passing_reward:
        output.warn(f"no reward is above {best:g}, so nothing has passed; see --passing-reward")
    logs.episodes = chosen[-wanted.latest :]
    return Evidence(wanted.env, logs.records(), logs=logs)
