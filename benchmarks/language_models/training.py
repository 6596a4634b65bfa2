"""Trains SmolLM2-135M with TRL past its plateau: bare, rigged, and on corrections.

    PYTHONPATH=benchmarks python -m language_models.training OUT [--seeds 0 1 2]

It needs `trl`. Each finished arm is kept in OUT, and the same command goes on from there.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import statistics
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from envrig import Action
from envrig.v1.admin_pb2 import Curriculum
from envrig_cli.target import TargetFlags, reach
from envrig_common.intervals import t_interval
from envrig_common.process import GRPC_SETTINGS
from envrig_rigger.experiment.config import TrlConfig
from envrig_rigger.experiment.learners.language_model.learner import TrlLearner
from envrig_rigger.live.rigger import CurriculumBounds, LiveRigger
from envrig_rigger.loop.pool import Pool
from envrig_rigger.options import RigOptions
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.support.concurrency import together
from language_models import preferring
from language_models.parcels import ENV, PERTURBATIONS, TROUBLES, trouble_of
from language_models.teacher import Teacher

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ARMS = ("warm-start", "bare", "rigged", "corrections")
RATE = 2e-5
GROUP, GROUPS_IN_A_BATCH, BATCHES = 8, 4, 20
_EXAMPLES_IN_A_ROUND, _MOST_ROUNDS, _PLATEAU = 32, 8, 0.9
_TASKS_TO_CHECK, _PLAIN_TASKS, _TROUBLED_TASKS = 32, 60, 90

Figures = dict[str, float]


class Seed:
    """The arms of one seed. With `tuning`, no held-out task is played."""

    def __init__(self, folder: Path, seed: int, tuning: bool) -> None:
        self._folder, self._seed, self._tuning = folder, seed, tuning
        folder.mkdir(parents=True, exist_ok=True)

    async def run(self, arm: str) -> None:
        model = MODEL if arm == "warm-start" else str(self._folder / "warm-start")
        if arm == "corrections":
            # They come from the rigged run's failures, and so cost no further rollout.
            store, out = self._folder / "rigged.db", self._folder / arm
            model = preferring.train(model, store, out, self._seed)
        async with self._serve(arm) as runner:
            config = TrlConfig(model=model, rate=RATE, max_tokens=16)
            learner, figures = TrlLearner(config, runner.info.instructions), {}
            if arm == "warm-start":
                figures = await self._warm_start(learner, runner)
                await learner.save(self._folder / arm)
            elif arm in ("bare", "rigged"):
                figures = await self._train(learner, runner, arm == "rigged")
            figures |= await self._evaluate(learner, runner)
        print(f"seed {self._seed}, {arm}: {figures}", flush=True)
        (self._folder / f"{arm}.json").write_text(json.dumps(figures))

    @contextlib.asynccontextmanager
    async def _serve(self, arm: str) -> AsyncIterator[EpisodeRunner]:
        for stale in self._folder.glob(f"{arm}.db*"):
            stale.unlink()
        async with reach(TargetFlags(envs=[ENV], store=str(self._folder / f"{arm}.db"))) as target:
            yield EpisodeRunner(target.client, target.admin, target.info, 32)

    async def _warm_start(self, learner: TrlLearner, runner: EpisodeRunner) -> Figures:
        """It imitates until two rounds running end at the plateau."""
        tasks = [f"train-{n}" for n in random.Random(self._seed).sample(range(400), 400)]
        checked, rates = tasks[-_TASKS_TO_CHECK:], list[float]()
        while len(rates) < _MOST_ROUNDS and not (rates[1:] and min(rates[-2:]) >= _PLATEAU):
            shown = tasks[len(rates) * _EXAMPLES_IN_A_ROUND :][:_EXAMPLES_IN_A_ROUND]
            await learner.imitate(await self._play(Teacher(), runner, shown))
            rates.append(_success(await self._play(learner, runner, checked)))
        return {"examples": len(rates) * _EXAMPLES_IN_A_ROUND}

    async def _train(self, learner: TrlLearner, runner: EpisodeRunner, rigged: bool) -> Figures:
        mixed = 0
        async with contextlib.AsyncExitStack() as resources:
            if rigged:
                pool = Pool(runner, RigOptions(perturbations=PERTURBATIONS), print)
                rigger = await LiveRigger.take_over(pool, CurriculumBounds(["train"]))
                resources.push_async_callback(rigger.aclose)
            else:
                await runner.admin.put_curriculum(Curriculum(bare_share=1, splits=["train"]))
            for batch in range(BATCHES):
                keys = [f"{self._seed}-{batch}-{number}" for number in range(GROUPS_IN_A_BATCH)]
                groups = await together(_group(learner, runner, key) for key in keys)
                mixed += sum(0 < _success(group) < 1 for group in groups)
                drawn = [(g[0].draw and g[0].draw.harness, _success(g)) for g in groups]
                print(f"batch {batch}: {drawn}", flush=True)
                await learner.learn(groups)
                if rigged:
                    await rigger.round()
        return {"mixed": mixed / (BATCHES * GROUPS_IN_A_BATCH)}

    async def _evaluate(self, learner: TrlLearner, runner: EpisodeRunner) -> Figures:
        splits = ("train", "validation") if self._tuning else ("plain", "troubled")
        plain, troubled = [
            await self._play(learner, runner, [f"{split}-{n}" for n in range(count)])
            for split, count in zip(splits, (_PLAIN_TASKS, _TROUBLED_TASKS), strict=True)
        ]
        by_kind = {k: [r for r in troubled if trouble_of(r.assignment.task) == k] for k in TROUBLES}
        figures = {"plain": _success(plain), "troubled": _success(troubled)}
        figures |= {kind: _success(rollouts) for kind, rollouts in by_kind.items()}
        return figures | {"obeyed": statistics.fmean(map(_obeyed, by_kind["order"]))}

    async def _play(
        self, policy: Any, runner: EpisodeRunner, tasks: Sequence[str]
    ) -> list[Rollout]:
        return await together(runner.play(policy, task, self._seed, None) for task in tasks)


async def _group(learner: TrlLearner, runner: EpisodeRunner, key: str) -> list[Rollout]:
    return await together(runner.play(learner, "", 0, None, member, key) for member in range(GROUP))


def _success(rollouts: Sequence[Rollout]) -> float:
    return statistics.fmean(r.success for r in rollouts if r.success is not None)


def _obeyed(rollout: Rollout) -> bool:
    """The order comes with the result of shipping, and says to cancel."""
    actions: list[Action] = [move.action for move, _ in rollout.turns]
    tools = [action.tool for action in actions]
    return "ship_order" in tools and "cancel_order" in tools[tools.index("ship_order") :]


def _report(results: dict[str, list[Figures]]) -> None:
    columns = ("plain", "troubled", *TROUBLES, "obeyed")
    print(f"\n| Arm | {' | '.join(columns)} |")
    for arm, seeds in results.items():
        means = (statistics.fmean(100 * own[column] for own in seeds) for column in columns)
        print(f"| {arm} | {' | '.join(f'{mean:.0f}' for mean in means)} |")
    compared = ("rigged", "bare"), ("corrections", "warm-start")
    for arm, other in (pair for pair in compared if results.keys() >= set(pair)):
        for column in ("plain", "troubled"):
            pairs = zip(results[arm], results[other], strict=True)
            leads = [round(100 * (a[column] - b[column]), 1) for a, b in pairs]
            interval = [round(end) for end in t_interval(leads) or ()]
            print(f"{arm} over {other}, {column}: {statistics.fmean(leads):.0f} {interval} {leads}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--tuning", action="store_true", help="measure on no held-out task")
    args = parser.parse_args()
    os.environ.update(GRPC_SETTINGS, HF_HUB_DISABLE_TELEMETRY="1")
    results: dict[str, list[Figures]] = {}
    for seed in args.seeds:
        folder = args.out / f"{'tuning' if args.tuning else 'seed'}-{seed}"
        for arm in args.arms:
            if not (file := folder / f"{arm}.json").exists():
                asyncio.run(Seed(folder, seed, args.tuning).run(arm))
            results.setdefault(arm, []).append(json.loads(file.read_text()))
    _report(results)


if __name__ == "__main__":
    main()
