"""How an HTTP endpoint calls the service, and how it shows an observation."""

import base64
from dataclasses import asdict
from typing import Any

from google.protobuf import message_factory

from envrig.protocol import statuses, wire
from envrig.v1 import values_pb2 as pb
from envrig_server.service.calls import CallTasks, answer
from envrig_server.service.endpoints import handler_name
from envrig_server.service.episodes import Episodes
from envrig_server.service.listener import ENVIRONMENT

METHODS = {method.name: method for method in ENVIRONMENT.methods if not method.client_streaming}
_BY_REQUEST = {method.input_type.name: method for method in METHODS.values()}


class ServiceCaller:
    """Lets an endpoint call EnvironmentService within this process, under gRPC's rules."""

    def __init__(self, episodes: Episodes) -> None:
        self.episodes = episodes
        self.running = CallTasks()

    async def call(self, request: Any, wait: float | None = None, traceparent: str = "") -> Any:
        """The response to any unary request. As over gRPC, the call outlives its caller."""
        method = _BY_REQUEST[request.DESCRIPTOR.name]
        handler = getattr(self.episodes, handler_name(method.name))
        result = await self.running.shielded(answer(handler, request, wait, traceparent))
        if isinstance(result, pb.Status):
            raise statuses.decode_error(result)
        return message_factory.GetMessageClass(method.output_type).FromString(result)


def as_json(observation: pb.Observation) -> dict[str, Any]:
    """Without the keys that are empty, since a model may be shown all of it."""
    seen = wire.decode_observation(observation)
    parts = [
        {"media_type": part.media_type, "base64": base64.b64encode(part.data).decode()}
        for part in seen.parts
    ]
    rest = {"data": seen.data, "choices": list(map(asdict, seen.choices)), "parts": parts}
    return {"text": seen.text} | {key: value for key, value in rest.items() if value}
