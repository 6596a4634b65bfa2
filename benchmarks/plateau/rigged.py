"""Training under the live rigger, and offline rigging, through a real server and proxy."""

import contextlib
import json
import random
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envrig import Draw, Fault, Harness
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1.admin_pb2 import ListTrajectoriesRequest
from envrig_rigger.live.rigger import CurriculumBounds, LiveRigger
from envrig_rigger.loop.pool import Pool
from envrig_rigger.offline.job import OfflineJob, rig
from envrig_rigger.options import RigOptions
from envrig_rigger.support.concurrency import together
from plateau.learner import Learner, Weights
from plateau.training import BATCH, GROUP, GROUPS_IN_A_BATCH, Experience, Group, Setting, learn
from plateau.workplace import numbered_task
from running_env import RunningEnv, running_env

MASTERED_TASKS, FRESH_GROUPS = 20, 5
_CONCURRENCY = 64


@dataclass
class RiggedRun:
    """What a training run under the live rigger gave.

    Attributes:
        weights: Those before the first batch, and after each.
        draws: One for each of `groups`. It is None if no episode of the group opened.
        step_ratio: The rigger's environment steps over the trainer's, if they were counted.
    """

    weights: list[Weights]
    groups: list[Group] = field(default_factory=list)
    draws: list[Draw | None] = field(default_factory=list)
    step_ratio: float = 0

    @property
    def new_task_share(self) -> float:
        return len({draw.task for draw in self.draws if draw}) / len(self.draws)

    def by_remedy(self) -> dict[str, list[Group]]:
        """The groups under each harness, whose name is taken without its closing hash."""
        groups = defaultdict(list)
        for draw, group in zip(self.draws, self.groups, strict=True):
            groups[((draw and draw.harness) or "bare").rsplit("-", 1)[0]].append(group)
        return groups


async def train_rigged(
    setting: Setting, seed: int, rollouts: int, names_tasks: bool, counts_steps: bool
) -> RiggedRun:
    """The rigger does a round after each batch. The proxy draws the tasks, unless `names_tasks`."""
    weights, chance = setting.learner.untrained(), random.Random(seed)
    run = RiggedRun([dict(weights)])
    unplayed = chance.sample(range(setting.tasks), rollouts // GROUP) if names_tasks else []

    def request(group: str) -> dict[str, Any]:
        if not names_tasks:
            return {"group": group}
        task = numbered_task("train", unplayed.pop()).id
        return {"group": group, "task": task, "seed": chance.getrandbits(31), "rigged": True}

    async with _serve(setting) as env, contextlib.aclosing(await _rigger(env)) as rigger:
        for batch in range(rollouts // BATCH):
            requests = [request(f"{seed}-{batch}-{n}") for n in range(GROUPS_IN_A_BATCH)]
            for draw, group in await together(
                _play_group(env, setting.learner, weights, chance.getrandbits(31), wanted)
                for wanted in requests
            ):
                run.draws.append(draw)
                run.groups.append(group)
            learn(weights, run.groups[-GROUPS_IN_A_BATCH:])
            run.weights.append(dict(weights))
            await rigger.round()
        if counts_steps:
            run.step_ratio = await _step_ratio(env)
    return run


async def rig_mastered(setting: Setting, seed: int) -> list[Group]:
    """Rigs some tasks offline, and plays fresh groups of each. A dropped task's are empty."""
    learner, chance = setting.learner, random.Random(seed)
    tasks = [numbered_task("train", number).id for number in range(MASTERED_TASKS)]
    groups: list[Group] = []
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        job = OfflineJob(
            policy=_spec(learner), out=out, task_ids=tasks, seed=seed, concurrency=_CONCURRENCY
        )
        async with _serve(setting) as env:
            await rig(env.target.client, env.target.admin, env.target.info, job)
            accepted = json.loads((out / "summary.json").read_bytes())["accepted"]

            async def fresh_group(entry: dict[str, Any], policy_seed: int) -> Group:
                wanted = {"task": entry["task"], "seed": entry["seed"]}
                if entry["harness"]:
                    harness = Harness.load(out / "harnesses" / f"{entry['harness']}.yaml")
                    text = json.dumps(harness.to_dict())
                    stored = await env.target.admin.put_harness(text, "harness", unlisted=True)
                    wanted["harness"] = stored.digest
                return (await _play_group(env, learner, learner.untrained(), policy_seed, wanted))[
                    1
                ]

            for task in tasks:
                entries = [entry for entry in accepted if entry["task"] == task]
                # Each task counts the same, however many entries it has.
                chance.shuffle(entries)
                turns = (entries * FRESH_GROUPS)[:FRESH_GROUPS]
                played = await together(fresh_group(e, chance.getrandbits(31)) for e in turns)
                groups += played or [[]] * FRESH_GROUPS
    return groups


async def _rigger(env: RunningEnv) -> LiveRigger:
    pool = Pool(env.runner, RigOptions(), lambda warning: print(warning, file=sys.stderr))
    return await LiveRigger.take_over(pool, CurriculumBounds(["train"]))


def _spec(cls: type) -> str:
    return f"{cls.__module__}:{cls.__name__}"


def _serve(setting: Setting) -> contextlib.AbstractAsyncContextManager[RunningEnv]:
    options = [f"tasks={setting.tasks}", f"trouble={setting.trouble}"]
    return running_env(_spec(setting.learner.environment), options)


async def _play_group(
    env: RunningEnv, learner: type[Learner], weights: Weights, seed: int, request: dict[str, Any]
) -> tuple[Draw | None, Group]:
    """`request` has the arguments of `reset`. A rollout with a fault is reported and left out."""
    draws: list[Draw | None] = [None]

    async def play(policy_seed: int) -> Experience | None:
        try:
            async with await env.target.client.reset(env.target.info.name, **request) as episode:
                draws.append(episode.draw)
                tools = list(episode.tools)
                agent = learner(tools, policy_seed, weights)
                while not episode.done:
                    tools[:] = episode.tools
                    await episode.step(await agent.act(episode.observation))
                verdict = await episode.verify()
        except Fault as fault:
            print(f"A rollout of {request} had a fault: {fault}", file=sys.stderr)
            return None
        return Experience(verdict.success, verdict.score, agent.decisions)

    played = await together(play(seed + number) for number in range(GROUP))
    return draws[-1], [rollout for rollout in played if rollout]


async def _step_ratio(env: RunningEnv) -> float:
    """Counts from the proxy's store, so that it does not rest on the rigger's own accounts."""
    admin, wanted = env.target.admin, ListTrajectoriesRequest(env=env.target.info.name)
    steps: Counter[bool] = Counter()
    async for head in admin.trajectories(wanted):
        episode = await admin.trajectory(head.episode_id)
        calls = (call for step in episode.steps for call in step.calls)
        steps[head.group == CHECK_GROUP] += sum(call.HasField("action") for call in calls)
    return steps[True] / steps[False]
