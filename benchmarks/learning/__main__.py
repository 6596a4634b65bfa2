"""Does the runs of an experiment that `results/` lacks, and adds each one as it finishes.

PYTHONPATH=benchmarks python -m learning UnlockLocal --work /tmp/unlock
"""

import argparse
from pathlib import Path

from envrig_cli.running import run_async
from envrig_rigger.experiment.arm_names import WARM_START, starts_warm
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.folder import ExperimentFolder, Run
from envrig_rigger.experiment.run import run_experiment
from learning.experiments import EXPERIMENTS, FOLDER


def restore(finished: dict[str, Run], config: ExperimentConfig, folder: ExperimentFolder) -> None:
    """A warm start is done again if a run is yet to begin from it, since its weights are gone."""
    warm_arms = list(filter(starts_warm, config.arms))
    with folder.claim(config):
        for run in finished.values():
            is_needed = any(f"{arm}-{run.seed}" not in finished for arm in warm_arms)
            if not (
                folder.run(run.arm, run.seed).finished or (run.arm == WARM_START and is_needed)
            ):
                folder.save(run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=EXPERIMENTS)
    parser.add_argument("--work", type=Path, required=True, help="where unfinished runs are kept")
    parser.add_argument("--results", type=Path, default=FOLDER / "results")
    parser.add_argument("--arms", help="only these, with commas between them")
    parser.add_argument("--seeds", help="only this many")
    args = parser.parse_args()
    experiment, folder = EXPERIMENTS[args.name], ExperimentFolder(args.work)
    changes = {"arms": args.arms and f"[{args.arms}]", "seeds": args.seeds}
    config = experiment.config(**{key: value for key, value in changes.items() if value})
    restore(experiment.finished(args.results), config, folder)
    at_hand = ""

    def keep_finished() -> None:
        kept = experiment.finished(args.results)
        for arm, seed in ((arm, seed) for seed in range(config.seeds) for arm in config.rows):
            if f"{arm}-{seed}" not in kept and (run := folder.run(arm, seed)).finished:
                experiment.keep(run, args.results)

    def on_progress(done: int, total: int, run: str) -> None:
        nonlocal at_hand
        if run != at_hand:
            print(f"{args.name}: {(at_hand := run)}", flush=True)
            keep_finished()

    try:
        run_async(run_experiment(config, args.work, on_progress=on_progress, warn=print))
    finally:
        keep_finished()


if __name__ == "__main__":
    main()
