"""Plays episodes while a Ray node is killed, and then again on what is left.

It makes three hosts, each a network namespace with a Ray node, so it needs Linux with user
namespaces and iproute2. Two hosts run `envrig up --ray` with three servers each, and one rigger
serves both proxies. The chaos benchmark's agents split every group between the two. The third host
is then cut off and killed, and the run goes on until Ray has replaced its servers.

It exits with 1 if an episode was lost or differs from its second play, if a group got two draws,
if a store lacks a verdict, or if the rigger stopped writing curricula.
"""

import asyncio
import contextlib
import functools
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvloop

import envrig
from chaos import audit, environment
from chaos.trainer import Trainer, count_wrong_draws
from envrig.transport.admin import AdminConnection
from envrig.transport.credentials import Credentials
from envrig_common.process import GRPC_SETTINGS
from scale_out.hosts import Host, isolate

_ENVRIG = sys.executable, "-m", "envrig_cli"
_RAY = str(Path(sys.executable).with_name("ray"))
_SERVERS_OF_A_PROXY = 3
_CALM_SECONDS = 20.0
_PATIENCE_SECONDS = 180.0


async def run(folder: Path, token: str, admin_token: str) -> bool:
    """Prints the report, and says whether all was well."""
    hosts = head, second, doomed = [Host(number) for number in (2, 3, 4)]
    fronts = head, second
    for host in hosts:
        await _start_ray(host, head, folder)
    async with contextlib.AsyncExitStack() as resources:
        proxies = [await _start_proxy(host, head, folder) for host in fronts]
        flags = [f"--admin={host.address}:7071" for host in fronts]
        await asyncio.create_subprocess_exec(*_ENVRIG, "rig", "--live", *flags, stdout=sys.stderr)
        enter, operators, trainers = resources.enter_async_context, list[AdminConnection](), []
        pins: dict[str, int] = {}

        async def versions() -> list[int]:
            return [(await each.info("stairs")).curriculum_version for each in operators]

        async def pin(group: str) -> int:
            """Both trainers play each group, and so must draw from one version."""
            return pins.setdefault(group, min(await versions()))

        for host in fronts:
            address, credentials = f"{host.address}:7071", Credentials(admin_token)
            operators.append(await enter(AdminConnection(address, credentials)))
            client = await enter(envrig.connect_async(f"{host.address}:7070", token=token))
            trainers.append(Trainer(client, operators[-1], pin))
            await trainers[-1].prepare()

        async def are_whole() -> bool:
            up = [await asyncio.to_thread(_servers_up, host, token) for host in fronts]
            return up == [_SERVERS_OF_A_PROXY] * len(fronts)

        async def agree() -> bool:
            return len(set(await versions())) == 1

        await _until(are_whole)
        async with asyncio.TaskGroup() as group:
            for trainer in trainers:
                group.create_task(trainer.train())
            await asyncio.sleep(_CALM_SECONDS)
            killed, before, began = doomed.count_servers(), min(await versions()), time.monotonic()
            doomed.kill()
            await _until(are_whole, False)
            await _until(are_whole)
            mended_after = time.monotonic() - began
            await asyncio.sleep(_CALM_SECONDS)
            for trainer in trainers:
                trainer.stop()
        await _until(agree)
        played = [one for trainer in trainers for one in trainer.played.values()]
        report = {
            "servers killed": killed,
            "seconds until Ray had replaced them": round(mended_after),
            "episodes": len(played),
            "steps": sum(one.steps for one in played),
            "longest call in seconds": round(max(max(t.call_seconds) for t in trainers), 1),
            "curriculum versions before the kill, and in all": [before, min(await versions())],
        }
        wrong = {
            "no server was killed": not killed,
            "the rigger stopped": min(await versions()) <= before,
            "episodes lost": sum(trainer.lost for trainer in trainers),
            "episodes that differ": sum([await trainer.count_changed() for trainer in trainers]),
            "wrong draws": count_wrong_draws(trainers),
        }
        for proxy in proxies:
            proxy.kill()
    for host, trainer in zip(fronts, trainers, strict=True):
        found = audit.compare_store(folder / f"{host.address}.db", trainer.played.values())
        wrong |= {name: wrong.get(name, 0) + count for name, count in found.items()}
    print(json.dumps(report | wrong, indent=2))
    return not any(wrong.values())


async def _start_ray(host: Host, head: Host, folder: Path) -> None:
    role = ["--head", "--include-dashboard=false", f"--temp-dir={folder}/ray"]
    argv = [_RAY, "start", *(role if host is head else [f"--address={head.address}:6379"])]
    argv += [f"--node-ip-address={host.address}", "--num-cpus=1", "--disable-usage-stats"]
    argv += [f"--object-store-memory={100 << 20}"]
    start = functools.partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)
    await asyncio.to_thread(start, host.command(argv))


async def _start_proxy(host: Host, head: Host, folder: Path) -> asyncio.subprocess.Process:
    argv = [*_ENVRIG, "up", f"{environment.__file__}:Stairs", "--ray", f"{head.address}:6379"]
    argv += ["--replicas", str(_SERVERS_OF_A_PROXY), "--cpus", "0.25", "--json"]
    argv += ["--store", str(folder / f"{host.address}.db"), "--listen", f"{host.address}:7070"]
    argv += ["--admin", f"{host.address}:7071", "--http", f"{host.address}:7072"]
    proxy = await asyncio.create_subprocess_exec(*host.command(argv), stdout=subprocess.PIPE)
    assert proxy.stdout is not None
    if not await proxy.stdout.readline():
        sys.exit("a proxy did not start")
    return proxy


def _servers_up(host: Host, token: str) -> int:
    signed = {"Authorization": f"Bearer {token}"}
    request = urllib.request.Request(f"http://{host.address}:7072/metrics", headers=signed)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        (count,) = re.findall(r'envrig_replicas\{.*"up"\} (\S+)', reply.read().decode())
    return int(float(count))


async def _until(test: Callable[[], Awaitable[bool]], wanted: bool = True) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while await test() != wanted:  # noqa: ASYNC110
            await asyncio.sleep(0.25)


if __name__ == "__main__":
    isolate()
    tokens = {name: secrets.token_hex() for name in ("ENVRIG_TOKEN", "ENVRIG_ADMIN_TOKEN")}
    # Whoever keeps Ray on loopback turns this off. Here it can reach only the bridge.
    os.environ.update(GRPC_SETTINGS | tokens | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"})
    with tempfile.TemporaryDirectory(prefix="envrig-", ignore_cleanup_errors=True) as scratch:
        sys.exit(not uvloop.run(run(Path(scratch), *tokens.values())))
