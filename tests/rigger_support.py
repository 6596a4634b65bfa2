"""Runs the rigger on the environments of `vault.py`: offline, or beside a scripted trainer."""

import asyncio
import itertools
import random
import re

from typer.testing import CliRunner

import envrig
from envrig import Action
from envrig_cli.main import _app
from envrig_rigger.live.rigger import CurriculumBounds, LiveRigger
from envrig_rigger.loop.pool import Pool
from envrig_rigger.offline.job import OfflineJob, rig
from envrig_rigger.options import RigOptions
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.write.naming import own_designer
from support import (
    described,
    vault,
)
from vault import Robot

FAR = [str(n) for n in range(10, 15)]
ONLY_FAR = CurriculumBounds(skipped_tasks=[*map(str, range(1, 10)), "broken"])
_groups = itertools.count()


def pupil(reach):
    """Wins from nearer than `reach`, a third of the time from a little further, and else never."""

    class Pupil(Robot):
        async def act(self, observation):
            if not hasattr(self, "able"):
                distance = int(re.findall(r"(\d+) away", observation.text)[-1])
                self.able = distance < reach or (
                    distance < reach + 3 and self.chance.random() < 0.3
                )
            return await super().act(observation) if self.able else Action("submit")

    return Pupil


async def train(running, policy, groups=4, size=8, **reset):
    """Plays groups, and gives each one's draw and successes."""

    async def rollout(group, member):
        async with await running.client.reset(group=group, **reset) as episode:
            agent = policy(episode.tools, random.Random(f"{group} {member}").getrandbits(31))
            while not episode.done:
                await episode.step(await agent.act(episode.observation))
            try:
                return episode.draw, (await episode.verify()).success
            except envrig.Fault:
                return episode.draw, False

    async def play(group):
        played = await asyncio.gather(*(rollout(group, member) for member in range(size)))
        return played[0][0], sum(success for _, success in played)

    return await asyncio.gather(*(play(f"g{next(_groups)}") for _ in range(groups)))


def restart_groups():
    global _groups
    _groups = itertools.count()


async def rigger_of(running, bounds=ONLY_FAR, expert=True, model=None, **options):
    (info,) = await running.client.describe()
    runner = EpisodeRunner(running.client, running.admin, info, 8, expert=expert)
    chosen = RigOptions(**options)
    pool = Pool(runner, chosen, print, own_designer(chosen.designer))
    return await LiveRigger.take_over(pool, bounds, model=model)


def in_process(*args):
    """Runs a command without a new interpreter. It must not start an event loop."""
    return CliRunner().invoke(_app([args[0]]), list(map(str, args)), catch_exceptions=False).stdout


async def rig_vault(running, policy, out, env="vault", **settings):
    """`settings` are fields of either `RigOptions` or `OfflineJob`."""
    shared = {name: settings.pop(name) for name in vars(RigOptions()) if name in settings}
    spec = policy if ":" in policy or policy.islower() else vault(policy)
    job = OfflineJob(policy=spec, out=out, options=RigOptions(**shared), **settings)
    return await rig(running.client, running.admin, await described(running, env), job)


async def rounds(running, rigger, policy, count):
    played = []
    for _ in range(count):
        played += await train(running, policy)
        await rigger.round()
    return played
