"""How an environment server or a proxy is to run."""

from dataclasses import dataclass, field
from typing import Literal

from envrig.protocol.limits import DEFAULT_LIMITS, Limits
from envrig.transport import addresses
from envrig.transport.credentials import NONE, Credentials

Isolation = Literal["inline", "thread", "process"]
LEASE_SECONDS = 900.0
# Within the 30 s that Kubernetes allows by default.
GRACE_SECONDS = 20.0
STORE = "envrig.db"


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """An environment server's settings. None leaves a choice to the environment's class."""

    env: str
    listen: str = addresses.SERVER
    health: str | None = None
    """An address that serves only health checks, with no TLS, for probes that cannot speak it."""
    options: dict[str, str] = field(default_factory=dict)
    isolation: Isolation | None = None
    workers: int = 1
    max_episodes: int | None = None
    timeout: float | None = None
    grace: float = GRACE_SECONDS
    lease: float = LEASE_SECONDS
    limits: Limits = DEFAULT_LIMITS
    credentials: Credentials = NONE
    insecure: bool = False
    watches_reads: bool = False
    """Each file that the environment reads is kept from `--agent` commands."""


@dataclass(frozen=True, kw_only=True)
class ProxyConfig:
    """A proxy's settings. A backend is `[NAME=]ADDR[,ADDR]...`; a harness, a file or a folder."""

    backends: list[str] = field(default_factory=list)
    harnesses: list[str] = field(default_factory=list)
    curricula: list[str] = field(default_factory=list)
    """Output folders of `envrig rig`."""
    steering: str | None = None
    """The steering file."""
    listen: str = addresses.PROXY
    admin: str = addresses.ADMIN
    http: str | None = None
    http_may_move: bool = False
    """If `http` is taken, any free port will do."""
    health: str | None = None
    """An address that serves only health checks, with no TLS, for probes that cannot speak it."""
    store: str = STORE
    lease: float = LEASE_SECONDS
    connect_timeout: float = 5.0
    recovery_timeout: float = 45.0
    freeze_timeout: float = 10.0
    grace: float = GRACE_SECONDS
    limits: Limits = DEFAULT_LIMITS
    credentials: Credentials = NONE
    """What `listen` and `http` ask for. `admin` asks for the same TLS, and `admin_token`."""
    admin_token: str | None = field(default=None, repr=False)
    rigger_token: str | None = field(default=None, repr=False)
    """Opens one more admin address, on loopback, for a rigger that was started for this proxy."""
    insecure: bool = False
    backend_credentials: Credentials = NONE
    own_backends: dict[str, Credentials] = field(default_factory=dict)
    """Servers that were started for this proxy, by address. They come before `backends`."""
