"""Does a learner lose its flaws sooner under the live rigger than on bare tasks?

It starts as the demo's clerk, with one flaw that it avoids only 3% of the time, and trains on the
desk until it reaches the goal. The rigger needs a batch or two to see a weakness, so its lead
depends on the learning rate, and several are reported. Run it as `python -m tool_flaws.training`,
with `benchmarks` on PYTHONPATH.
"""

import argparse
import contextlib
import itertools
import math
import random
import statistics
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Sequence

from envrig_adapters.desk import CarefulClerk, Clerk, Desk
from envrig_cli.running import run_async
from envrig_rigger.live.rigger import CurriculumBounds, LiveRigger
from envrig_rigger.loop.pool import Pool
from envrig_rigger.observe.runner import EpisodeRunner
from envrig_rigger.options import RigOptions
from envrig_rigger.support.concurrency import together
from running_env import running_env
from tool_flaws.habit_learner import ExactSuccess, Experience, HabitLearner, play_directly

GROUP, GROUPS_IN_A_BATCH = 8, 4
BATCH = GROUP * GROUPS_IN_A_BATCH
GOAL = 0.9
_RARE, _COMMON = 0.03, 0.15

Batches = AsyncGenerator[Sequence[Sequence[Experience]], None]


async def bare_batches(learner: HabitLearner, seed: int) -> Batches:
    """Uniform draws of the training tasks, played with no server."""
    rng, tasks = random.Random(seed), [task for task in Desk().tasks() if task.split == "train"]
    while True:
        yield [
            [await play_directly(task, learner.weights, rng.getrandbits(31)) for _ in range(GROUP)]
            for task in rng.choices(tasks, k=GROUPS_IN_A_BATCH)
        ]


async def rigged_batches(learner: HabitLearner, seed: int) -> Batches:
    """The draws of a proxy, whose live rigger does a round after each batch."""

    async def play_group(runner: EpisodeRunner, name: str) -> Sequence[Experience]:
        played = await together(runner.play(learner, "", 0, None, n, name) for n in range(GROUP))
        scored = [(r.verdict.score, r.episode_id) for r in played if r.verdict]
        return [Experience(score, learner.take_decisions(episode)) for score, episode in scored]

    async with running_env(f"{Desk.__module__}:Desk", []) as env, live_rigger(env.runner) as rigger:
        for batch in itertools.count():
            names = (f"{seed}-{batch}-{number}" for number in range(GROUPS_IN_A_BATCH))
            yield await together(play_group(env.runner, name) for name in names)
            await rigger.round()


@contextlib.asynccontextmanager
async def live_rigger(runner: EpisodeRunner) -> AsyncIterator[LiveRigger]:
    pool = Pool(runner, RigOptions(), lambda warning: print(warning, file=sys.stderr))
    rigger = await LiveRigger.take_over(pool, CurriculumBounds(["train"], (), None))
    async with contextlib.aclosing(rigger):
        yield rigger


async def train(learner: HabitLearner, batches: Batches, most: int) -> tuple[float, float]:
    """The rollouts until held-out success reaches the goal, and until every habit does too."""
    held_out, succeeds = await ExactSuccess.of("test"), math.inf
    async with contextlib.aclosing(batches):
        for spent in range(BATCH, most + 1, BATCH):
            learner.learn(await anext(batches))
            if held_out(learner.rates) >= GOAL:
                succeeds = min(succeeds, spent)
                if min(learner.rates.values()) >= GOAL:
                    return succeeds, spent
    return succeeds, math.inf


def summary(counts: Sequence[float]) -> str:
    return f"{statistics.median(counts):g} ({min(counts):g} to {max(counts):g})"


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tool_flaws.training", description=__doc__)
    parser.add_argument("--learning-rate", type=float, nargs="+", default=[3, 10, 30])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0, help="to tune, use 1000 or above")
    parser.add_argument("--rollouts", type=int, default=8192, help="the most for an arm and seed")
    parser.add_argument("--rare", choices=CarefulClerk.habits, default="retries", help="at 3%%")
    flags = parser.parse_args()
    flaws = dict.fromkeys(Clerk.flaws, _COMMON) | {flags.rare: _RARE}
    print(
        f"| Learning rate | Arm | Rollouts to {GOAL:.0%} held-out | To every habit at {GOAL:.0%} |"
    )
    print("|---|---|---|---|")
    for rate in flags.learning_rate:
        for arm, batches in {"bare": bare_batches, "rigged": rigged_batches}.items():
            results = []
            for seed in range(flags.first_seed, flags.first_seed + flags.seeds):
                learner = HabitLearner(flaws, rate)
                results.append(await train(learner, batches(learner, seed), flags.rollouts))
            cells = " | ".join(map(summary, zip(*results, strict=True)))
            print(f"| {rate:g} | {arm} | {cells} |", flush=True)


if __name__ == "__main__":
    run_async(main())
