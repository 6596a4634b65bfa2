"""Where the commands that play find their episodes: a running proxy, or one that they start."""

import contextlib
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import envrig
from envrig import SetupError
from envrig.protocol import served
from envrig.transport import addresses
from envrig.transport.admin import AdminConnection
from envrig.transport.credentials import NONE, Credentials
from envrig.v1 import environment_pb2 as rpc
from envrig_cli import flags
from envrig_cli.access import Calling
from envrig_cli.flags import Group
from envrig_common import private_paths
from envrig_common.config import ProxyConfig, ServerConfig
from envrig_common.launching import ChildServer, launch_stack

_CONNECT_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class TargetFlags:
    """Which environment a command wants: one to start, or one at a running proxy."""

    envs: list[str]
    proxy: str | None = None
    admin: str | None = None
    env: str | None = None
    harness: str | None = None
    data: str | None = None
    options: list[str] | None = None
    store: str | None = None
    mcp: bool = False
    """An `--agent` command will play."""
    unconfined: bool = False
    access: Calling = field(default_factory=Calling)

    @property
    def confines_an_agent(self) -> bool:
        return self.mcp and not self.unconfined

    def servers(self, credentials: Credentials = NONE) -> list[ServerConfig]:
        """The environments to start, each on a free port."""
        options = flags.environment_options(self.envs, self.data, self.options)
        return [
            ServerConfig(
                env=env,
                listen=addresses.ANY_PORT,
                options=own,
                credentials=credentials,
                watches_reads=self.confines_an_agent,
            )
            for env, own in zip(self.envs, options, strict=True)
        ]


@dataclass(frozen=True)
class Reaching(Group):
    """The flags that say where a command finds its environment."""

    data: flags.Data = None
    option: flags.Options = None
    proxy: flags.ProxyAddress = None
    admin: flags.AdminAddress = None
    env: flags.EnvName = None

    def target(self, envs: list[str] | None, access: Calling, **more: Any) -> TargetFlags:
        if self.admin and self.admin[1:]:
            raise SetupError("only `rig --live` takes several --admin")
        return TargetFlags(
            envs=envs or [],
            proxy=self.proxy,
            admin=self.admin[0] if self.admin else None,
            env=self.env,
            data=self.data,
            options=self.option,
            access=access,
            **more,
        )


@dataclass(frozen=True)
class Target:
    """The environment that a command has reached, with the connections to its proxy."""

    client: envrig.AsyncClient
    info: envrig.EnvironmentInfo
    admin: AdminConnection
    harness: str | None


@contextlib.asynccontextmanager
async def reach(wanted: TargetFlags) -> AsyncIterator[Target]:
    harness, env, meant_for = wanted.harness, wanted.env, None
    file = harness if harness and is_harness_file(harness) else None
    if file:
        from envrig.harness.load import load_paths

        (loaded,) = load_paths([file])
        harness, meant_for = loaded.digest, loaded.spec.env
    as_agent, as_admin = wanted.access.credentials()
    async with contextlib.AsyncExitStack() as resources:
        if wanted.envs and not wanted.proxy:
            # Else an agent on this machine could call Verify, or ask for the expert.
            as_agent, as_admin = Credentials.random(), Credentials.random()
            starting = _own_proxy(wanted, [file] if file else [], as_agent, as_admin)
            proxy = await resources.enter_async_context(starting)
            address, first = proxy.listen, proxy.envs[0]
            admin = await resources.enter_async_context(AdminConnection(proxy.admin, as_admin))
        else:
            address, first = wanted.proxy or addresses.PROXY, next(iter(wanted.envs), "")
            # An environment server has one address for all.
            where = wanted.admin or (addresses.ADMIN if address == addresses.PROXY else address)
            if where == address and not as_admin.token:
                as_admin = as_agent
            admin = await resources.enter_async_context(AdminConnection(where, as_admin))
            if file:
                await _upload(admin, loaded.document.text, file)
        client = envrig.connect_async(
            address, token=as_agent.token, tls=as_agent.tls, connect_timeout=_CONNECT_SECONDS
        )
        await resources.enter_async_context(client)
        infos = await client.describe()
        if wanted.confines_an_agent:
            await _require_token(address, as_agent)
            private_paths.of_this_process().add([file] if file else [])
        # The proxy may serve the harness's environment under another name.
        env = env or next((info.name for info in infos if info.name == meant_for), first)
        yield Target(client, served.choose(infos, env or None, "--env"), admin, harness)


@contextlib.asynccontextmanager
async def _own_proxy(
    wanted: TargetFlags, harnesses: list[str], agents: Credentials, admins: Credentials
) -> AsyncIterator[ChildServer]:
    """Starts the environments and a proxy on free ports."""
    with tempfile.TemporaryDirectory(prefix="envrig-") as folder:
        config = ProxyConfig(
            harnesses=harnesses,
            listen=addresses.ANY_PORT,
            admin=addresses.ANY_PORT,
            http=addresses.ANY_PORT if wanted.mcp else None,
            store=wanted.store or f"{folder}/store.db",
            credentials=agents,
            admin_token=admins.token,
        )
        async with launch_stack(wanted.servers(Credentials.random()), config) as proxy:
            yield proxy


async def _require_token(address: str, credentials: Credentials) -> None:
    """Whoever may call Reset and Verify can try answers on another episode of the same task."""
    from envrig_rigger.policies.confinement import OPT_OUT

    guess = Credentials(Credentials.random().token, credentials.tls)
    async with AdminConnection(address, guess) as stranger:
        try:
            await stranger.call(rpc.DescribeRequest(), rpc.DescribeResponse)
        except envrig.RequestError:
            return
    problem = f"{address} asks for no token, so an agent could try its answers on the verifier"
    fix = "name the ENV in place of --proxy, or give the proxy and this command a --token-file"
    raise SetupError(f"{problem}; {fix}, or {OPT_OUT}")


def is_harness_file(harness: str) -> bool:
    return harness.lower().endswith((".yaml", ".yml", ".json")) or Path(harness).is_file()


async def _upload(admin: AdminConnection, text: str, file: str) -> None:
    try:
        await admin.put_harness(text, file)
    except envrig.RequestError as error:
        if error.code != "UNIMPLEMENTED":
            raise
        raise SetupError("a harness file needs the proxy's admin address; pass --admin") from None
