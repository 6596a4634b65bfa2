"""A Contract's hooks: the plain values that they get, and what they may return.

An action has `tool` and `args`, with the tool's defaults filled in; those that a hook only passes
on are left out again. An observation has `text`, `data` and `choices`, and its pictures pass by
untouched. If `on_action` fails on an unknown tool or bad arguments, that is no fault: the action
goes on, and stays the agent's mistake.
"""

import asyncio
from collections.abc import Awaitable
from dataclasses import asdict
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from envrig import Action, Fault
from envrig.harness import schema
from envrig.harness.fields import Count, Mark, Name, hooks_in
from envrig.protocol import json_fields, wire
from envrig.protocol.arguments import argument_problem
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.actions import ParsedAction, same_json
from envrig_server.harness.layer import LegContext
from envrig_server.harness.sandbox import CodeError, Hook, HookSandbox
from envrig_server.harness.tools import ToolSet
from envrig_server.harness.work import MATCH_OR_CHOICE, Job, json_work


class _HookResult(BaseModel):
    """The base of what hooks may return. It refuses unknown keys and wrong types."""

    model_config = ConfigDict(extra="forbid", strict=True)


class _NewAction(_HookResult):
    """An action that a hook returns."""

    tool: str
    args: dict[str, Any] = {}


class _Block(_HookResult):
    """What `on_action` returns to block an action, with the text that the agent then sees."""

    block: str


class _TransitionEffects(_HookResult):
    """What `on_transition` may return."""

    follow_with: list[_NewAction] = []
    truncate: bool = False


class _ObservationChanges(_HookResult):
    """What `on_observation` may return. A field that it leaves out stays as it was."""

    text: str | None = None
    data: dict[str, Any] | None = None
    choices: list[_NewAction] | None = None


class _RuleEffects(_HookResult):
    """What any hook of a step may add to its result. Each acts as a rule's effect of that name."""

    answer: str | None = None
    hint: Name | None = None
    mark: Mark | None = None
    paginate: Count | None = None


class _ToolChanges(_HookResult):
    """What `on_tools` may return. `rename` goes by each tool's old name."""

    add_tool: list[schema.AddedTool] = []
    rename: dict[str, schema.Rename] = {}


R = TypeVar("R", bound=_HookResult)


class CompiledHooks:
    """A Contract's code and the hooks that it defines, shared by all of its episodes."""

    def __init__(
        self, source: str, location: str, sandbox: HookSandbox, fixed_luck: float | None
    ) -> None:
        self.location = location
        self.sandbox = sandbox
        self.fixed_luck = fixed_luck
        self.hooks = {name: Hook(source, name) for name in hooks_in(source)}
        # Fetching the state costs as much as the hook itself.
        self.reads_state = "state" in source


class Hooks:
    """One episode's use of a Contract's code. A hook that is not defined changes nothing."""

    def __init__(self, code: CompiledHooks, leg: LegContext, memory: Any) -> None:
        self._code = code
        self._leg = leg
        self._memory = memory
        self._effects: list[tuple[str, str, Any]] = []

    def fork(self, leg: LegContext) -> "Hooks":
        """The two may share the memory, since a hook's call replaces it and never edits it."""
        return Hooks(self._code, leg, self._memory)

    async def on_tools(
        self, tools: ToolSet
    ) -> tuple[list[schema.AddedTool], dict[str, schema.Rename]]:
        """The tools to add, and those to rename."""
        result = await self._call("on_tools", [list(map(asdict, wire.decode_tools(tools)))], 0)
        changes = self._read("on_tools", _ToolChanges, {} if result is None else result)
        known = tools.names | {tool.name for tool in changes.add_tool}
        if unknown := sorted(changes.rename.keys() - known):
            problem = f"renames {unknown[0]!r}, which is no tool"
            raise Fault("harness", f"{self._code.location}.on_tools {problem}")
        if changes.add_tool or changes.rename:
            self.fire("on_tools")
        return changes.add_tool, changes.rename

    def take_effects(self) -> list[tuple[str, str, Any]]:
        """Each hook, effect and value that the hooks have asked for since the last time."""
        effects, self._effects = self._effects, []
        return effects

    async def on_action(
        self, parsed: ParsedAction, tools: ToolSet, substep: int
    ) -> bytes | str | None:
        """A serialized action, the text of a block, or None for no change."""
        if "on_action" not in self._code.hooks:
            return None
        try:
            result = await self._call("on_action", [_plain_action(parsed)], substep)
        except _HookFault:
            # A hook that trips over the agent's mistake must not turn it into a fault.
            if await asyncio.to_thread(_is_mistake, parsed, tools):
                return None
            raise
        if result is None:
            return None
        if isinstance(result, dict) and "block" in result:
            return wire.encode_text(self._read("on_action", _Block, result).block)
        new = self._read("on_action", _NewAction, result)
        return parsed.derive(new.tool, new.args)

    async def on_transition(
        self, parsed: ParsedAction, observation: pb.Observation, substep: int
    ) -> tuple[list[bytes], bool]:
        """The actions to follow with, and whether to truncate."""
        if "on_transition" not in self._code.hooks:
            return [], False
        args = [_plain_action(parsed), await self._plain(observation)]
        result = await self._call("on_transition", args, substep)
        effects = self._read("on_transition", _TransitionEffects, {} if result is None else result)
        return [parsed.derive(new.tool, new.args) for new in effects.follow_with], effects.truncate

    async def on_observation(self, observation: pb.Observation, substep: int) -> dict[str, Any]:
        """The fields of the observation that the hook changes, with their new values."""
        if "on_observation" not in self._code.hooks:
            return {}
        old = await self._plain(observation)
        if (result := await self._call("on_observation", [old], substep)) is None:
            return {}
        new = self._read("on_observation", _ObservationChanges, result)
        changes: dict[str, Any] = {}
        if new.text is not None and new.text != old["text"]:
            changes["text"] = wire.encode_text(new.text)
        if new.data is not None and not same_json(new.data, old["data"]):
            changes["data_json"] = json_fields.dump(new.data)
        if new.choices is not None and not same_json(list(map(dict, new.choices)), old["choices"]):
            changes["choices"] = [wire.encode_action(Action(c.tool, c.args)) for c in new.choices]
        return changes

    def fire(self, hook: str) -> None:
        """Records that the hook has changed something."""
        self._leg.notes.fired.append(f"{self._code.location}.{hook}")

    def _plain(self, observation: pb.Observation) -> Awaitable[dict[str, Any]]:
        return self._leg.work.run(_plain(observation), self._code.location)

    async def _call(self, hook: str, args: list[Any], substep: int) -> Any:
        code, leg = self._code, self._leg
        location = f"{code.location}.{hook}"
        if (luck := code.fixed_luck) is None:
            luck = leg.random_number(location, leg.step, substep)
        state = await leg.environment.state() if code.reads_state else {}
        context = {"step": leg.step, "state": state, "memory": self._memory, "luck": luck}
        try:
            result, self._memory = await code.sandbox.call(code.hooks[hook], [*args, context], luck)
        except CodeError as error:
            line = f", line {error.line}" if error.line else ""
            raise _HookFault("harness", f"{location}{line}: {error}") from None
        return result if hook == "on_tools" else self._without_effects(hook, result)

    def _without_effects(self, hook: str, result: Any) -> Any:
        if not isinstance(result, dict) or result.keys().isdisjoint(_RuleEffects.model_fields):
            return result
        asked = {key: result.pop(key) for key in _RuleEffects.model_fields if key in result}
        effects = self._read(hook, _RuleEffects, asked)
        self._effects += [(hook, key, value) for key, value in effects if value is not None]
        return result or None

    def _read(self, hook: str, model: type[R], result: Any) -> R:
        try:
            return model.model_validate(result)
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            problem = f"{where}: {first['msg']}" if where else "it must be a dict or None"
            message = f"{self._code.location}.{hook} gave a bad result: {problem}"
            raise Fault("harness", message) from None


class _HookFault(Fault):
    """The hook itself failed, as opposed to the fetching of its context."""


def _plain_action(parsed: ParsedAction) -> dict[str, Any]:
    return {"tool": parsed.tool, "args": parsed.args}


def _plain(observation: pb.Observation) -> Job[dict[str, Any]]:
    text, choices = observation.text, []
    for choice in observation.choices:
        yield MATCH_OR_CHOICE + len(choice.args_json)
        choices.append({"tool": choice.tool, "args": json_fields.load(choice.args_json)})
    yield len(text) + json_work(observation.data_json)
    return {"text": text, "data": json_fields.load(observation.data_json), "choices": choices}


def _is_mistake(parsed: ParsedAction, tools: ToolSet) -> bool:
    if parsed.tool not in tools.names or parsed.given is None:
        return True
    return argument_problem(json_fields.load(tools.schemas[parsed.tool]), parsed.given) is not None
