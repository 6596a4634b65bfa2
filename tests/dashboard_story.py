"""Fills a proxy's store with all that the dashboard shows."""

import asyncio
import contextlib
import json
import random

import pytest

import envrig
from envrig.protocol.replay import CHECK_GROUP
from envrig.transport.addresses import ANY_PORT
from envrig.v1 import admin_pb2 as admin
from envrig_adapters.desk import CarefulClerk, Clerk
from envrig_adapters.payables import CarefulBookkeeper
from envrig_common.config import ProxyConfig
from envrig_rigger.live.operator import OperatorLink
from envrig_rigger.live.rigger import CurriculumBounds, LiveRigger
from envrig_rigger.loop.pool import Pool
from envrig_rigger.options import RigOptions
from envrig_rigger.perturbations.catalog import BUILT_IN
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.report.analyst import RiggerAnalyst
from envrig_server.proxy.run import run_proxy
from in_memory import server
from rigger_support import restart_groups, rigger_of, train
from support import add, contract, described, site, stage
from vault import HOSTILE

PINNED = "layers: [{contract: {rules: [{when: {tool: find_user}, times: 1, block: 'Error 503.'}]}}]"
STEERING = {
    "pins": [{"task": "ticket-2", "harness": "outage.yaml", "share": 0.05}],
    "bans": {"tasks": ["ticket-29"], "remedies": ["more-tasks"]},
}


@contextlib.asynccontextmanager
async def dashboard_proxy(store, *backends, **settings):
    """A proxy whose dashboard has the rigger's diagnosis, as that of `envrig up` has."""
    ports = dict.fromkeys(["listen", "admin", "http"], ANY_PORT)
    addresses = [backend.listen for backend in backends]
    config = ProxyConfig(backends=addresses, store=str(store), **ports, **settings)
    async with (
        run_proxy(config, analyst=RiggerAnalyst()) as served,
        site(served.listen, served.admin, http=served.http, dashboard=served.dashboard) as running,
    ):
        yield running


@contextlib.asynccontextmanager
async def story(folder):
    """Episode 1 is of `unruly`, under a harness, with a picture and text that must stay text.

    Then a clerk learns at the desk, beside a rigger.
    """
    (folder / "outage.yaml").write_text(PINNED)
    (steering := folder / "steer.yaml").write_text(json.dumps({"environments": {"desk": STEERING}}))
    async with (
        server("envrig_adapters.desk:Desk") as desk,
        server("Unruly") as unruly,
        dashboard_proxy(folder / "store.db", desk, unruly, steering=str(steering)) as front,
    ):
        await _misbehave(front)
        await _learn(front)
        yield front


async def _misbehave(front):
    rule = {"when": {"tool": "add"}, "replace": {"pattern": "Total", "with": "Sum"}}
    digest = await front.put(stage(add(2)), contract(rule), description=HOSTILE)
    reset = front.client.reset
    async with await reset("unruly", "3", harness=digest, group=HOSTILE, label=HOSTILE) as episode:
        await episode.step("say", {"text": HOSTILE}, note=HOSTILE)
        await episode.step("screenshot")
        async with await episode.fork() as fork:
            await fork.step("add", {"n": 1})
            await fork.verify()
        await episode.step("add", {"n": 1})
        await episode.verify()
    for group, last in [("g", 2), ("g", 5), ("g", 5), (CHECK_GROUP, 5)]:
        async with await reset("unruly", "3", group=group) as episode:
            for action in [("screenshot",), ("add", {"n": 1}), ("add", {"n": last})]:
                await episode.step(*action)
            await episode.verify()
    for action in [("crash",), ("spoil_verifier", {"how": "raises"})]:
        episode = await reset("unruly", "3")
        with pytest.raises(envrig.Fault):
            await episode.step(*action) and await episode.verify()


async def _learn(front):
    # A group's name decides its draw, and so what the pages say.
    restart_groups()
    runner = EpisodeRunner(front.client, front.admin, await described(front, "desk"), 8)
    pool = Pool(runner, RigOptions(), print)
    rigger = await LiveRigger.take_over(pool, CurriculumBounds(bare_share=0.6))
    await OperatorLink(rigger).take_steering()
    for skill in (0, 0, 0, 0.2, 0.7, 0.9, 0.9, 0.9, 0.9, 0.9):

        def clerk(tools, seed, skill=skill):
            return (CarefulClerk if random.Random(seed).random() < skill else Clerk)(tools, seed)

        await train(front, clerk, groups=12, size=4, env="desk")
        if skill < 0.5:
            await rigger.round()
            await OperatorLink(rigger).report()
    await rigger.aclose()


@contextlib.asynccontextmanager
async def plateau_story(folder):
    """Beside a live rigger, a bookkeeper passes every bare task, and reads on only if advised."""
    restart_groups()
    bans = {"remedies": [name for name in BUILT_IN if name not in ("pages", "injects-error")]}
    (steering := folder / "steer.yaml").write_text(
        json.dumps({"environments": {"payables": {"bans": bans}}})
    )
    async with (
        server("envrig_adapters.payables:Payables") as payables,
        dashboard_proxy(folder / "store.db", payables, steering=str(steering)) as front,
    ):
        rigger = await rigger_of(front, CurriculumBounds())
        await OperatorLink(rigger).take_steering()
        for _ in range(5):
            await train(front, _Skimmer, groups=9, size=4)
            await rigger.round()
            await OperatorLink(rigger).report()
        await rigger.aclose()
        yield front


class _Skimmer(CarefulBookkeeper):
    async def act(self, observation):
        if not self.habits:
            self.habits = {"reads-one-page": 0.5 if "If " in observation.text else 1}
        return await super().act(observation)


async def train_on_chance(front, name, chance_at, groups=120):
    """Plays drawn groups of `tally`, where low tasks are easy. `chance_at` adds the agent's skill.

    Halfway, the curriculum turns to the easiest task, which flatters a count of bare episodes.
    """
    chance = random.Random(name)

    async def rollout(number, luck):
        async with await front.client.reset("tally", group=f"{name}-{number}") as episode:
            goal = int(episode.task.id)
            if luck < (6 - goal) / 6 + chance_at(number / groups):
                await episode.step("add", {"n": goal})
            await episode.verify()

    for task, part in (("9", range(groups // 2)), ("1", range(groups // 2, groups))):
        entries = [admin.CurriculumEntry(task=task, weight=1)]
        await front.admin.put_curriculum(
            admin.Curriculum(env="tally", entries=entries, bare_share=0.6)
        )
        await asyncio.gather(*(rollout(n, chance.random()) for n in part for _ in range(4)))
