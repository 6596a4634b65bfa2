"""Runs the live rigger against a proxy, through whatever becomes of that proxy."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import envrig
from envrig import AsyncClient, EnvironmentInfo, Error, Fault, SetupError
from envrig._admin import Admin
from envrig._credentials import NONE, Credentials
from envrig._errors import suggest
from envrig_rigger.audit_file import flagged_tasks
from envrig_rigger.designers.base import Designer
from envrig_rigger.designers.naming import make_designer
from envrig_rigger.live.rigger import LiveRigger, Scope
from envrig_rigger.live.status import Status
from envrig_rigger.live.tutor import Tutor
from envrig_rigger.rigging import Aims
from envrig_rigger.settings import ChatSettings
from envrig_rigger.spending import together
from envrig_rigger.workbench import Workbench, require_proxy, without_expert

_ROUND_SECONDS = 0.25
_IDLE_SECONDS = 1.0
_RETRY_SECONDS = 2.0
_UNDRAWN_BEFORE_WARNING = 200
_NOT_DRAWING = "no episode has come from the curriculum; for that, the trainer resets with no task"


@dataclass(frozen=True, kw_only=True)
class LiveJob:
    """With no `env`, every environment that has tasks to train on."""

    admin: str
    credentials: Credentials = NONE
    env: str | None = None
    designer: str = "search"
    designer_chat: ChatSettings = field(default_factory=ChatSettings)
    aims: Aims = field(default_factory=Aims)
    split: str | None = None
    audit: Path | None = None
    bare_share: float = Scope.bare_share
    expert: bool = True
    concurrency: int = 16


async def rig_live(
    job: LiveJob, on_status: Callable[[Status], None], warn: Callable[[str], None]
) -> None:
    """Runs until it is cancelled. Only what is wrong from the start raises."""
    token, tls = job.credentials.token, job.credentials.tls
    async with contextlib.AsyncExitStack() as resources:
        admin = await resources.enter_async_context(Admin(job.admin, job.credentials))
        client = envrig.connect_async(job.admin, token=token, tls=tls)
        await resources.enter_async_context(client)
        infos = await _chosen(client, job.env)
        await require_proxy(admin)
        designer = make_designer(job.designer, job.aims.weakness, job.designer_chat, None)
        resources.push_async_callback(designer.aclose)
        await together(_follow(client, admin, i, job, designer, on_status, warn) for i in infos)


async def _follow(
    client: AsyncClient,
    admin: Admin,
    info: EnvironmentInfo,
    job: LiveJob,
    designer: Designer,
    on_status: Callable[[Status], None],
    warn: Callable[[str], None],
) -> None:
    scope = Scope(
        splits=[job.split] if job.split else [],
        skipped_tasks=flagged_tasks(job.audit, info.name) if job.audit else (),
        bare_share=job.bare_share,
    )
    # The free checks leave most of the places to the trainer.
    places = min(job.concurrency, max(1, (info.max_episodes or 1024) // 4))
    for attempt in itertools.count():
        rigger = None
        try:
            bench = Workbench(client, admin, info if job.expert else without_expert(info), places)
            rigger = await LiveRigger.take_over(
                bench, Tutor(bench, job.aims, designer, warn), scope
            )
            async with contextlib.aclosing(rigger):
                await _rounds(rigger, on_status, warn)
        except Error as error:
            if rigger is None and not attempt:
                raise
            # Most likely someone else has written the curriculum, or the proxy has a new store.
            warn(f"starting again from the proxy's curriculum: {error}")
            await asyncio.sleep(_RETRY_SECONDS)


async def _rounds(
    rigger: LiveRigger, on_status: Callable[[Status], None], warn: Callable[[str], None]
) -> None:
    feed, warned = rigger.feed, False
    while True:
        seen = feed.episodes
        try:
            await rigger.round(patience=_ROUND_SECONDS)
        except Fault as fault:
            warn(f"trying again: {fault}")
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        on_status(Status.of(rigger))
        if feed.episodes >= _UNDRAWN_BEFORE_WARNING and not (feed.drawn or warned):
            warn(_NOT_DRAWING)
            warned = True
        await asyncio.sleep(_ROUND_SECONDS if feed.episodes > seen else _IDLE_SECONDS)


async def _chosen(client: AsyncClient, env: str | None) -> list[EnvironmentInfo]:
    served = {info.name: info for info in await client.describe()}
    if env and env not in served:
        raise SetupError(f"no environment {env!r} is served; {suggest(env, served)}")
    infos = [served[env]] if env else list(served.values())
    if not (usable := [i for i in infos if not all(split.held_out for split in i.splits)]):
        raise SetupError(f"every task of {infos[0].name} is held out, so there is nothing to rig")
    return usable
