"""Drives one Environment object, and turns what it returns into the protocol's messages."""

import functools
import math
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

from envrig import Action, Observation, Outcome, Task, Verdict
from envrig.protocol import json_fields, wire
from envrig.protocol.arguments import argument_problem
from envrig.protocol.replay import StepReply
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server import Environment, _mistakes
from envrig_server._tools import declared_tools
from envrig_server.host.factory import EnvironmentFactory, Invoke
from envrig_server.host.loading import defines


class Instance:
    """One episode's Environment object.

    The arguments and results of its methods can be pickled, so that it can live in a worker
    process.
    """

    def __init__(self, factory: EnvironmentFactory, invoke: Invoke, json_depth: int) -> None:
        self._factory = factory
        self._invoke = invoke
        self._json_depth = json_depth
        self._declared = declared_tools(factory.cls)
        self._tools_vary = defines(factory.cls, "tools")
        self._built: Environment | None = None
        self._tools: list[pb.Tool] = []
        self._schemas: dict[str, str] = {}
        self._observation = pb.Observation()

    @property
    def _env(self) -> Environment:
        assert self._built is not None
        return self._built

    async def reset(self, task: Task, seed: int) -> rpc.ResetResponse:
        self._built = env = await self._invoke(self._factory.build)
        first = await self._invoke(env.reset, task, seed)
        self._observation = _fill(pb.Observation(), first, "reset")
        await self._read_tools()
        return rpc.ResetResponse(
            observation=self._observation,
            tools=self._tools,
            task=pb.Task(id=task.id, split=task.split),
            statement=wire.encode_text(env.statement or ""),
            max_steps=env.max_steps,
        )

    async def step(self, serialized: bytes) -> StepReply:
        action = pb.Action.FromString(serialized)
        name = action.tool
        if name not in self._schemas:
            return await self._refuse(action, _mistakes.unknown_tool(name, self._tools))
        try:
            method, args = self._parse(name, action.args_json)
        except ValueError as error:
            problem = _mistakes.bad_arguments(name, error, self._schemas[name])
            return await self._refuse(action, problem)
        result = await self._invoke(method, **args)
        response = rpc.StepResponse()
        if isinstance(result, Outcome):
            response.reward = _finite(result.reward, "reward")
            response.terminated, response.invalid = bool(result.terminated), bool(result.invalid)
            response.truncated = bool(result.truncated) and not response.terminated
            result = result.observation
        self._observation = _fill(response.observation, result, name)
        if action.ends_stage:
            await self._invoke(self._env.after_stage)
        if self._tools_vary and await self._read_tools():
            response.tools.CopyFrom(pb.ToolList(tools=self._tools))
        return StepReply.of(response)

    async def verify(self) -> pb.Verdict:
        verdict = await self._invoke(self._env.verify)
        if not isinstance(verdict, Verdict):
            raise TypeError(f"verify() must return envrig.Verdict, not {type(verdict).__name__}")
        score = _finite(verdict.score, "score")
        details = _dump(verdict.details, "the verdict's details")
        return pb.Verdict(success=verdict.success, score=score, details_json=details)

    async def expert(self) -> pb.Action | None:
        action = await self._invoke(self._env.expert)
        if action is not None and not isinstance(action, Action):
            raise TypeError(f"expert() must return envrig.Action, not {type(action).__name__}")
        return None if action is None else wire.encode_action(action)

    async def solution(self) -> admin.GetSolutionResponse:
        if (actions := await self._invoke(self._env.solution)) is None:
            return admin.GetSolutionResponse()
        if not (isinstance(actions, Sequence) and all(isinstance(a, Action) for a in actions)):
            raise TypeError("solution() must return a list of envrig.Action, or None")
        return admin.GetSolutionResponse(found=True, actions=map(wire.encode_action, actions))

    async def apply_reference(self) -> bool:
        return await self._invoke(self._env.apply_reference) is not False

    async def state(self) -> str:
        return _dump(await self._invoke(self._env.contract_state), "the contract state")

    async def view(self) -> pb.Observation:
        return _fill(pb.Observation(), await self._invoke(self._env.observe), "observe")

    async def snapshot(self) -> bytes:
        return pickle.dumps((await self._invoke(self._env.snapshot), self._observation))

    async def restore(self, snapshot: bytes) -> None:
        state, self._observation = pickle.loads(snapshot)
        await self._invoke(self._env.restore, state)
        await self._read_tools()

    async def close(self) -> None:
        env, self._built = self._built, None
        if env is not None and defines(type(env), "close"):
            await self._invoke(env.close)

    def _parse(self, name: str, args_json: str) -> tuple[Any, dict[str, Any]]:
        """The method to call, and its arguments. Raises ValueError for the agent's mistake."""
        args = json_fields.load_untrusted(args_json, self._json_depth)
        if declared := self._declared.get(name):
            return getattr(self._built, declared.attribute), declared.parse(args_json)
        if problem := argument_problem(json_fields.load(self._schemas[name]), args):
            raise ValueError(problem)
        return functools.partial(self._env.call, Action(name, args)), {}

    async def _read_tools(self) -> bool:
        """Says whether they changed."""
        before = self._tools
        if self._tools_vary:
            self._tools = wire.encode_tools(await self._invoke(self._env.tools))
        else:
            self._tools = _fixed_tools(type(self._env))
        self._schemas = {tool.name: tool.parameters_json for tool in reversed(self._tools)}
        return self._tools != before

    async def _refuse(self, action: pb.Action, text: str) -> StepReply:
        if action.ends_stage:
            await self._invoke(self._env.after_stage)
        observation = _mistakes.unchanged(self._observation, text)
        return StepReply.of(rpc.StepResponse(observation=observation, invalid=True))


@functools.cache
def _fixed_tools(cls: type) -> list[pb.Tool]:
    return wire.encode_tools(declared.tool for declared in declared_tools(cls).values())


def _fill(message: pb.Observation, value: object, method: str) -> pb.Observation:
    """Writes what a method gave into the message, in place, which spares a copy."""
    if isinstance(value, str):
        message.text = wire.encode_text(value)
        return message
    if not isinstance(value, Observation):
        kind = type(value).__name__
        raise TypeError(f"{method}() must give text or envrig.Observation, not {kind}")
    message.text = wire.encode_text(value.text)
    message.data_json = _dump(value.data or {}, "the observation's data")
    for part in value.parts or ():
        message.parts.add(media_type=part.media_type, data=part.data)
    add_choice = message.choices.add
    for choice in value.choices or ():
        if not isinstance(choice, Action):
            raise TypeError(f"{method}() must give `choices` as a list of envrig.Action")
        add_choice(tool=wire.encode_text(choice.tool), args_json=json_fields.dump(choice.args))
    return message


def _dump(value: Mapping[str, Any], what: str) -> str:
    try:
        return json_fields.dump(value, nan_as_null=True)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{what} must be JSON data: {error}") from None


def _finite(number: float, name: str) -> float:
    if not math.isfinite(number):
        raise ValueError(f"the {name} is {number}, which a trainer cannot learn from")
    return float(number)
