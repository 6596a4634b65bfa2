"""`serve`, `proxy` and `up`."""

import contextlib
import dataclasses
import json
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from envrig.transport import addresses
from envrig.transport.credentials import Credentials
from envrig_cli import flags, live
from envrig_cli.access import Listening, Proxying
from envrig_cli.running import run_async
from envrig_cli.serve_flags import Health, Listen, ProxyFlags, RayFlags, ServerFlags, ServingFlags
from envrig_common.config import ProxyConfig, ServerConfig
from envrig_common.launching import keep_running, launch_children

if TYPE_CHECKING:
    from envrig_server.host.on_ray import Placement
    from envrig_server.service.listener import Served


def serve(
    env: Annotated[str, typer.Argument(metavar="ENV", help=flags.ENV_HELP)],
    *,
    listen: Listen = addresses.SERVER,
    health: Health = None,
    server: ServerFlags,
    common: ServingFlags,
    listening: Listening,
) -> None:
    """Run an environment server."""
    from envrig_server.host.run import run_server
    from envrig_server.service import lifetime

    report = common.begin("envrig-server")
    guard = {"credentials": listening.credentials(), "insecure": listening.insecure}
    (config,) = server.configs([env], listen=listen, health=health, **guard, **common.settings())

    async def work() -> None:
        async with run_server(config) as served:
            _announce(report, served, common.as_json)
            await lifetime.serve_until_drained(served.drain)

    run_async(work(), stopping_is_success=True)


def proxy(
    front: ProxyFlags, common: ServingFlags, listening: Listening, proxying: Proxying
) -> None:
    """Run a proxy in front of environment servers."""
    up([], ServerFlags(), RayFlags(), front, common, listening, proxying)


def up(
    envs: Annotated[list[str], typer.Argument(metavar="ENV...", help=flags.ENV_HELP)],
    server: ServerFlags,
    ray: RayFlags,
    front: ProxyFlags,
    common: ServingFlags,
    listening: Listening,
    proxying: Proxying,
) -> None:
    """Run environment servers, and a proxy in front of them."""
    report = common.begin("envrig-proxy")
    config = front.config(common, listening, proxying)
    # Without credentials, any local process could ask these servers for the expert.
    own = Credentials.random()
    servers = server.configs(envs, listen=addresses.ANY_PORT, credentials=own, **common.settings())
    if perturbations := front.perturbation or []:
        from envrig_rigger.perturbations.catalog import load_perturbations

        # A mistake in one would otherwise only make the rigger restart.
        load_perturbations(perturbations)
    stack = _run_stack(servers, ray.placement(), config, perturbations, report, common.as_json)
    run_async(stack, stopping_is_success=True)


async def _run_stack(
    servers: list[ServerConfig],
    placement: "Placement | None",
    config: ProxyConfig,
    perturbations: list[str],
    report: TextIO,
    as_json: bool,
) -> None:
    from envrig_rigger.report.analyst import RiggerAnalyst
    from envrig_server.host.on_ray import place
    from envrig_server.proxy.backends.discovery import Directory
    from envrig_server.proxy.run import run_proxy
    from envrig_server.service import lifetime

    async with contextlib.AsyncExitStack() as resources:
        enter, here = resources.enter_async_context, [] if placement else servers
        on_ray = [
            Directory(label="Ray", find=actors.addresses, credentials=actors.config.credentials)
            for actors in (await enter(place(servers, placement)) if placement else [])
        ]
        children = await enter(launch_children(here))
        own = {c.listen: server.credentials for c, server in zip(children, here, strict=True)}
        config = dataclasses.replace(config, own_backends=own)
        served = await enter(run_proxy(config, on_ray, RiggerAnalyst()))
        _announce(report, served, as_json)
        await enter(keep_running(here, children))
        if config.rigger_token:
            await enter(live.beside(served.for_rigger, config.rigger_token, perturbations))
        await lifetime.serve_until_drained(served.drain)


def _announce(report: TextIO, served: "Served", as_json: bool) -> None:
    line = f"Serving {', '.join(served.envs)} at {served.listen}"
    if served.admin != served.listen:
        line += f", with admin at {served.admin}"
    if served.http:
        line += f" and HTTP at {served.http}"
    line += ". Ctrl-C stops it."
    if served.dashboard:
        line += f"\nThe dashboard is at {served.dashboard}"
    print(json.dumps(served.announcement()) if as_json else line, file=report, flush=True)
