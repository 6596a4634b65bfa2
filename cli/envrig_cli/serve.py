"""`serve`, `proxy` and `up`."""

import contextlib
import dataclasses
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from envrig import _address
from envrig._config import GRACE_SECONDS, LEASE_SECONDS, STORE, Isolation, ProxyConfig, ServerConfig
from envrig._credentials import Credentials
from envrig._launch import keep_running, launch
from envrig_cli import flags, live
from envrig_cli.access import Listening, Proxying
from envrig_cli.flags import Group, flag
from envrig_cli.running import run_async

if TYPE_CHECKING:
    from envrig_server.service.listener import Served

Listen = Annotated[str, flag("listen", "The address to listen on; port 0 picks one.", "ADDR")]


@dataclass(frozen=True)
class Common(Group):
    lease: Annotated[
        float, flag("lease", "How long an episode lives with no call.", "SECONDS", min=0.1)
    ] = LEASE_SECONDS
    grace: Annotated[
        float, flag("grace", "How long open episodes may go on after SIGTERM.", "SECONDS", min=0)
    ] = GRACE_SECONDS
    limit: flags.LimitFlags = None
    as_json: Annotated[bool, flag("json", "Once ready, print the addresses as JSON.")] = False

    def settings(self) -> dict[str, Any]:
        return {"lease": self.lease, "grace": self.grace, "limits": flags.limits(self.limit)}


@dataclass(frozen=True)
class ServerFlags(Group):
    data: flags.Data = None
    option: flags.Options = None
    isolation: Annotated[Isolation | None, flag("isolation", "Where episodes run.")] = None
    workers: Annotated[
        int, flag("workers", "Spread the episodes over this many processes.", "N", min=1, max=1024)
    ] = 1
    max_episodes: Annotated[
        int | None, flag("max-episodes", "The cap on open episodes.", "N", min=1)
    ] = None
    timeout: Annotated[
        float | None,
        flag("timeout", "How long one call of the environment may take.", "SECONDS", min=0.001),
    ] = None

    def configs(self, envs: list[str], **settings: Any) -> list[ServerConfig]:
        options = flags.environment_options(envs, self.data, self.option)
        return [
            ServerConfig(
                env=env,
                options=own,
                isolation=self.isolation,
                workers=self.workers,
                max_episodes=self.max_episodes,
                timeout=self.timeout,
                **settings,
            )
            for env, own in zip(envs, options, strict=True)
        ]


@dataclass(frozen=True)
class ProxyFlags(Group):
    backend: Annotated[
        list[str] | None,
        flag("backend", "A server or a proxy; commas join replicas.", "[NAME=]ADDR"),
    ] = None
    harness: Annotated[
        list[str] | None, flag("harness", "A harness to offer, or a folder of them.", "FILE_OR_DIR")
    ] = None
    curriculum: Annotated[
        list[str] | None, flag("curriculum", "Draw from this output of `envrig rig`.", "DIR")
    ] = None
    rig: Annotated[bool, flag("rig", "Also run `envrig rig --live` on this proxy.")] = False
    listen: Listen = _address.PROXY
    admin: Annotated[str, flag("admin", "The address of the privileged services.", "ADDR")] = (
        _address.ADMIN
    )
    http: Annotated[
        str | None,
        flag(
            "http", f"The address for HTTP, or `off`. [default: {_address.HTTP}, if free]", "ADDR"
        ),
    ] = None
    store: flags.Store = STORE
    connect_timeout: Annotated[
        float,
        flag("connect-timeout", "How long to wait for a backend at the start.", "SECONDS", min=0.1),
    ] = ProxyConfig.connect_timeout
    recovery_timeout: Annotated[
        float,
        flag("recovery-timeout", "How long an episode waits for a lost backend.", "SECONDS", min=0),
    ] = ProxyConfig.recovery_timeout

    def config(self, common: Common, listening: Listening, proxying: Proxying) -> ProxyConfig:
        return ProxyConfig(
            backends=self.backend or [],
            harnesses=self.harness or [],
            curricula=self.curriculum or [],
            rigger_token=Credentials.random().token if self.rig else None,
            listen=self.listen,
            admin=self.admin,
            http=None if self.http == "off" else self.http or _address.HTTP,
            http_may_move=self.http is None,
            store=self.store,
            connect_timeout=self.connect_timeout,
            recovery_timeout=self.recovery_timeout,
            credentials=listening.credentials(),
            insecure=listening.insecure,
            admin_token=proxying.admin_token(),
            backend_credentials=proxying.backend_credentials(),
            **common.settings(),
        )


def serve(
    env: Annotated[str, typer.Argument(metavar="ENV", help=flags.ENV_HELP)],
    *,
    listen: Listen = _address.SERVER,
    server: ServerFlags,
    common: Common,
    listening: Listening,
) -> None:
    """Run an environment server."""
    from envrig_server.host.run import run_server
    from envrig_server.service import lifetime

    report = _begin()
    guard = {"credentials": listening.credentials(), "insecure": listening.insecure}
    (config,) = server.configs([env], listen=listen, **guard, **common.settings())

    async def work() -> None:
        async with run_server(config) as served:
            _announce(report, served, common.as_json)
            await lifetime.serve_until_drained(served.drain)

    run_async(work(), stopping_is_success=True)


def proxy(front: ProxyFlags, common: Common, listening: Listening, proxying: Proxying) -> None:
    """Run a proxy in front of environment servers."""
    up([], ServerFlags(), front, common, listening, proxying)


def up(
    envs: Annotated[list[str], typer.Argument(metavar="ENV...", help=flags.ENV_HELP)],
    server: ServerFlags,
    front: ProxyFlags,
    common: Common,
    listening: Listening,
    proxying: Proxying,
) -> None:
    """Run environment servers, and a proxy in front of them."""
    report = _begin()
    config = front.config(common, listening, proxying)
    # Else any local process could ask these servers for the expert.
    own = Credentials.random()
    servers = server.configs(envs, listen=_address.ANY_PORT, credentials=own, **common.settings())
    run_async(_run_stack(servers, config, report, common.as_json), stopping_is_success=True)


async def _run_stack(
    servers: list[ServerConfig], config: ProxyConfig, report: TextIO, as_json: bool
) -> None:
    from envrig_server.proxy.run import run_proxy
    from envrig_server.service import lifetime

    async with launch(servers) as children:
        own = {c.listen: server.credentials for c, server in zip(children, servers, strict=True)}
        async with run_proxy(dataclasses.replace(config, own_backends=own)) as served:
            _announce(report, served, as_json)
            token = config.rigger_token
            rigger = live.beside(served.for_rigger, token) if token else contextlib.nullcontext()
            async with keep_running(servers, children), rigger:
                await lifetime.serve_until_drained(served.drain)


def _begin() -> TextIO:
    from envrig_server.service import lifetime

    lifetime.configure_logging()
    return lifetime.claim_stdout()


def _announce(report: TextIO, served: "Served", as_json: bool) -> None:
    line = f"Serving {', '.join(served.envs)} at {served.listen}"
    if served.admin != served.listen:
        line += f", with admin at {served.admin}"
    if served.http:
        line += f" and HTTP at {served.http}"
    line = json.dumps(served.announcement()) if as_json else f"{line}. Ctrl-C stops it."
    print(line, file=report, flush=True)
