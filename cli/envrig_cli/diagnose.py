"""`diagnose`: an agent's weaknesses, from episodes that it has played already."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

import typer

from envrig import SetupError, Tool
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_cli import flags, output
from envrig_cli.access import Calling
from envrig_cli.flags import Group, flag
from envrig_cli.running import run_async
from envrig_common.config import STORE
from envrig_common.wording import clip, count
from envrig_rigger.diagnose import recorded, saved, weaknesses
from envrig_rigger.diagnose.weaknesses import Weakness
from envrig_rigger.observe.runner import require_proxy
from envrig_rigger.records import TaskRecord

_VERSION = 1
_WEAKNESSES_SHOWN = 8
_WITH_AN_EXAMPLE = 3
_LONGEST_TEXT = 90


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


class _Selection:
    """Keeps the newest of the episodes that may be diagnosed."""

    def __init__(self, wanted: Selecting) -> None:
        self.heads: deque[admin.Trajectory] = deque(maxlen=wanted.latest)
        self._wanted = wanted
        self._envs: set[str] = set()
        self._left_out = 0

    def add(self, heads: Iterable[admin.Trajectory]) -> None:
        for head in filter(recorded.is_the_agents_own, heads):
            if head.held_out and not self._wanted.allow_held_out:
                self._left_out += 1
            else:
                self._envs.add(head.env)
                self.heads.append(head)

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
    def digests(self) -> set[str]:
        """The harnesses to look up. The episodes of one that the user named are read as bare."""
        return set() if self._wanted.harness else {h.harness_digest for h in self.heads} - {""}


@dataclass
class _Evidence:
    """The episodes to diagnose."""

    env: str
    records: list[TaskRecord]
    tools: list[Tool] = field(default_factory=list)
    held_out: int = 0

    @classmethod
    def of(
        cls, episodes: list[admin.Trajectory], harnesses: dict[str, admin.Harness]
    ) -> "_Evidence":
        if not (records := recorded.records_of(episodes, harnesses)):
            names = ", ".join(sorted({episode.harness for episode in episodes})[:5])
            raise SetupError(
                f"no episode is bare; choose a harness with --harness, such as {names}"
            )
        held_out = sum(episode.held_out for episode in episodes)
        return cls(episodes[0].env, records, recorded.tools_of(episodes), held_out)


def diagnose(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The output of `rig`, finished or not.")
    ] = None,
    *,
    store: Annotated[
        str | None, flag("store", f"Read this store. [default: {STORE}]", "FILE")
    ] = None,
    address: Annotated[str | None, flag("admin", "Ask this running proxy.", "ADDR")] = None,
    wanted: Selecting,
    solutions: Annotated[
        Path | None, flag("solutions", "Solutions to compare failures with.", "FILE")
    ] = None,
    access: Calling,
    as_json: flags.Json = False,
) -> None:
    """Name an agent's weaknesses, from a store, a running proxy or the output of `rig`."""
    if sum(map(bool, (folder, store, address))) > 1:
        raise SetupError("give only one of DIR, --store and --admin")
    if folder:
        evidence = _from_folder(folder, wanted)
    elif address:
        evidence = run_async(_from_proxy(address, access, wanted))
    else:
        evidence = _from_store(Path(store or STORE), wanted)
    if solutions:
        _add_solutions(solutions, evidence)
    found = saved.saved_weaknesses(folder) if folder and not (wanted.task or solutions) else None
    found = weaknesses.diagnose(evidence.records, evidence.tools) if found is None else found
    bare = [trace for record in evidence.records for trace in record.bare.scored]
    basis = {"episodes": len(bare), "successes": sum(bool(trace.success) for trace in bare)}
    if evidence.held_out:
        episodes = count(evidence.held_out, "held-out episode")
        output.warn(f"this reads {episodes}; what you change because of it spoils that measure")
    if wanted.harness and not basis["successes"]:
        output.warn(
            "nothing has passed under this harness, so it may be to blame and not the agent"
        )
    if as_json:
        head = {"version": _VERSION, "env": evidence.env, **basis, "held_out": evidence.held_out}
        output.print_json(head | {"weaknesses": [weakness.to_json() for weakness in found]})
    else:
        tasks = count(len({record.task for record in evidence.records}), "task")
        passed = f"{basis['successes']} of {count(len(bare), 'episode')} passed"
        output.say(f"{evidence.env}: {passed}, on {tasks}.")
        _show(found)


def _from_folder(folder: Path, wanted: Selecting) -> _Evidence:
    if wanted.harness or wanted.group or wanted.label:
        raise SetupError(
            "--harness, --group and --label choose among a store's episodes, and not a folder's"
        )
    env, records = saved.saved_rollouts(folder)
    records = [record for record in records if wanted.task in ("", record.task)]
    if not records or wanted.env not in ("", env):
        raise SetupError(f"{folder} holds no such rollout with a verdict")
    return _Evidence(env, records)


def _from_store(path: Path, wanted: Selecting) -> _Evidence:
    from envrig_server.store.reader import open_reader

    selection = _Selection(wanted)
    with open_reader(path) as reader:
        selection.add(head for _, head in reader.episodes(wanted.request()))
        selection.check()
        episodes = [reader.trajectory(head.episode_id) for head in selection.heads]
        harnesses = {d: harness for d in selection.digests if (harness := reader.harness(d))}
    return _Evidence.of(list(filter(recorded.is_the_agents_own, filter(None, episodes))), harnesses)


async def _from_proxy(address: str, access: Calling, wanted: Selecting) -> _Evidence:
    selection = _Selection(wanted)
    async with AdminConnection(address, access.credentials()[1]) as proxy:
        await require_proxy(proxy)
        async for head in proxy.trajectories(wanted.request()):
            selection.add([head])
        selection.check()
        episodes = [await proxy.trajectory(head.episode_id) for head in selection.heads]
        harnesses = {digest: await proxy.harness(digest) for digest in selection.digests}
    return _Evidence.of(list(filter(recorded.is_the_agents_own, episodes)), harnesses)


def _add_solutions(path: Path, evidence: _Evidence) -> None:
    from envrig_rigger.solutions.files import SolutionFile

    file = SolutionFile(path)
    for record in evidence.records:
        for listed in file.for_task(evidence.env, record.task, record.seed)[:1]:
            if listed.seed in (None, record.seed):
                record.solution = recorded.unreplayed(listed.actions, record)
    if not any(record.solution for record in evidence.records):
        output.warn(f"{path} has a solution for none of these tasks and seeds")


def _show(found: list[Weakness]) -> None:
    if not found:
        output.say("No weakness was found.", "bold")
    for rank, weakness in enumerate(found[:_WEAKNESSES_SHOWN]):
        output.say(f"\n{weakness.name}: {weakness.extent}", "bold")
        output.say(f"  {weakness.description} {weakness.explanation}".rstrip())
        for example in weakness.examples[: rank < _WITH_AN_EXAMPLE]:
            output.say(f"  In {example.task}: {_one_line(example.opening)}".rstrip(), "dim")
            for step, turn in enumerate(example.turns, start=example.first_step):
                mark = ">" if step == example.marked_step else " "
                action, result = _one_line(str(turn.action)), _one_line(turn.observation.text)
                output.say(f"  {mark} {step}. {action} -> {result}", "dim")
    if hidden := len(found[_WEAKNESSES_SHOWN:]):
        output.say(f"\n--json lists {hidden} more.", "dim")


def _one_line(text: str) -> str:
    return clip(" ".join(text.split()), _LONGEST_TEXT)
