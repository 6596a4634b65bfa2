"""What 100,000 open episodes cost, and how quick the dashboard is with their store.

PYTHONPATH=benchmarks python benchmarks/sizing.py
"""

import argparse
import asyncio
import functools
import os
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvloop

import envrig
from envrig.transport.addresses import ANY_PORT
from envrig_common.config import ProxyConfig
from envrig_common.launching import launch_children
from envrig_common.process import GRPC_SETTINGS
from envrig_rigger.report.analyst import RiggerAnalyst
from envrig_server.dashboard.view import viewing
from speed import sites
from speed.work import arguments

_AT_ONCE = 250
_STEPS = 3
_GROUP = 8
_VIEWS = 5
_PAGES = ("", "episodes", "episodes?outcome=verifier", "episode?number=1")


def _cpu_seconds(site: sites.Site) -> float:
    fields = Path(f"/proc/{site.child.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _bytes_of(store: Path) -> int:
    return store.stat().st_size


async def _load(count: int, store: Path) -> None:
    rules = str(Path(sites.__file__).with_name("rules.yaml"))
    episodes: dict[int, envrig.AsyncEpisode] = {}

    async def open_one(n: int) -> None:
        harness = "rules" if n // _GROUP % 5 else None
        group = f"group {n // _GROUP}"
        episodes[n] = await client.reset(task="only", seed=n, harness=harness, group=group)

    async def end(n: int) -> None:
        await episodes[n].verify()
        await episodes[n].close()

    async def measure(name: str, call: Callable[[int], Awaitable[object]], rounds: int = 1) -> None:
        before, size = [_cpu_seconds(site) for site in both], _bytes_of(store)
        for first in [*range(0, count, _AT_ONCE)] * rounds:
            await asyncio.gather(*map(call, range(first, min(count, first + _AT_ONCE))))
        calls = count * rounds
        cpu = [(_cpu_seconds(site) - b) / calls * 1e6 for site, b in zip(both, before, strict=True)]
        stored = (_bytes_of(store) - size) / calls / 1000
        print(
            f"{name}: proxy {cpu[0]:.0f} µs, server {cpu[1]:.0f} µs of CPU; {stored:.1f} KB stored"
        )

    async with sites.server(max_episodes=count) as server:
        config = ProxyConfig(
            backends=[server.child.listen],
            harnesses=[rules],
            listen=ANY_PORT,
            admin=ANY_PORT,
            http=ANY_PORT,
            store=str(store),
        )
        async with (
            launch_children([config]) as (child,),
            envrig.connect_async(child.listen) as client,
        ):
            both = sites.Site(child, client), server
            idle = [site.resident_bytes() for site in both]
            await measure("Reset", open_one)
            await measure("Step", lambda n: episodes[n].step("act", arguments()), _STEPS)
            for name, site, base in zip(("proxy", "server"), both, idle, strict=True):
                each = (site.resident_bytes() - base) / count / 1000
                print(f"Memory of the {name}: {base / 1e6:.0f} MB, and {each:.1f} KB an episode")
            await measure("Verify and Close", end)


async def _view(store: Path) -> None:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def seconds(url: str) -> float:
        began = time.perf_counter()
        direct.open(url).read()
        return time.perf_counter() - began

    async with viewing(store, ANY_PORT, RiggerAnalyst()) as site:
        for page in _PAGES:
            fetch = functools.partial(seconds, f"{site}/{page}")
            times = [await asyncio.to_thread(fetch) for _ in range(_VIEWS)]
            print(f"/{page}: {times[0]:.2f} s at first, {statistics.median(times):.2f} s as a rule")


async def _main(count: int) -> None:
    with tempfile.TemporaryDirectory(prefix="envrig-bench-") as folder:
        await _load(count, store := Path(folder, "store.db"))
        await _view(store)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    os.environ.update(GRPC_SETTINGS)
    uvloop.run(_main(parser.parse_args().episodes))
