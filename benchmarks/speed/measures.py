"""Each measure gives rows of the table. What it compares takes turns, to share the noise."""

import asyncio
import concurrent.futures
import functools
import itertools
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

import envrig
from speed import floor, rival, sites
from speed.work import WARM_UP_SECONDS, Timing, arguments

EPISODES = 256
ROUNDS = 7
SECONDS = 2.0
_BARE_HOPS = "two bare grpc.aio hops"


class Row(NamedTuple):
    """One line of the benchmark's table."""

    measure: str
    figure: str
    ratio: float | None = None
    target: str = ""


async def in_turns(
    runs: Mapping[str, Callable[[], Awaitable[float]]], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    figures: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            figures[name].append(await run())
    return figures


def ratio(figures: Sequence[float], baseline: Sequence[float]) -> float:
    """The median, over the rounds, of each round's own ratio."""
    return statistics.median(a / b for a, b in zip(figures, baseline, strict=True))


async def beside_openenv(python: str) -> list[Row]:
    async with (
        rival.openenv(python, "sync", "compress") as plain_def,
        rival.openenv(python, "async", "compress") as async_def,
        rival.openenv(python, "async", "plain") as uncompressed,
        floor.two_hops() as bare,
        sites.server() as server,
        sites.proxy(server) as proxy,
    ):
        timers = {
            "OpenEnv, sync environment": plain_def.time,
            "OpenEnv, async environment": async_def.time,
            "OpenEnv, async, compression off": uncompressed.time,
            "envrig, straight to the server": server.time,
            "envrig, through the proxy": proxy.time,
        }
        rates = await in_turns({n: functools.partial(_rate, t) for n, t in timers.items()})
        timers[_BARE_HOPS] = bare.time
        waits = await in_turns({n: functools.partial(_wait, t) for n, t in timers.items()})
    sync, async_, _, direct, proxied = rates
    best_rate = max(rates[sync], rates[async_], key=statistics.median)
    rows = [
        Row(
            f"Steps a second, {EPISODES} episodes: {name}",
            f"{statistics.median(figures):,.0f}",
            ratio(figures, best_rate),
            {direct: "at least 3", proxied: "at least 1.6"}.get(name, ""),
        )
        for name, figures in rates.items()
    ]
    return rows + [
        Row(
            f"Median step, one episode: {name}",
            f"{statistics.median(figures) * 1e6:,.0f} µs",
            ratio(figures, waits[_BARE_HOPS]),
            "at most 1.6" * (name == proxied),
        )
        for name, figures in waits.items()
    ]


async def many_open_episodes() -> list[Row]:
    count, period, steps = 20_000, 5.0, 6
    async with sites.server() as server, sites.proxy(server) as proxy:
        await proxy.time(EPISODES, 0.5)
        before = proxy.resident_bytes()
        episodes = [episode for _ in range(count // 250) for episode in await proxy.open(250)]
        start, waits = time.monotonic(), []

        async def play(number: int, episode: envrig.AsyncEpisode) -> None:
            for step in range(steps):
                due = start + period * (step + number / count) + 1
                await asyncio.sleep(due - time.monotonic())
                await episode.step("act", arguments())
                waits.append(time.monotonic() - due)

        outcomes = await asyncio.gather(*map(play, range(count), episodes), return_exceptions=True)
        each = (proxy.resident_bytes() - before) / count
    name = f"{count:,} episodes, a step every {period:g} s"
    cuts = statistics.quantiles(waits, n=100)
    return [
        Row(f"{name}: errors", str(count - outcomes.count(None)), target="none"),
        Row(f"{name}: the proxy's memory", f"{each / 1000:.1f} KB each", target="at most 8 KB"),
        Row(
            f"{name}: median step, 99th percentile",
            f"{cuts[49] * 1e3:.0f} ms, {cuts[98] * 1e3:.0f} ms",
        ),
    ]


async def ten_times_as_much() -> list[Row]:
    """The baseline's episodes are 100 steps long on average, in a store that holds only them."""
    burst = 200 // ROUNDS
    async with (
        sites.server() as server,
        sites.proxy(server) as small,
        sites.proxy(server) as crowded,
        sites.proxy(server) as large,
    ):
        long = await large.open(EPISODES)
        await _cost(long, 900)
        groups = {
            "baseline": (await small.open(EPISODES), burst),
            "episodes": (await crowded.open(10 * EPISODES), max(burst // 10, 3)),
            "episode length": (long, burst),
            "store size": (await large.open(EPISODES), burst),
        }
        costs = await in_turns({n: functools.partial(_cost, *g) for n, g in groups.items()})
    baseline = costs.pop("baseline")
    return [
        Row(
            f"The cost of a step, with ten times the {name}",
            f"{statistics.median(figures) * 1e6:,.0f} µs",
            ratio(figures, baseline),
            "at most 1.5",
        )
        for name, figures in costs.items()
    ]


async def other_ways() -> list[Row]:
    async with (
        sites.server() as inline,
        sites.server(isolation="thread") as threads,
        sites.server(isolation="process", max_episodes=8) as processes,
        sites.server(workers=2) as workers,
        sites.proxy(inline) as rules,
        sites.proxy(inline, "code") as code,
    ):
        timers: dict[str, Callable[[int, float], Awaitable[Timing]]] = {
            "`inline`, straight to the server": inline.time,
            "`thread`": threads.time,
            "`process`, 8 episodes": lambda _, seconds: processes.time(8, seconds),
            "the sync client, 64 threads": lambda _, seconds: _from_threads(inline, 64, seconds),
            "through the proxy, three rules": rules.time,
            "through the proxy, two `code` hooks": code.time,
            "2 ms of work in each": functools.partial(inline.time, tool="think"),
            "2 ms of work in each, `--workers 2`": functools.partial(workers.time, tool="think"),
        }
        rates = await in_turns({n: functools.partial(_rate, t) for n, t in timers.items()})
    inline_, thread, _, _, ruled, hooked, light, spread = rates
    compared = {
        thread: (inline_, "at least 0.5"),
        hooked: (ruled, "at least 0.4"),
        spread: (light, ""),
    }
    rows = []
    for name, figures in rates.items():
        baseline, target = compared.get(name, (None, ""))
        times = ratio(figures, rates[baseline]) if baseline else None
        rows.append(
            Row(f"Steps a second: {name}", f"{statistics.median(figures):,.0f}", times, target)
        )
    return rows


async def with_pictures() -> list[Row]:
    rows = []
    async with sites.server() as server, sites.proxy(server) as proxy:
        for case, tool in ("the same picture", "look"), ("a new picture", "pan"):

            async def rate(site: sites.Site, tool: str = tool) -> float:
                return (await site.time(16, SECONDS / 2, tool)).steps_a_second

            ways = {"straight to the server": server, "through the proxy": proxy}
            rates = await in_turns({way: functools.partial(rate, s) for way, s in ways.items()})
            direct, proxied = rates.values()
            figures = f"{statistics.median(direct):,.0f}, {statistics.median(proxied):,.0f}"
            name = f"Steps a second with {case} of 1 MiB in each: {', '.join(ways)}"
            rows.append(Row(name, figures, ratio(proxied, direct), "at least 0.5"))
    return rows


async def where_the_time_goes() -> list[Row]:
    """The CPU time of a step through the proxy, in each process."""
    rows = []
    async with sites.server() as server, sites.proxy(server) as proxy:
        clocks = {
            "client": time.process_time,
            "proxy": proxy.cpu_seconds,
            "server": server.cpu_seconds,
        }
        for name, count, steps, tool in [
            ("a step", EPISODES, 300, "act"),
            ("a lone step", 1, 4000, "act"),
            ("a step with the same picture", 16, 40, "look"),
            ("a step with a new picture", 16, 40, "pan"),
        ]:
            episodes = await proxy.open(count)
            before = [clock() for clock in clocks.values()]
            await _cost(episodes, steps, tool)
            used = [
                (clock() - then) / count / steps
                for clock, then in zip(clocks.values(), before, strict=True)
            ]
            figures = ", ".join(f"{seconds * 1e6:,.0f}" for seconds in used)
            rows.append(Row(f"CPU time of {name}: {', '.join(clocks)}", f"{figures} µs"))
    return rows


async def opening_a_group() -> list[Row]:
    """Each opening has a new seed, so that no earlier one has left it a snapshot."""
    rows, seeds = [], itertools.count()

    async def opening(admin: envrig.AsyncClient, harness: envrig.Harness, size: int) -> float:
        durations = []
        for seed in itertools.islice(seeds, 5):
            began = time.perf_counter()
            resets = (admin.reset(task="only", seed=seed, harness=harness) for _ in range(size))
            episodes = await asyncio.gather(*resets)
            durations.append(time.perf_counter() - began)
            await asyncio.gather(*(episode.close() for episode in episodes))
        return statistics.median(durations)

    for env, tool, case in [
        ("IdleWithSnapshots", "think", "of 2 ms each, with snapshots"),
        ("Idle", "think", "of 2 ms each, without"),
        ("IdleWithSnapshots", "act", "that do nothing, with snapshots"),
    ]:
        stage = {"actions": [{"tool": tool, "args": arguments() if tool == "act" else {}}] * 20}
        harness = envrig.Harness({"name": "staged", "layers": [{"stage": stage}]})
        async with (
            sites.server(f"speed.idle:{env}") as server,
            sites.proxy(server) as proxy,
            envrig.connect_async(proxy.child.admin) as admin,
        ):
            one, group = (functools.partial(opening, admin, harness, size) for size in (1, 8))
            times = await in_turns({"one": one, "group": group})
        name = f"Opening a group of 8 under a Stage of 20 actions {case}"
        figure = f"{statistics.median(times['group']) * 1e3:.1f} ms"
        rows.append(
            Row(name, figure, ratio(times["group"], times["one"]), "at most 2" * (env != "Idle"))
        )
    return rows


async def _rate(timer: Callable[[int, float], Awaitable[Timing]]) -> float:
    return (await timer(EPISODES, SECONDS)).steps_a_second


async def _wait(timer: Callable[[int, float], Awaitable[Timing]]) -> float:
    return (await timer(1, SECONDS / 2)).median_seconds


async def _cost(episodes: Sequence[envrig.AsyncEpisode], steps: int, tool: str = "act") -> float:
    async def play(episode: envrig.AsyncEpisode) -> None:
        step = sites.stepper(episode, tool)
        for _ in range(steps):
            await step()

    start = time.perf_counter()
    await asyncio.gather(*map(play, episodes))
    return (time.perf_counter() - start) / (len(episodes) * steps)


async def _from_threads(site: sites.Site, threads: int, seconds: float) -> Timing:
    begin = time.perf_counter() + WARM_UP_SECONDS
    durations: list[float] = []

    def play(client: envrig.Client) -> None:
        with client.reset(task="only") as episode:
            while (before := time.perf_counter()) < begin + seconds:
                episode.step("act", arguments())
                if before >= begin:
                    durations.append(time.perf_counter() - before)

    def play_all() -> None:
        with (
            envrig.connect(site.child.listen) as client,
            concurrent.futures.ThreadPoolExecutor(threads) as pool,
        ):
            list(pool.map(play, [client] * threads))

    await asyncio.to_thread(play_all)
    return Timing.of(durations, seconds)
