"""Puts a proxy together."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import Message

from envrig import SetupError
from envrig.harness.load import load_paths
from envrig.transport.addresses import ANY_PORT
from envrig.transport.credentials import Credentials
from envrig.v1 import environment_pb2 as rpc
from envrig_common.config import ProxyConfig
from envrig_common.pages.analysis import Analyst
from envrig_common.private_paths import PrivatePaths, remember, store_files
from envrig_common.rigger_output import read_rigger_output
from envrig_common.steering.file import SteeringFile
from envrig_server.gateway.caller import ServiceCaller
from envrig_server.harness.sandbox import HookSandbox
from envrig_server.proxy.backends.backend import Backends, connect_backends
from envrig_server.proxy.backends.discovery import Directory
from envrig_server.proxy.curriculum.versions import Curricula
from envrig_server.proxy.episode.session import ProxySession
from envrig_server.proxy.harnesses import Harnesses
from envrig_server.proxy.restart import Recovery
from envrig_server.proxy.steering.service import SteeringService
from envrig_server.proxy.trajectories import Trajectories
from envrig_server.service import draws, guard, listener
from envrig_server.service.episodes import Episodes
from envrig_server.service.mcp_urls import McpUrls
from envrig_server.service.source import AboutTask, Session
from envrig_server.store.writer import StoreWriter, open_writer

# The HTTP libraries take a fifth of a proxy's start, so only one with an HTTP address loads them.
if TYPE_CHECKING:
    from envrig_server.gateway.web import WebSite


class Proxy:
    """A proxy's `SessionSource`: it draws a task if need be, and opens it under its harness."""

    def __init__(
        self,
        backends: Backends,
        harnesses: Harnesses,
        curricula: Curricula,
        steering: SteeringService,
        store: StoreWriter,
    ) -> None:
        self.draw_env = steering.draw_env
        self.environments = {name: backend.info for name, backend in backends.items()}
        self._backends = backends
        self._harnesses = harnesses
        self._curricula = curricula
        self._store = store
        self.recovery = Recovery(backends, harnesses, store)
        self.recall = self.recovery.recall

    async def list_tasks(self, request: rpc.ListTasksRequest) -> rpc.ListTasksResponse:
        return await self._backends[request.env].list_tasks(request)

    async def open(
        self, request: rpc.ResetRequest, deadline: float
    ) -> tuple[Session, rpc.ResetResponse]:
        draw = await self._curricula.draw(request) if draws.is_drawn(request) else None
        reference = draw.harness_digest if draw else await self._curricula.harness_meant(request)
        harness = await self._harnesses.for_episode(reference, request.env)
        session = ProxySession(request, draw, harness, self._backends, self._store)
        return session, await session.open(request, deadline)

    async def ask(self, request: AboutTask, deadline: float) -> Message:
        return await self._backends[request.env].ask(request, deadline)


@contextlib.asynccontextmanager
async def run_proxy(
    config: ProxyConfig, directories: Sequence[Directory] = (), analyst: Analyst | None = None
) -> AsyncIterator[listener.Served]:
    """Serves a proxy for as long as the context lasts. `directories` are further backends."""
    limits, path = config.limits, Path(config.store)
    agent_site, admin_site = listener.main_site(config), _admin_site(config)
    from_files = load_paths(config.harnesses, limits)
    rigged = [read_rigger_output(Path(folder), limits) for folder in config.curricula]
    steering_file = SteeringFile(Path(config.steering), limits) if config.steering else None
    async with contextlib.AsyncExitStack() as resources:
        # A Stage's actions, like other episodes, can be a task's solution.
        resources.enter_context(PrivatePaths([*config.harnesses, *config.curricula]))
        remember(store_files(path))
        web = (
            resources.enter_context(contextlib.closing(_web_site(config))) if config.http else None
        )
        backends = await resources.enter_async_context(connect_backends(config, directories))
        store = resources.enter_context(open_writer(path, limits.store_bytes))
        await store.keep_environments((b.info, b.tasks) for b in backends.values())
        sandbox = resources.enter_context(contextlib.closing(HookSandbox(limits)))
        harnesses = Harnesses(backends, store, sandbox, limits)
        await harnesses.start(from_files)
        curricula = Curricula(backends, harnesses, store.curricula, limits)
        await curricula.start(rigged)
        steering = SteeringService(backends, harnesses, curricula, store.notes)
        await resources.enter_async_context(steering.running(steering_file))
        proxy = Proxy(backends, harnesses, curricula, steering, store)
        # Without the SDK an agent would find no tools, and its failure would pass for a result.
        mcp_urls = McpUrls(web.url, store.mcp_key) if web and find_spec("mcp") else None
        if mcp_urls:
            for episode_id in proxy.recovery.open_ids:
                mcp_urls.issue(episode_id)
        episodes = Episodes(proxy, config.lease, limits, mcp_urls)
        for_agents: listener.Services = {listener.ENVIRONMENT: episodes}
        # This has EnvironmentService too, so that another proxy can use this one as a backend.
        for_admins: listener.Services = {
            listener.ENVIRONMENT: episodes,
            listener.INSPECTION: episodes,
            listener.HARNESS: harnesses,
            listener.CURRICULUM: curricula,
            listener.STEERING: steering,
            listener.TRAJECTORY: Trajectories(store),
        }
        sites = [(agent_site, for_agents), (admin_site, for_admins)]
        if token := config.rigger_token:
            sites.append((listener.GrpcSite(ANY_PORT, Credentials(token)), for_admins))
        listening = listener.listening(episodes, sites, limits, config.grace, config.health)
        (listen, admins, *for_rigger), drain = await resources.enter_async_context(listening)
        await store.notes.keep_address(listen)
        link = None
        if web:
            from envrig_server.dashboard.site import Dashboard
            from envrig_server.gateway.doors import Doors
            from envrig_server.proxy import metrics

            caller = ServiceCaller(episodes)
            resources.push_async_callback(caller.running.cancel_all)
            token, admin_token = config.credentials.token, config.admin_token
            dashboard = Dashboard(path, analyst, admin_token)
            link = web.url + dashboard.path
            routes = [
                *Doors(caller, mcp_urls, token, limits.message_bytes).routes(),
                metrics.route(backends, store.commits, token, admin_token),
                *dashboard.routes(),
            ]
            await resources.enter_async_context(web.serving(routes, limits.message_bytes))
        resuming = asyncio.create_task(episodes.resume_all(proxy.recovery.open_ids))
        resources.callback(resuming.cancel)
        http = web.url if web else None
        yield listener.Served(listen, admins, list(backends), drain, http, link, *for_rigger)


def _web_site(config: ProxyConfig) -> "WebSite":
    from envrig_server.gateway.web import WebSite

    assert config.http is not None
    listener.require_guard(config.http, config)
    return WebSite(config.http, config.credentials.tls, may_move=config.http_may_move)


def _admin_site(config: ProxyConfig) -> listener.GrpcSite:
    token, tls = config.admin_token, config.credentials.tls
    # TLS keeps nobody out unless it asks for a client's certificate.
    if not (config.insecure or token or (tls and tls.ca)):
        remedies = "--admin-token-file or --tls-client-ca, or else --insecure"
        guard.require_loopback(config.admin, remedies)
    site = listener.GrpcSite(config.admin, Credentials(token, tls)).with_default_token()
    if site.credentials.token and site.credentials.token == config.credentials.token:
        raise SetupError("the admin token must differ from the agents' token")
    site.check()
    return site
