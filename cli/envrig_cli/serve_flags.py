"""The flags of `serve`, `proxy` and `up`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TextIO

from envrig import SetupError
from envrig.transport import addresses
from envrig.transport.credentials import Credentials
from envrig_cli import flags
from envrig_cli.access import Listening, Proxying, keep_output_private
from envrig_cli.flags import Group, flag
from envrig_common.config import (
    GRACE_SECONDS,
    LEASE_SECONDS,
    STORE,
    Isolation,
    ProxyConfig,
    ServerConfig,
)

if TYPE_CHECKING:
    from envrig_server.host.on_ray import Placement

Listen = Annotated[str, flag("listen", "The address to listen on; port 0 picks one.", "ADDR")]
Health = Annotated[
    str | None, flag("health", "Also answer health checks here, without TLS.", "ADDR")
]


@dataclass(frozen=True)
class ServingFlags(Group):
    """The flags that `serve`, `proxy` and `up` all take."""

    lease: Annotated[
        float, flag("lease", "How long an episode lives with no call.", "SECONDS", min=0.1)
    ] = LEASE_SECONDS
    grace: Annotated[
        float, flag("grace", "How long open episodes may go on after SIGTERM.", "SECONDS", min=0)
    ] = GRACE_SECONDS
    limit: flags.LimitFlags = None
    log_format: Annotated[Literal["text", "json"], flag("log-format", "How to log.")] = "text"
    log_level: Annotated[
        Literal["info", "warning", "error"],
        flag("log-level", "With info, a line for each episode."),
    ] = "warning"
    otlp_endpoint: Annotated[
        str | None,
        flag("otlp-endpoint", "Send traces to this collector, by OTLP over HTTP.", "URL"),
    ] = None
    as_json: Annotated[bool, flag("json", "Once ready, print the addresses as JSON.")] = False

    def settings(self) -> dict[str, Any]:
        return {"lease": self.lease, "grace": self.grace, "limits": flags.limits(self.limit)}

    def begin(self, service: str) -> TextIO:
        """Sets up logs and traces, for its children too, and claims standard output."""
        from envrig_server.service import lifetime, logs, spans

        os.environ.update(ENVRIG_LOG_FORMAT=self.log_format, ENVRIG_LOG_LEVEL=self.log_level)
        if self.otlp_endpoint:
            os.environ["ENVRIG_OTLP_ENDPOINT"] = self.otlp_endpoint
        keep_output_private()
        logs.configure()
        spans.configure(service)
        return lifetime.claim_stdout()


@dataclass(frozen=True)
class RayFlags(Group):
    """The flags that place environment servers on a Ray cluster."""

    ray: Annotated[
        str | None,
        flag("ray", "Place the servers on this Ray cluster; `auto` finds it.", "ADDRESS"),
    ] = None
    replicas: Annotated[
        int, flag("replicas", "With --ray, the servers of each ENV.", "N", min=1, max=10_000)
    ] = 1
    cpus: Annotated[float, flag("cpus", "With --ray, the CPUs that each asks for.", "N", min=0)] = 1
    memory_mib: Annotated[
        int | None, flag("memory-mib", "With --ray, the memory that each asks for.", "N", min=1)
    ] = None

    def placement(self) -> "Placement | None":
        from envrig_server.host.on_ray import Placement

        if self.ray:
            return Placement(self.ray, self.replicas, self.cpus, self.memory_mib)
        if self != RayFlags():
            raise SetupError("--replicas, --cpus and --memory-mib need --ray; here, use --workers")
        return None


@dataclass(frozen=True)
class ServerFlags(Group):
    """The flags that configure an environment server."""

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
    """The flags that configure a proxy."""

    backend: Annotated[
        list[str] | None,
        flag(
            "backend",
            "A server or a proxy; commas or dns:///HOST:PORT give replicas.",
            "[NAME=]ADDR",
        ),
    ] = None
    harness: Annotated[
        list[str] | None, flag("harness", "A harness to offer, or a folder of them.", "FILE_OR_DIR")
    ] = None
    curriculum: Annotated[
        list[str] | None, flag("curriculum", "Draw from this output of `envrig rig`.", "DIR")
    ] = None
    steer: flags.Steer = None
    rig: Annotated[bool, flag("rig", "Also run `envrig rig --live` on this proxy.")] = False
    perturbation: flags.Perturbations = None
    listen: Listen = addresses.PROXY
    admin: Annotated[str, flag("admin", "The address of the privileged services.", "ADDR")] = (
        addresses.ADMIN
    )
    http: Annotated[
        str | None,
        flag(
            "http", f"The address for HTTP, or `off`. [default: {addresses.HTTP}, if free]", "ADDR"
        ),
    ] = None
    health: Health = None
    store: flags.Store = STORE
    connect_timeout: Annotated[
        float,
        flag("connect-timeout", "How long to wait for a backend at the start.", "SECONDS", min=0.1),
    ] = ProxyConfig.connect_timeout
    recovery_timeout: Annotated[
        float,
        flag("recovery-timeout", "How long an episode waits for a lost backend.", "SECONDS", min=0),
    ] = ProxyConfig.recovery_timeout
    freeze_timeout: Annotated[
        float,
        flag("freeze-timeout", "How long a backend may answer nothing at all.", "SECONDS", min=0.1),
    ] = ProxyConfig.freeze_timeout

    def config(self, common: ServingFlags, listening: Listening, proxying: Proxying) -> ProxyConfig:
        if self.perturbation and not self.rig:
            raise SetupError("--perturbation is for the rigger; add --rig")
        return ProxyConfig(
            backends=self.backend or [],
            harnesses=self.harness or [],
            curricula=self.curriculum or [],
            steering=self.steer,
            rigger_token=Credentials.random().token if self.rig else None,
            listen=self.listen,
            admin=self.admin,
            http=None if self.http == "off" else self.http or addresses.HTTP,
            http_may_move=self.http is None,
            health=self.health,
            store=self.store,
            connect_timeout=self.connect_timeout,
            recovery_timeout=self.recovery_timeout,
            freeze_timeout=self.freeze_timeout,
            credentials=listening.credentials(),
            insecure=listening.insecure,
            admin_token=proxying.admin_token(),
            backend_credentials=proxying.backend_credentials(),
            **common.settings(),
        )
