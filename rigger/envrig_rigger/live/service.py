"""Runs the live rigger against proxies, through whatever becomes of them."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from envrig import AsyncClient, EnvironmentInfo, Error, Fault, SetupError
from envrig.errors import suggest
from envrig.protocol.served import choose
from envrig.transport.admin import AdminConnection
from envrig.transport.credentials import NONE, Credentials
from envrig_common.steering.file import SteeringFile
from envrig_rigger.audit.findings import flagged_tasks
from envrig_rigger.live.connections import AdminConnections
from envrig_rigger.live.operator import OperatorLink, keep_steered
from envrig_rigger.live.proxies import Proxies
from envrig_rigger.live.rigger import CurriculumBounds, LiveRigger
from envrig_rigger.live.status import LiveStatus
from envrig_rigger.loop.pool import Pool
from envrig_rigger.loop.steering import send
from envrig_rigger.options import RigOptions
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.solutions.report import SolutionReport
from envrig_rigger.solutions.sources import Sources, open_sources
from envrig_rigger.support.concurrency import together
from envrig_rigger.workbench.designer import ModelDesigner, open_model_designer
from envrig_rigger.write.base import CandidateDesigner
from envrig_rigger.write.naming import own_designer

_ROUND_SECONDS = 0.25
_IDLE_SECONDS = 1.0
_RETRY_SECONDS = 2.0
_UNDRAWN_BEFORE_WARNING = 200
_NOT_DRAWING = (
    "no episode has come from the curriculum; for that, the trainer resets with no task, or with "
    "rigged=True"
)


@dataclass(frozen=True, kw_only=True)
class LiveJob:
    """All the settings of a live run. With no `env`, it rigs each that has training tasks."""

    admins: Sequence[str]
    """Each is an address, or `dns:///HOST:PORT`."""
    credentials: Credentials = NONE
    env: str | None = None
    options: RigOptions = field(default_factory=RigOptions)
    out: Path = Path("designed")
    """A model designer keeps its work here, in a folder for each environment."""
    bare_share: float | None = None
    concurrency: int = 16


async def rig_live(
    job: LiveJob, on_status: Callable[[LiveStatus], None], warn: Callable[[str], None]
) -> None:
    """Runs until it is cancelled. It raises only for a mistake that is found at the start."""
    async with contextlib.AsyncExitStack() as resources:
        # The first is made before connecting, so that a bad --designer fails at once.
        designers = [own_designer(job.options.designer)]
        steering = SteeringFile(job.options.steering) if job.options.steering else None
        connections = AdminConnections(job.admins, job.credentials)
        await resources.enter_async_context(connections)
        async with connections.first_to_answer(warn) as (client, admin):
            infos = await _chosen(client, job.env)
            if steering:
                await send(steering.loaded, admin, check_only=True)
            opening = open_sources(job.options.solutions, admin, job.concurrency, is_live=True)
            sources = await resources.enter_async_context(opening)
            for info in infos:
                for warning in await sources.warnings(client, info):
                    warn(warning)
        # Each environment has its own, since progress in one says nothing of another.
        designers += [own_designer(job.options.designer) for _ in infos[1:]]
        openings = (open_model_designer(job.options, job.out / quote(i.name, "")) for i in infos)
        models = [await resources.enter_async_context(each) for each in openings]
        riggers = [
            _follow(connections, info, job, designer, model, sources, on_status, warn)
            for info, designer, model in zip(infos, designers, models, strict=True)
        ]
        steered = [keep_steered(steering, connections.current, warn)] if steering else []
        await together([*riggers, *steered])


async def _follow(
    connections: AdminConnections,
    info: EnvironmentInfo,
    job: LiveJob,
    designer: CandidateDesigner | None,
    model: ModelDesigner | None,
    sources: Sources,
    on_status: Callable[[LiveStatus], None],
    warn: Callable[[str], None],
) -> None:
    split, audit = job.options.split, job.options.audit
    held_out = {own.name: own.held_out for own in info.splits}
    if split and held_out.get(split, True):
        usable = suggest(split, (name for name in held_out if not held_out[name]))
        problem = "is held out" if split in held_out else "does not exist"
        raise SetupError(f"{info.name}'s split {split!r} {problem}; {usable}")
    bounds = CurriculumBounds(
        splits=[split] if split else [],
        skipped_tasks=flagged_tasks(audit, info.name) if audit else (),
        bare_share=job.bare_share,
    )
    # The free checks leave most of the environment's capacity to the trainer.
    slots = min(job.concurrency, max(1, (info.max_episodes or 1024) // 4))
    proxies = Proxies(info.name, connections.current, warn)
    report = SolutionReport(file=job.options.solutions.file)
    while True:
        try:
            async with connections.first_to_answer(warn) as (client, admin):
                runner = EpisodeRunner(client, admin, info, slots, expert=job.options.expert)
                bank = SolutionBank(runner, None, sources=sources, report=report)
                pool = Pool(runner, job.options, warn, designer, bank)
                rigger = await LiveRigger.take_over(pool, bounds, proxies, model)
                async with contextlib.aclosing(rigger):
                    await _rounds(rigger, admin, on_status, warn)
        except SetupError:
            raise
        except Error as error:
            warn(f"starting again from the proxies' curriculum: {error}")
            await proxies.aclose()
            await asyncio.sleep(_RETRY_SECONDS)


async def _rounds(
    rigger: LiveRigger,
    checker: AdminConnection,
    on_status: Callable[[LiveStatus], None],
    warn: Callable[[str], None],
) -> None:
    """Does round after round, and raises a fault when the proxy of the free checks is lost."""
    feed, operator, warned = rigger.feed, OperatorLink(rigger), False
    report, told = rigger.pool.solutions.report, list[str]()
    while any(proxy.admin is checker and proxy.present for proxy in rigger.proxies.all):
        seen = feed.episodes
        try:
            await operator.take_steering()
            await rigger.round(patience=_ROUND_SECONDS)
            await operator.report()
        except Fault as fault:
            warn(f"trying again: {fault}")
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        on_status(LiveStatus.of(rigger))
        told, earlier = report.warnings(), set(told)
        for warning in told:
            if warning not in earlier:
                warn(warning)
        if feed.episodes >= _UNDRAWN_BEFORE_WARNING and not (feed.drawn or warned):
            warn(_NOT_DRAWING)
            warned = True
        await asyncio.sleep(_ROUND_SECONDS if feed.episodes > seen else _IDLE_SECONDS)
    raise Fault("transport", f"{checker.address} is away", retryable=True)


async def _chosen(client: AsyncClient, env: str | None) -> list[EnvironmentInfo]:
    served = await client.describe()
    infos = [choose(served, env, "--env")] if env else served
    if not (usable := [i for i in infos if not all(split.held_out for split in i.splits)]):
        raise SetupError(f"every task of {infos[0].name} is held out, so there is nothing to rig")
    return usable
