"""Draws the BabyAI levels of the experiment, by their training tasks alone.

It goes through all levels in a shuffled order, and takes the first six that qualify.

    PYTHONPATH=benchmarks python -m learning.draw_levels
"""

import random
import tempfile
from pathlib import Path

from envrig_adapters.babyai import BabyAI
from envrig_adapters.babyai.levels import level_specs
from envrig_cli.running import run_async
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.run import run_experiment
from learning.experiments import Experiment

LEVELS, SEED, TASKS = 6, 0, 50
# Most mazes need far more steps than the experiment allows, and no training could win those.
LEAST_SOLVABLE = 0.8
MOST_BARE = 0.5


def settings(level: str) -> ExperimentConfig:
    experiment = Experiment(level, "babyai.yaml", {"options.levels": level})
    return experiment.config(validation=str(TASKS), arms="[static]", seeds="1", evaluations="1")


def solvable_share(level: str) -> float:
    """How many of its tasks BabyAI's own bot solves within the experiment's step limit."""
    limit, solved = settings(level).options["max_steps"], 0
    for task in BabyAI([level], train=TASKS, test=0).tasks():
        env = BabyAI([level])
        env.reset(task, 0)
        for _ in range(limit):
            if not (action := env.expert()):
                break
            env.act(**action.args)
        solved += env.verify().success
    return solved / TASKS


def bare_success(level: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        results = run_async(run_experiment(settings(level), Path(out)))
    return results.arms["static"].success.mean or 0


def main() -> None:
    levels, drawn = sorted(level_specs()), list[str]()
    random.Random(SEED).shuffle(levels)
    for level in levels:
        solvable = solvable_share(level)
        bare = bare_success(level) if solvable >= LEAST_SOLVABLE else None
        print(f"{level}: solvable {solvable:.0%}", "" if bare is None else f"bare {bare:.0%}")
        if bare is not None and bare < MOST_BARE:
            drawn.append(level)
        if len(drawn) == LEVELS:
            break
    print("Drawn:", *drawn)


if __name__ == "__main__":
    main()
