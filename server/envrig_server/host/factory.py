"""An environment's class with its options, and the catalog of what it offers."""

import collections
import contextlib
import inspect
import typing
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter

from envrig import SetupError, Task
from envrig.errors import suggest, summarize
from envrig.protocol import json_fields, wire
from envrig.text.actions import answer_action
from envrig.v1 import environment_pb2 as rpc
from envrig_common.plugins import origin
from envrig_server import Environment
from envrig_server._tools import UntitledSchema
from envrig_server.host import loading, split_lists
from envrig_server.host.fingerprint import fingerprint

_TRAIN = "train"


class Invoke(Protocol):
    """Calls an author's function, sync or async, wherever the isolation says."""

    def __call__(self, function: Any, /, *args: Any, **kwargs: Any) -> Awaitable[Any]: ...


@dataclass(frozen=True)
class Catalog:
    """What an environment offers: its description, and its tasks by id."""

    info: rpc.EnvironmentInfo
    tasks: dict[str, Task]

    def own(self, task: Task) -> Task:
        """This catalog's version of a task that another process has listed."""
        if task.id not in self.tasks:
            raise SetupError("tasks() does not give this id again in a new process")
        return self.tasks[task.id]


class EnvironmentFactory:
    """Builds instances of one environment."""

    def __init__(self, spec: str, options: Mapping[str, str]) -> None:
        self.name = loading.environment_name(spec)
        self.cls = loading.find_environment(spec)
        options = dict(options)
        # An environment that has an option of this name keeps it.
        is_its_own = loading.takes_option(self.cls, split_lists.OPTION)
        lists = None if is_its_own else options.pop(split_lists.OPTION, None)
        self._split_lists = None if lists is None else Path(lists).expanduser()
        self._spec, self._given_options = spec, options
        self._options = loading.convert_options(self.cls, options)
        self._init_options = loading.accepted(self.cls, self._options)

    def build(self) -> Environment:
        return self.cls(**self._init_options)

    async def set_up(self, invoke: Invoke) -> None:
        try:
            await invoke(self.cls.setup, **loading.accepted(self.cls.setup, self._options))
        except Exception as error:
            raise self._cannot_start(error) from error

    async def read_catalog(self, invoke: Invoke) -> Catalog:
        try:
            env: Environment = await invoke(self.build)
            try:
                tasks = _index(await invoke(list, await invoke(env.tasks)))
                if self._split_lists is not None:
                    tasks = split_lists.as_listed(tasks, self._split_lists)
                return Catalog(await self._describe(env, tasks, invoke), tasks)
            finally:
                await _close_unused(env, invoke)
        except Exception as error:
            raise self._cannot_start(error) from error

    async def _describe(
        self, env: Environment, tasks: dict[str, Task], invoke: Invoke
    ) -> rpc.EnvironmentInfo:
        cls = self.cls
        counts = collections.Counter(task.split for task in tasks.values())
        is_default = self._split_lists or env.held_out is Environment.held_out
        held_out = _held_out(None if is_default else env.held_out, counts)
        tools = list(await invoke(env.tools))
        for tool in tools:
            _require_unicode("the tool name", tool.name)
        instructions = _docstring(cls) if env.instructions is None else env.instructions
        if env.answer_tool and not answer_action(env.answer_tool, tools, ""):
            raise SetupError(f"answer_tool = {env.answer_tool!r} names no tool of one argument")
        return rpc.EnvironmentInfo(
            name=self.name,
            instructions=wire.encode_text(instructions),
            tools=wire.encode_tools(tools),
            answer_tool=env.answer_tool,
            splits=[
                rpc.Split(name=s, held_out=s in held_out, task_count=n) for s, n in counts.items()
            ],
            max_steps=env.max_steps,
            max_episodes=cls.max_episodes,
            replay=wire.REPLAY_CODES[env.replay],
            can_fork=env.replay != "never" or loading.defines(cls, "snapshot"),
            has_expert=loading.defines(cls, "expert"),
            has_solution=loading.defines(cls, "solution"),
            has_after_stage=loading.defines(cls, "after_stage"),
            has_view=loading.defines(cls, "observe"),
            state_schema_json=_state_schema(cls) if loading.defines(cls, "contract_state") else "",
            fingerprint=fingerprint(self._spec, cls, self._given_options, tasks),
        )

    def _cannot_start(self, error: Exception) -> SetupError:
        where = "" if isinstance(error, SetupError) else origin(error)
        return SetupError(f"{self.name} cannot start: {summarize(error)}{where}")


def _held_out(named: Collection[str] | None, splits: Collection[str]) -> set[str]:
    """The splits that the environment names, or else all but `train`. Case does not count."""
    others = {split for split in splits if split.lower() != _TRAIN}
    if named is None:
        return others
    names = {name.lower() for name in ([named] if isinstance(named, str) else named)}
    held_out = {split for split in splits if split.lower() in names}
    missing = names.difference(split.lower() for split in splits)
    # A misspelt name would have the split that was meant drawn for training.
    if missing and (drawn := others - held_out):
        name = min(missing)
        raise SetupError(f"held_out names {name!r}, which is no split; {suggest(name, drawn)}")
    return held_out


def _docstring(cls: type[Environment]) -> str:
    documented = next(base for base in cls.__mro__ if base.__doc__)
    # An abstract base's docstring is for authors, and not for agents.
    return "" if inspect.isabstract(documented) else inspect.cleandoc(documented.__doc__ or "")


async def _close_unused(env: Environment, invoke: Invoke) -> None:
    # A close() may well reach for what only reset() would have made.
    with contextlib.suppress(AttributeError):
        await invoke(env.close)


def _index(tasks: list[Any]) -> dict[str, Task]:
    index: dict[str, Task] = {}
    for task in tasks:
        names = (task.id, task.split) if isinstance(task, Task) else (None,)
        if not all(isinstance(name, str) and name for name in names):
            raise SetupError(f"tasks() must give envrig.Task with text for id and split: {task!r}")
        _require_unicode("the task id", task.id)
        _require_unicode("the split", task.split)
        if isinstance(task.tags, str) or not all(isinstance(tag, str) for tag in task.tags):
            raise SetupError(f"the tags of the task {task.id!r} must be a list of texts")
        for tag in task.tags:
            _require_unicode("the tag", tag)
        if task.id in index:
            raise SetupError(f"tasks() gives the id {task.id!r} twice")
        index[task.id] = task
    if not index:
        raise SetupError("tasks() gives no task")
    return index


def _require_unicode(what: str, name: str) -> None:
    """Other text is mended as it is sent, but a name must come back just as it went out."""
    if wire.encode_text(name) != name:
        cause = "as from a file name that is not UTF-8"
        raise SetupError(f"{what} {name!r} is not valid Unicode, {cause}")


def _state_schema(cls: type[Environment]) -> str:
    try:
        hint = typing.get_type_hints(cls.contract_state).get("return", dict)
        if typing.is_typeddict(hint):
            # Before Python 3.12, pydantic reads only the TypedDict of typing_extensions.
            fields = typing.get_type_hints(hint, include_extras=True)
            typed_dict: Any = typing_extensions.TypedDict
            hint = typed_dict(hint.__name__, fields, total=hint.__total__)
        return json_fields.dump(TypeAdapter(hint).json_schema(schema_generator=UntitledSchema))
    except (NameError, PydanticUserError):
        return json_fields.dump({"type": "object"})
