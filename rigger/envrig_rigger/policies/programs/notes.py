"""Puts what an agent printed of its reasoning beside the steps that the proxy recorded."""

from envrig import Action
from envrig.protocol import wire
from envrig.text.actions import parse_args
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import values_pb2 as pb
from envrig_rigger.policies.programs.transcript import Transcript


async def record_notes(proxy: AdminConnection, episode_id: str, transcript: Transcript) -> None:
    if not transcript.entries:
        return
    steps = (await proxy.trajectory(episode_id)).steps[1:]
    notes = [
        admin.StepNote(
            sequence=index + 1,
            note=wire.encode_text(str(reply)),
            reply=pb.ModelReply(text=wire.encode_text(reply.text)),
        )
        for index, reply in transcript.replies([_decode(step.action) for step in steps]).items()
    ]
    await proxy.put_notes(episode_id, notes)


def _decode(action: pb.Action) -> Action:
    try:
        return Action(action.tool, parse_args(action.args_json))
    except ValueError:
        return Action(action.tool)
