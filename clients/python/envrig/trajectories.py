"""Recorded episodes as plain JSON, the format of `envrig export`.

The keys follow `Trajectory` and `TrajectoryStep` in admin.proto, with these differences:

- Times are ISO 8601 in UTC, and a picture or other part is `{media_type, base64}`.
- An action is `{tool, args}`. If its arguments were not JSON, `args` is null and `raw_args` has
  their text.
- `label`, `marks`, `rigged`, `history`, `task_hint` and an observation's `hint` are present only
  where they have a value. A step's `tools` is null unless they changed.
- A fork's steps begin with those of the episode that `forked_from` names.
"""

import base64
import datetime
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from envrig.protocol import json_fields, wire
from envrig.text.actions import parse_args
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

VERSION = 2
Json = dict[str, Any]


def as_plain(head: admin.Trajectory, entries: Iterable[admin.TrajectoryStep]) -> Json:
    """One line of the export. The first entry is the Reset."""
    first, *steps = map(_step, entries)
    return _head(head) | {"reset": first, "steps": steps}


def _head(head: admin.Trajectory) -> Json:
    fault = {"kind": head.fault.kind, "message": head.fault.message}
    ending = admin.Ending.Name(head.ending).removeprefix("ENDING_").lower()
    drawn = head.HasField("curriculum_version")
    return {
        "version": VERSION,
        "episode_id": head.episode_id,
        "env": head.env,
        "task": head.task.id,
        "split": head.task.split or None,
        "held_out": head.held_out,
        "seed": head.seed,
        "harness": head.harness or None,
        "harness_digest": head.harness_digest or None,
        "group": head.group or None,
        **({"label": head.label} if head.label else {}),
        **({"marks": list(head.marks)} if head.marks else {}),
        "curriculum_version": head.curriculum_version if drawn else None,
        **({"rigged": True} if head.rigged else {}),
        "forked_from": head.forked_from or None,
        "opened_at": _time(head.opened_at),
        "ended_at": _time(head.ended_at),
        "ending": ending if head.ending else None,
        "verdict": asdict(wire.decode_verdict(head.verdict)) if head.HasField("verdict") else None,
        "fault": fault if head.HasField("fault") else None,
    }


def _step(entry: admin.TrajectoryStep) -> Json:
    calls = [
        {"leg": call.leg, "by_harness": call.by_harness, "action": _action_of(call)}
        | _result(call.result)
        for call in entry.calls
    ]
    result = _result(entry.result) if entry.HasField("result") else {"observation": None}
    sent = {"action": _action_of(entry), "note": entry.note or None}
    step = sent | result | {"fired": list(entry.fired), "calls": calls}
    history = [
        {"action": _action_of(turn), "observation": _observation(turn.observation)}
        for turn in entry.history
    ]
    rare = {"history": history, "task_hint": entry.task_hint, "marks": list(entry.marks)}
    return step | {key: value for key, value in rare.items() if value}


def _observation(observation: pb.Observation) -> Json:
    parts = [
        {"media_type": part.media_type, "base64": base64.b64encode(part.data).decode()}
        for part in observation.parts
    ]
    return {
        "text": observation.text,
        "data": json_fields.load(observation.data_json),
        "parts": parts,
        "choices": [_action(choice) for choice in observation.choices],
        **({"hint": observation.hint} if observation.hint else {}),
    }


def _result(result: rpc.StepResponse) -> Json:
    tools = [
        {key: value for key, value in asdict(tool).items() if value is not None}
        for tool in wire.decode_tools(result.tools.tools)
    ]
    return {
        "observation": _observation(result.observation),
        "reward": result.reward,
        **{key: getattr(result, key) for key in ("terminated", "truncated", "invalid", "blocked")},
        "tools": tools if result.HasField("tools") else None,
    }


def _action_of(record: admin.TrajectoryStep | admin.EnvironmentCall | pb.Turn) -> Json | None:
    return _action(record.action) if record.HasField("action") else None


def _action(action: pb.Action) -> Json:
    try:
        args = parse_args(action.args_json)
    except ValueError:
        return {"tool": action.tool, "args": None, "raw_args": action.args_json}
    return {"tool": action.tool, "args": args}


def _time(seconds: float) -> str | None:
    moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    return moment.isoformat(timespec="milliseconds") if seconds else None
