"""What perturbations and the live rigger cost a step. Both play the idle `Office`."""

import asyncio
import contextlib
import functools
import itertools
import json
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

import envrig
from envrig.transport.addresses import ANY_PORT
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2
from speed import sites
from speed.measures import EPISODES, SECONDS, Row, in_turns, ratio
from speed.office import TASKS, Clerk, routine
from speed.work import timed

_ENVRIG = sys.executable, "-m", "envrig_cli"
_OFFICE = "speed.office:Office"
_LONG_TEXT = {"rules": [{"append": "7 " * 50_000}, {"replace": {"pattern": "7", "with": "#"}}]}
_GROUP = 8
_THINKING_SECONDS = 0.25
_TRAINING_SECONDS = 10.0


async def under_perturbations() -> list[Row]:
    """The harnesses are those that `envrig stress` certifies. The agent goes round its routine."""
    with tempfile.TemporaryDirectory(prefix="envrig-bench-") as folder:
        files = await asyncio.to_thread(_certified, folder)
        # It only sets a limit, which would end these long episodes.
        del files["tight-budget"]
        async with (
            sites.server() as idle,
            sites.proxy(idle) as baseline,
            sites.server(_OFFICE) as office,
            sites.proxy(office, None) as proxy,
            envrig.connect_async(proxy.child.admin) as admin,
        ):
            harnesses = {name: envrig.Harness.load(file) for name, file in files.items()}
            runs = {f"`{name}`": [harness] for name, harness in harnesses.items()}
            runs["an even mix of them"] = list(harnesses.values())

            async def usual() -> float:
                return (await baseline.time(EPISODES, SECONDS / 2)).steps_a_second

            timers = {name: functools.partial(_rate, admin, some) for name, some in runs.items()}
            rates = await in_turns({"usual": usual, **timers})
    three_rules = rates.pop("usual")
    return [
        Row(
            f"Steps a second under {name}, beside three rules",
            f"{statistics.median(figures):,.0f}",
            ratio(figures, three_rules),
            "at least 0.8",
        )
        for name, figures in rates.items()
    ]


def _certified(folder: str) -> dict[str, str]:
    flags = "--policy speed.office:Clerk --tasks 6 --rollouts 1 --max-steps 16 --json --out"
    argv = [*_ENVRIG, "stress", _OFFICE, *flags.split(), folder]
    profile = json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)
    return dict(sorted((each["name"], each["harness"]) for each in profile["perturbations"]))


async def _rate(client: envrig.AsyncClient, harnesses: Sequence[envrig.Harness]) -> float:
    drawn = itertools.islice(itertools.cycle(harnesses), EPISODES)
    resets = (client.reset(task="0", seed=seed, harness=each) for seed, each in enumerate(drawn))
    episodes = await asyncio.gather(*resets)
    (info,) = await client.describe()
    timing = await timed([_stepper(episode, info) for episode in episodes], SECONDS / 2)
    await asyncio.gather(*(episode.close() for episode in episodes))
    return timing.steps_a_second


def _stepper(
    episode: envrig.AsyncEpisode, info: envrig.EnvironmentInfo
) -> Callable[[], Awaitable[object]]:
    offered = {tool.description: tool.name for tool in episode.tools}
    names = {tool.name: offered[tool.description] for tool in info.tools}
    actions = itertools.cycle([envrig.Action(names[a.tool], a.args) for a in routine("INV-0-0")])
    return lambda: episode.step(next(actions))


async def beside_slow_work() -> list[Row]:
    """The steps of a lone episode, while its proxy has something slow to do."""
    async with (
        sites.server(_OFFICE) as office,
        sites.proxy(office, None) as proxy,
        envrig.connect_async(proxy.child.admin) as client,
        AdminConnection(proxy.child.admin) as operator,
    ):
        entries = (admin_pb2.CurriculumEntry(task=str(n), weight=1) for n in range(TASKS))
        curriculum = admin_pb2.Curriculum(entries=entries)
        long = envrig.Harness({"name": "long", "layers": [{"contract": _LONG_TEXT}]})
        bare = await client.reset(task="0")
        group = [await client.reset(task="0", harness=long) for _ in range(_GROUP)]

        async def replace() -> None:
            await asyncio.gather(*(episode.step("list_payments") for episode in group))

        rows = []
        jobs: dict[str, Callable[[], Awaitable[object]]] = {
            "a rule replaces 50,000 matches in each of a group": replace,
            f"a curriculum of {TASKS:,} entries comes": lambda: operator.put_curriculum(curriculum),
        }
        for name, work in jobs.items():
            slow, waits = asyncio.ensure_future(work()), []
            while not slow.done():
                began = time.perf_counter()
                await bare.step("list_payments")
                waits.append(time.perf_counter() - began)
            await slow
            figure = f"{statistics.median(waits) * 1e3:.0f}, {max(waits) * 1e3:.0f} ms"
            rows.append(Row(f"Another episode's median and longest step while {name}", figure))
    return rows


async def beside_the_rigger() -> list[Row]:
    """Agents that think between steps play drawn groups, under `up` with and without `--rig`."""
    async with _up() as plain, _up("--rig") as rigged:
        trainers = {"without the rigger": _Trainer(plain), "with the rigger": _Trainer(rigged)}
        timers = {name: trainer.slowest_steps for name, trainer in trainers.items()}
        rounds = {
            "in the first round": await in_turns(timers, 1),
            "later": await in_turns(timers, 5),
        }
        (info,) = await rigged.describe()
    rows = []
    for when, waits in rounds.items():
        calm, busy = waits.values()
        name = f"{TASKS:,} tasks, 99th percentile of a step {when}: {', '.join(waits)}"
        figures = f"{statistics.median(calm) * 1e3:.1f}, {statistics.median(busy) * 1e3:.1f} ms"
        rows.append(Row(name, figures, ratio(busy, calm), "at most 2"))
    harnessed = statistics.fmean(trainers["with the rigger"].harnessed)
    made = f"{info.curriculum_version:,}, {harnessed:.0%}"
    return [*rows, Row("The rigger's curricula, and the episodes under its harnesses", made)]


@contextlib.asynccontextmanager
async def _up(*flags: str) -> AsyncIterator[envrig.AsyncClient]:
    with tempfile.TemporaryDirectory(prefix="envrig-bench-") as folder:
        argv = [*_ENVRIG, "up", _OFFICE, *flags, "--json", "--grace", "0", "--http", "off"]
        argv += ["--listen", ANY_PORT, "--admin", ANY_PORT, "--store", f"{folder}/store.db"]
        up = await asyncio.create_subprocess_exec(
            *argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        try:
            assert up.stdout is not None
            address = json.loads(await up.stdout.readline())["listen"]
            async with envrig.connect_async(address) as client:
                yield client
        finally:
            up.send_signal(signal.SIGINT)
            await up.wait()


class _Trainer:
    """Plays groups of clerks, and times their steps."""

    def __init__(self, client: envrig.AsyncClient) -> None:
        self.harnessed: list[bool] = []
        self._client = client
        self._groups = itertools.count()
        self._chance = random.Random(0)
        self._waits: list[float] = []

    async def slowest_steps(self) -> float:
        """The 99th percentile of one round."""
        end, self._waits = time.monotonic() + _TRAINING_SECONDS, []

        async def play_on() -> None:
            await asyncio.sleep(self._chance.random())
            while time.monotonic() < end:
                group = str(next(self._groups))
                await asyncio.gather(*(self._play(group) for _ in range(_GROUP)))

        await asyncio.gather(*(play_on() for _ in range(EPISODES // _GROUP)))
        return statistics.quantiles(self._waits, n=100)[98]

    async def _play(self, group: str) -> None:
        async with await self._client.reset(group=group) as episode:
            self.harnessed.append(bool(episode.draw and episode.draw.harness))
            clerk = Clerk(list(episode.tools), self._chance.getrandbits(32))
            while not episode.done and episode.steps < 12:
                await asyncio.sleep(self._chance.uniform(0, 2 * _THINKING_SECONDS))
                action, began = clerk.act(episode.observation), time.perf_counter()
                await episode.step(action)
                self._waits.append(time.perf_counter() - began)
            await episode.verify()
