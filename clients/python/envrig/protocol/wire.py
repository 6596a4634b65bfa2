"""Converts between plain values and the protocol's messages."""

from collections.abc import Iterable

from envrig.protocol import json_fields
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig.values import (
    Action,
    Draw,
    EnvironmentInfo,
    Leg,
    ModelReply,
    Observation,
    Part,
    Replay,
    Split,
    Step,
    Tool,
    Turn,
    Verdict,
)

REPLAY_CODES: dict[Replay, rpc.Replay] = {
    "exact": rpc.REPLAY_EXACT,
    "outcome": rpc.REPLAY_OUTCOME,
    "never": rpc.REPLAY_NEVER,
}
_REPLAY_NAMES = {code: name for name, code in REPLAY_CODES.items()}


def encode_text(text: str) -> str:
    """Text that protobuf accepts: lone surrogates, as from undecodable bytes, become "?"."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def encode_action(action: Action) -> pb.Action:
    return pb.Action(tool=encode_text(action.tool), args_json=json_fields.dump(action.args))


def serialize_action(action: Action) -> bytes:
    return encode_action(action).SerializeToString()


def decode_action(action: pb.Action) -> Action:
    return Action(action.tool, json_fields.load(action.args_json))


def encode_tools(tools: Iterable[Tool]) -> list[pb.Tool]:
    return [_encode_tool(tool) for tool in tools]


def _encode_tool(tool: Tool) -> pb.Tool:
    message = pb.Tool(
        name=tool.name,
        description=encode_text(tool.description or ""),
        parameters_json=json_fields.dump(tool.parameters),
    )
    if tool.read_only is not None:
        message.read_only = tool.read_only
    return message


def decode_tools(tools: Iterable[pb.Tool]) -> list[Tool]:
    return [
        Tool(
            t.name,
            t.description,
            json_fields.load(t.parameters_json),
            t.read_only if t.HasField("read_only") else None,
        )
        for t in tools
    ]


def decode_observation(observation: pb.Observation) -> Observation:
    # Iterating over an empty field is slow enough to show in the cost of a step.
    parts, choices = observation.parts, observation.choices
    return Observation(
        observation.text,
        data=json_fields.load(observation.data_json),
        parts=[Part(part.media_type, part.data) for part in parts] if parts else [],
        choices=[decode_action(choice) for choice in choices] if choices else [],
        hint=observation.hint,
    )


def decode_history(turns: Iterable[pb.Turn]) -> list[Turn]:
    return [
        Turn(
            decode_action(turn.action) if turn.HasField("action") else None,
            decode_observation(turn.observation),
        )
        for turn in turns
    ]


def serialize_note(note: str | ModelReply, is_first: bool) -> bytes:
    """The fields of a StepRequest that hold it."""
    request = rpc.StepRequest(note=encode_text(str(note)))
    if isinstance(note, ModelReply):
        reply = request.reply
        reply.text, reply.plain_text = encode_text(note.text), note.plain_text
        reply.complaint = encode_text(note.complaint)
        reply.refused_tool = encode_text(note.refused_tool)
        if is_first:
            reply.system_prompt = encode_text(note.system_prompt)
            reply.user_prompt = encode_text(note.user_prompt)
            reply.without_pictures, reply.with_skill = note.without_pictures, note.with_skill
    return request.SerializeToString()


def decode_reply(step: admin.TrajectoryStep) -> ModelReply:
    """A note that came alone is all reasoning."""
    fields = {field.name: value for field, value in step.reply.ListFields()}
    return ModelReply(reasoning=step.note.removesuffix(step.reply.text).strip(), **fields)


def decode_step(response: rpc.StepResponse) -> Step:
    return Step(
        observation=decode_observation(response.observation),
        reward=response.reward,
        terminated=response.terminated,
        truncated=response.truncated,
        invalid=response.invalid,
        blocked=response.blocked,
    )


def score_of(verdict: pb.Verdict) -> float:
    return verdict.score if verdict.HasField("score") else float(verdict.success)


def decode_verdict(verdict: pb.Verdict) -> Verdict:
    legs = [
        Leg(leg.env, leg.task, decode_verdict(leg.verdict) if leg.HasField("verdict") else None)
        for leg in verdict.legs
    ]
    return Verdict(verdict.success, score_of(verdict), json_fields.load(verdict.details_json), legs)


def decode_info(info: rpc.EnvironmentInfo) -> EnvironmentInfo:
    return EnvironmentInfo(
        name=info.name,
        instructions=info.instructions,
        tools=decode_tools(info.tools),
        splits=[
            Split(name=s.name, held_out=s.held_out, task_count=s.task_count) for s in info.splits
        ],
        max_steps=info.max_steps or None,
        max_episodes=info.max_episodes or None,
        replay=_REPLAY_NAMES.get(info.replay, "never"),
        can_fork=info.can_fork,
        has_expert=info.has_expert,
        has_solution=info.has_solution,
        state_schema=json_fields.load(info.state_schema_json) if info.state_schema_json else None,
        answer_tool=info.answer_tool or None,
        curriculum_version=info.curriculum_version,
        fingerprint=info.fingerprint,
    )


def decode_draw(draw: rpc.Draw) -> Draw:
    return Draw(
        task=draw.task,
        seed=draw.seed,
        harness=draw.harness or None,
        harness_digest=draw.harness_digest or None,
        curriculum_version=draw.curriculum_version,
    )
