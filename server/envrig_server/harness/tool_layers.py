"""The parts of a Contract that offer other tools than those beneath it: new, renamed or paging.

Added tools lie beneath the Contract's rules, which therefore apply to them. Pages and new names lie
above, so the rules see whole results and the old names.
"""

import asyncio
import copy
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Self

from envrig import READ_MORE, Action, Fault, Tool
from envrig.harness import schema
from envrig.harness.fields import Problem
from envrig.harness.renaming import renamed
from envrig.protocol import json_fields, wire
from envrig.protocol.arguments import argument_problem, quick_check
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server import _mistakes
from envrig_server.harness.contract import RunningContract
from envrig_server.harness.layer import LegContext, RunningLayer
from envrig_server.harness.tools import ToolSet

_REMEMBERED = 1024
_MORE = "\n[Part {} of {}. Call " + READ_MORE.name + " for the next.]"
_NO_MORE = "There is no more to read."


class ToolChanges:
    """The tools that a Contract adds and renames. It is hashed by identity, for the caches."""

    def __init__(
        self,
        added: Sequence[schema.AddedTool],
        renames: Mapping[str, schema.Rename],
        location: str,
    ) -> None:
        self.added = {tool.name: tool for tool in added}
        self.renames = renames
        self.old_names = {rename.tool or old: old for old, rename in renames.items()}
        self.location = location

    def with_more(
        self, added: Sequence[schema.AddedTool], renames: Mapping[str, schema.Rename]
    ) -> "ToolChanges":
        return ToolChanges(
            [*self.added.values(), *added], {**self.renames, **renames}, self.location
        )


class _ToolLayer:
    """Answers a call of an unknown tool itself, since a layer beneath would list other tools."""

    def __init__(self, inner: RunningLayer, leg: LegContext, json_depth: int) -> None:
        self._inner = inner
        self._leg = leg
        self._json_depth = json_depth
        # The data and choices that the agent has.
        self._kept = b""

    @property
    def tools(self) -> ToolSet:
        return self._offered(self._inner.tools)

    @property
    def all_tools(self) -> ToolSet:
        return self._offered(self._inner.all_tools)

    def open(self, history: Sequence[pb.Turn]) -> Self:
        self._kept = _mistakes.kept(history[-1].observation)
        return self

    async def view(self) -> pb.Observation:
        self._kept = _mistakes.kept(seen := await self._view())
        return seen

    def settle_tools(self) -> None:
        self._inner.settle_tools()

    def fork(self, leg: LegContext) -> RunningLayer:
        forked = copy.copy(self)
        forked._inner, forked._leg = self._inner.fork(leg), leg
        return forked

    async def step(self, action: bytes, by_harness: bool) -> rpc.StepResponse:
        if (call := pb.Action.FromString(action)).tool not in self.tools.names:
            return self._answer(_mistakes.unknown_tool(call.tool, self.tools), invalid=True)
        result = await self._call(call, by_harness)
        self._kept = _mistakes.kept(result.observation)
        return result

    def _offered(self, beneath: ToolSet) -> ToolSet:
        raise NotImplementedError

    async def _view(self) -> pb.Observation:
        return await self._inner.view()

    async def _call(self, call: pb.Action, by_harness: bool) -> rpc.StepResponse:
        raise NotImplementedError

    async def _refusal_of(self, call: pb.Action) -> rpc.StepResponse | None:
        """None if the call fits its tool's schema."""
        try:
            args = json_fields.load_untrusted(call.args_json, self._json_depth)
        except ValueError as error:
            return self._bad_arguments(call, str(error))
        if quick_check(schema := self.tools.schemas[call.tool])(args):
            return None
        problem = await asyncio.to_thread(argument_problem, json_fields.load(schema), args)
        return None if problem is None else self._bad_arguments(call, problem)

    def _bad_arguments(self, call: pb.Action, problem: str) -> rpc.StepResponse:
        text = _mistakes.bad_arguments(call.tool, problem, self.tools.schemas[call.tool])
        return self._answer(text, invalid=True)

    def _answer(self, text: str, invalid: bool = False) -> rpc.StepResponse:
        result = rpc.StepResponse(invalid=invalid)
        result.observation.MergeFromString(self._kept)
        result.observation.text = wire.encode_text(text)
        return result


class _ChangedTools(_ToolLayer):
    """Carries out one kind of a Contract's `ToolChanges`."""

    def __init__(
        self, inner: RunningLayer, leg: LegContext, json_depth: int, changes: ToolChanges
    ) -> None:
        super().__init__(inner, leg, json_depth)
        self._changes = changes


class AddedTools(_ChangedTools):
    """Offers tools that the environment never hears of."""

    def _offered(self, beneath: ToolSet) -> ToolSet:
        return _with_added(beneath, self._changes)

    async def _call(self, call: pb.Action, by_harness: bool) -> rpc.StepResponse:
        if (added := self._changes.added.get(call.tool)) is None:
            return await self._inner.step(call.SerializeToString(), by_harness)
        return await self._refusal_of(call) or self._answer(added.answer)


class RenamedTools(_ChangedTools):
    """Offers tools and arguments under new names, and gives the layers beneath the old ones."""

    def _offered(self, beneath: ToolSet) -> ToolSet:
        return _with_new_names(beneath, self._changes)

    def open(self, history: Sequence[pb.Turn]) -> Self:
        for turn in history:
            self._rename(*turn.observation.choices, *[turn.action] * turn.HasField("action"))
        return super().open(history)

    async def _view(self) -> pb.Observation:
        self._rename(*(seen := await self._inner.view()).choices)
        return seen

    async def _call(self, call: pb.Action, by_harness: bool) -> rpc.StepResponse:
        if old_tool := self._changes.old_names.get(call.tool):
            # The environment would complain in the old names.
            if refusal := await self._refusal_of(call):
                return refusal
            new_names = self._changes.renames[old_tool].args
            old_names = {new: old for old, new in new_names.items()}
            given = json_fields.load(call.args_json)
            # A schema that allows further arguments lets an old name through.
            if stale := sorted(given.keys() & new_names.keys() - old_names.keys()):
                return self._bad_arguments(call, f"there is no argument {stale[0]!r}")
            sent = copy.copy(call)
            _respell(call, old_tool, old_names)
            self._leg.notes.renamed.append((sent, call))
        result = await self._inner.step(call.SerializeToString(), by_harness)
        self._rename(*result.observation.choices)
        return result

    def _rename(self, *actions: pb.Action) -> None:
        for action in actions:
            if rename := self._changes.renames.get(action.tool):
                _respell(action, rename.tool or action.tool, rename.args)


class Pages(_ToolLayer):
    """Cuts the results that its Contract says to, and gives the rest through `read_more`."""

    _inner: RunningContract

    def __init__(self, inner: RunningContract, leg: LegContext, json_depth: int) -> None:
        super().__init__(inner, leg, json_depth)
        # The last result that was cut: its text and data, its parts' size, and how many were read.
        self._text = self._data_json = ""
        self._size, self._read = 1, 0

    def _offered(self, beneath: ToolSet) -> ToolSet:
        return _with_read_more(beneath)

    @property
    def _has_more(self) -> bool:
        return self._read * self._size < len(self._text)

    async def _view(self) -> pb.Observation:
        self._text = ""
        return await self._inner.view()

    async def _call(self, call: pb.Action, by_harness: bool) -> rpc.StepResponse:
        if call.tool == READ_MORE.name and self._has_more:
            self._show_next_part((result := self._answer("")).observation)
            return result
        if call.tool not in self._inner.tools.names:
            return self._answer(_NO_MORE, invalid=True)
        result = await self._inner.step(call.SerializeToString(), by_harness)
        if size := self._inner.page_size:
            seen = result.observation
            self._text, self._data_json, self._size, self._read = seen.text, seen.data_json, size, 0
            self._show_next_part(seen)
        return result

    def _show_next_part(self, seen: pb.Observation) -> None:
        """The data waits for the last part, since it may hold all that the text does."""
        start, self._read = self._read * self._size, self._read + 1
        seen.text, seen.data_json = self._text[start : start + self._size], self._data_json
        reading_on = wire.encode_action(Action(READ_MORE.name))
        if reading_on in seen.choices:
            seen.choices.remove(reading_on)
        if self._has_more:
            seen.text += _MORE.format(self._read, math.ceil(len(self._text) / self._size))
            seen.data_json = ""
            seen.choices.extend([reading_on] if seen.choices else [])


def _respell(action: pb.Action, tool: str, names: Mapping[str, str]) -> None:
    action.tool = tool
    if names:
        args = json_fields.load(action.args_json)
        action.args_json = json_fields.dump({names.get(key, key): args[key] for key in args})


@functools.lru_cache(_REMEMBERED)
def _with_added(tools: ToolSet, changes: ToolChanges) -> ToolSet:
    added = [tool.as_tool() for tool in changes.added.values()]
    return _distinct([*wire.decode_tools(tools), *added], changes)


@functools.lru_cache(_REMEMBERED)
def _with_new_names(tools: ToolSet, changes: ToolChanges) -> ToolSet:
    renames = changes.renames
    try:
        own = wire.decode_tools(tools)
        return _distinct(
            [renamed(t, renames[t.name]) if t.name in renames else t for t in own], changes
        )
    except Problem as problem:
        raise Fault("harness", f"{changes.location}: {problem}") from None


@functools.lru_cache(_REMEMBERED)
def _with_read_more(tools: ToolSet) -> ToolSet:
    is_offered = READ_MORE.name in tools.names
    return tools if is_offered else ToolSet.of([*tools, *wire.encode_tools([READ_MORE])])


def _distinct(tools: Sequence[Tool], changes: ToolChanges) -> ToolSet:
    """A check cannot foresee what code asks for, or the tools that an episode gains."""
    names = [tool.name for tool in tools]
    for name in (*changes.added, *changes.old_names):
        if names.count(name) > 1:
            raise Fault("harness", f"{changes.location}: two tools would be named {name!r}")
    return ToolSet.of(wire.encode_tools(tools))
