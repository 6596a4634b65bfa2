"""Listens on addresses, with health and reflection, and stops in good order."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from envrig import SetupError
from envrig.protocol.limits import Limits
from envrig.transport.addresses import split_address
from envrig.transport.credentials import NONE, Credentials
from envrig.transport.local_token import local_token
from envrig.v1 import admin_pb2, environment_pb2
from envrig_common.config import ProxyConfig, ServerConfig
from envrig_server.service import endpoints, guard
from envrig_server.service.calls import CallTasks
from envrig_server.service.episodes import Episodes

ENVIRONMENT = environment_pb2.DESCRIPTOR.services_by_name["EnvironmentService"]
INSPECTION = admin_pb2.DESCRIPTOR.services_by_name["InspectionService"]
HARNESS = admin_pb2.DESCRIPTOR.services_by_name["HarnessService"]
CURRICULUM = admin_pb2.DESCRIPTOR.services_by_name["CurriculumService"]
STEERING = admin_pb2.DESCRIPTOR.services_by_name["SteeringService"]
TRAJECTORY = admin_pb2.DESCRIPTOR.services_by_name["TrajectoryService"]

Services = Mapping[ServiceDescriptor, object]
Drain = Callable[[], Awaitable[None]]
_CLOSE_SECONDS = 8.0
# Clients try the first, and go on to the second only if they are told that it is not served.
_REFLECTION = "grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME


@dataclass(frozen=True)
class GrpcSite:
    """An address to listen on, and what its callers must show."""

    address: str
    credentials: Credentials
    open_services: tuple[str, ...] = ()
    """These need no token."""

    def with_default_token(self, *open_services: ServiceDescriptor) -> "GrpcSite":
        """On loopback, a site that was given no token asks for this user's own."""
        if self.credentials.token or not guard.is_loopback(self.address):
            return self
        names = *_REFLECTION, *(service.full_name for service in open_services)
        return GrpcSite(self.address, Credentials(local_token(), self.credentials.tls), names)

    def check(self) -> None:
        """Raises SetupError for what would fail later, after a slow start."""
        if tls := self.credentials.tls:
            guard.server_credentials(tls)
        take(self.address).close()


def main_site(config: ServerConfig | ProxyConfig) -> GrpcSite:
    require_guard(config.listen, config)
    site = GrpcSite(config.listen, config.credentials)
    site.check()
    return site


def require_guard(address: str, config: ServerConfig | ProxyConfig) -> None:
    if not config.insecure and config.credentials == NONE:
        guard.require_loopback(address, "--token-file or --tls-cert, or else --insecure")


@dataclass(frozen=True)
class Served:
    """Where a running server listens, with the ports that it got for a port of 0."""

    listen: str
    admin: str
    envs: list[str]
    drain: Drain
    """Refuses new episodes, and returns once the open ones have ended or the grace has."""
    http: str | None = None
    dashboard: str | None = None
    for_rigger: str = ""

    def announcement(self) -> dict[str, object]:
        fields = "listen", "admin", "http", "dashboard", "envs"
        return {field: getattr(self, field) for field in fields}


@contextlib.asynccontextmanager
async def listening(
    episodes: Episodes,
    sites: Sequence[tuple[GrpcSite, Services]],
    limits: Limits,
    grace: float,
    health_address: str | None = None,
) -> AsyncIterator[tuple[list[str], Drain]]:
    """Serves each site's services at its address, and gives the addresses as bound."""
    running, wanted = CallTasks(), len(sites)
    if health_address:
        # It offers no service, and so needs no guard.
        sites = [*sites, (GrpcSite(health_address, NONE), {})]
    servers = []
    health_checks = [health.aio.HealthServicer() for _ in sites]

    async def drain() -> None:
        for checks in health_checks:
            await checks.enter_graceful_shutdown()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(episodes.drain(), grace)

    expiry = asyncio.create_task(episodes.expire_forever())
    try:
        addresses = []
        for (site, services), checks in zip(sites, health_checks, strict=True):
            server = await _build(running, services, checks, limits, site)
            addresses.append(_bind(server, site))
            await server.start()
            servers.append(server)
        yield addresses[:wanted], drain
    finally:
        expiry.cancel()
        for server in servers:
            await server.stop(grace=None)
        await running.cancel_all()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(episodes.interrupt_all(), _CLOSE_SECONDS)


def take(address: str) -> socket.socket:
    """A listening socket. Raises SetupError with the cause, which gRPC's own refusal lacks."""
    host, port = split_address(address)
    try:
        family, _, _, _, where = socket.getaddrinfo(host.strip("[]"), port)[0]
        return socket.create_server(where, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0].lower()
        raise SetupError(f"cannot listen on {address}: {cause}; choose another address") from None


async def _build(
    running: CallTasks, services: Services, checks: Any, limits: Limits, site: GrpcSite
) -> grpc.aio.Server:
    token = site.credentials.token
    server = grpc.aio.server(
        handlers=[endpoints.bind(*pair, running, limits) for pair in services.items()],
        interceptors=[guard.TokenCheck(token, site.open_services)] if token else [],
        options=[
            ("grpc.max_receive_message_length", limits.message_bytes),
            ("grpc.max_send_message_length", -1),
            ("grpc.keepalive_time_ms", 60_000),
            ("grpc.keepalive_timeout_ms", 60_000),
            # Never send a client away for pinging, as gRPC does during a long call.
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.max_ping_strikes", 0),
            # By default two servers could share a port, and split its episodes between them.
            ("grpc.so_reuseport", 0),
        ],
    )
    names = [service.full_name for service in services]
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    listed = [*names, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(listed, server)
    return server


def _bind(server: grpc.aio.Server, site: GrpcSite) -> str:
    address, tls = site.address, site.credentials.tls
    take(address).close()
    try:
        if tls:
            port = server.add_secure_port(address, guard.server_credentials(tls))
        else:
            port = server.add_insecure_port(address)
    except RuntimeError:
        raise SetupError(f"cannot listen on {address}; choose another address") from None
    return f"{split_address(address)[0]}:{port}"
