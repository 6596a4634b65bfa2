"""Draws the BabyAI levels of the experiment, by their training tasks alone.

It goes through all levels in a shuffled order, and takes the first six that qualify.

    python benchmarks/learning/draw_levels.py
"""

import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from envrig_adapters.babyai import BabyAI
from envrig_adapters.babyai.levels import level_specs

EXPERIMENT = Path(__file__).with_name("babyai.yaml")
LEVELS, SEED, TASKS = 6, 0, 50
# Most mazes need far more steps than the experiment allows, and no training could win those.
LEAST_SOLVABLE = 0.8
MOST_BARE = 0.5


def solvable_share(level: str) -> float:
    """How many of its tasks BabyAI's own bot solves within the experiment's step limit."""
    limit, solved = yaml.safe_load(EXPERIMENT.read_text())["options"]["max_steps"], 0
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
    changes = [f"options.levels={level}", f"validation={TASKS}", "arms=[static]", "seeds=1"]
    flags = [flag for change in [*changes, "evaluations=1"] for flag in ("--set", change)]
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "envrig_cli", "experiment", EXPERIMENT, "--out", out]
        done = subprocess.run([*command, *flags, "--json"], check=True, stdout=subprocess.PIPE)
    return float(json.loads(done.stdout)["arms"]["static"]["success"]["mean"])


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
