"""Calls the privileged services, in the protocol's own messages."""

import copy
from collections.abc import AsyncIterator, Iterable
from typing import Self, TypeVar

import grpc
from google.protobuf.message import Message

from envrig.errors import Fault, RequestError
from envrig.protocol import statuses
from envrig.transport.channel import no_answer
from envrig.transport.credentials import NONE, Credentials
from envrig.transport.streams import HEALTH_CHECK, AioTransport, Transport
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

M = TypeVar("M", bound=Message)

# The route of each unary method, by the name of the message that it answers with.
_ROUTES = {
    method.output_type.name: f"/{service.full_name}/{method.name}"
    for file in (rpc.DESCRIPTOR, admin.DESCRIPTOR)
    for service in file.services_by_name.values()
    for method in service.methods
}
_HEALTH_SECONDS = 5.0


class AdminConnection:
    """A connection to a proxy's admin address, or to an environment server.

    Unlike `Connection`, it neither waits for the server nor repeats a call.
    """

    def __init__(
        self, address: str, credentials: Credentials = NONE, transport: Transport | None = None
    ) -> None:
        self.address = address
        self._transport = transport or AioTransport(address, credentials)

    async def inspects(self) -> bool:
        """Whether InspectionService is served here: it is not at a proxy's agent address."""
        try:
            await self.state("")
        except RequestError as error:
            return error.code != "UNIMPLEMENTED"
        return True

    async def is_serving(self) -> bool:
        """By gRPC's health check. A server that offers none is serving if it answers at all."""
        # Imported here, since a trainer's client needs no package but gRPC and protobuf.
        from grpc_health.v1.health_pb2 import HealthCheckResponse

        try:
            reply = await self._transport.unary(HEALTH_CHECK, b"", _HEALTH_SECONDS)
        except grpc.RpcError as error:
            return bool(error.code() == grpc.StatusCode.UNIMPLEMENTED)
        return bool(HealthCheckResponse.FromString(reply).status == HealthCheckResponse.SERVING)

    async def info(self, env: str) -> rpc.EnvironmentInfo:
        for info in (await self.call(rpc.DescribeRequest(), rpc.DescribeResponse)).environments:
            if info.name == env:
                return info
        raise RequestError("NOT_FOUND", f"{self.address} does not serve {env}")

    async def expert(self, episode_id: str) -> pb.Action | None:
        request = admin.GetExpertActionRequest(episode_id=episode_id)
        response = await self.call(request, admin.GetExpertActionResponse)
        return response.action if response.HasField("action") else None

    async def state(self, episode_id: str) -> str:
        request = admin.GetStateRequest(episode_id=episode_id)
        return (await self.call(request, admin.GetStateResponse)).state_json

    async def view(self, episode_id: str) -> pb.Observation:
        request = admin.GetViewRequest(episode_id=episode_id)
        return (await self.call(request, admin.GetViewResponse)).observation

    async def verify_reference(self, env: str, task: str, seed: int) -> pb.Verdict:
        request = admin.VerifyReferenceRequest(env=env, task=task, seed=seed)
        return (await self.call(request, admin.VerifyReferenceResponse)).verdict

    async def solution(self, env: str, task: str, seed: int) -> admin.GetSolutionResponse:
        request = admin.GetSolutionRequest(env=env, task=task, seed=seed)
        return await self.call(request, admin.GetSolutionResponse)

    async def put_harness(
        self, text: str, source: str = "", *, unlisted: bool = False
    ) -> admin.Harness:
        request = admin.PutHarnessRequest(text=text, source=source, unlisted=unlisted)
        return (await self.call(request, admin.PutHarnessResponse)).harness

    async def harness(self, reference: str) -> admin.Harness:
        request = admin.GetHarnessRequest(harness=reference)
        return (await self.call(request, admin.GetHarnessResponse)).harness

    async def delete_harness(self, name: str) -> None:
        await self.call(admin.DeleteHarnessRequest(name=name), admin.DeleteHarnessResponse)

    async def curriculum(self, env: str = "") -> admin.Curriculum:
        request = admin.GetCurriculumRequest(env=env)
        return (await self.call(request, admin.GetCurriculumResponse)).curriculum

    async def put_curriculum(self, curriculum: admin.Curriculum) -> int:
        request = admin.PutCurriculumRequest(curriculum=curriculum)
        return (await self.call(request, admin.PutCurriculumResponse)).version

    async def steering(self) -> admin.GetSteeringResponse:
        return await self.call(admin.GetSteeringRequest(), admin.GetSteeringResponse)

    async def put_steering(
        self, steering: admin.Steering, *, check_only: bool = False
    ) -> list[admin.SteeringProblem]:
        request = admin.PutSteeringRequest(steering=steering, check_only=check_only)
        return list((await self.call(request, admin.PutSteeringResponse)).problems)

    async def trajectories(
        self, wanted: admin.ListTrajectoriesRequest
    ) -> AsyncIterator[admin.Trajectory]:
        """Each matching episode, without its steps."""
        request = copy.copy(wanted)
        while True:
            page = await self.call(request, admin.ListTrajectoriesResponse)
            for head in page.trajectories:
                yield head
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def follow(self, env: str, cursor: str, backlog: int) -> admin.FollowTrajectoriesResponse:
        request = admin.FollowTrajectoriesRequest(env=env, cursor=cursor, backlog=backlog)
        return await self.call(request, admin.FollowTrajectoriesResponse)

    async def trajectory(self, episode_id: str) -> admin.Trajectory:
        request = admin.GetTrajectoryRequest(episode_id=episode_id)
        return (await self.call(request, admin.GetTrajectoryResponse)).trajectory

    async def put_notes(self, episode_id: str, notes: Iterable[admin.StepNote]) -> None:
        request = admin.PutNotesRequest(episode_id=episode_id, notes=notes)
        await self.call(request, admin.PutNotesResponse)

    async def call(self, request: Message, response: type[M]) -> M:
        """Calls the method that answers with this type. Raises Fault or RequestError."""
        route = _ROUTES[response.DESCRIPTOR.name]
        try:
            reply = await self._transport.unary(route, request.SerializeToString())
        except grpc.RpcError as rpc_error:
            status = statuses.status_of(rpc_error)
            error = statuses.decode_error(status)
            if isinstance(error, Fault) and error.kind == "transport" and not status.details:
                error = Fault("transport", no_answer(self.address, status.message), True)
            elif isinstance(error, RequestError) and error.code == "UNAUTHENTICATED":
                error = RequestError(error.code, f"{self.address} refuses: {error}")
            raise error from None
        return response.FromString(reply)

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()
