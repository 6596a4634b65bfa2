"""Runs an experiment: does each run that is still to do, and reports on those that are done."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from envrig_common import fingerprints
from envrig_common.files import replace_file
from envrig_rigger.experiment.arm_names import WARM_START
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.folder import ExperimentFolder, Run
from envrig_rigger.experiment.jobs import complete_seed_apart
from envrig_rigger.experiment.learners.naming import check_learner
from envrig_rigger.experiment.page import render
from envrig_rigger.experiment.results import ExperimentResults, summarize
from envrig_rigger.experiment.worker import Worker, start_worker
from envrig_rigger.models.providers import names_model
from envrig_rigger.support.concurrency import together


async def run_experiment(
    config: ExperimentConfig,
    out: Path,
    keep_stores: bool = False,
    on_progress: Callable[[int, int, str], None] = lambda *_: None,
    warn: Callable[[str], None] = lambda _: None,
    jobs: int = 1,
) -> ExperimentResults:
    """`on_progress` gets the budget that is spent, its total, and the run at hand."""
    folder, seeds = ExperimentFolder(out), range(config.seeds)
    with folder.claim(config):
        runs = {(arm, seed): folder.run(arm, seed) for seed in seeds for arm in config.rows}

        def report() -> ExperimentResults:
            results = summarize(config, list(runs.values()))
            replace_file(folder.report, render(results))
            replace_file(folder.results, results.model_dump_json(indent=2) + "\n")
            return results

        def note(run: Run) -> None:
            runs[run.arm, run.seed] = run
            done = sum(min(each.spent(config), config.budget) for each in runs.values())
            total = config.budget * config.seeds * len(config.arms)
            on_progress(done, total, f"{run.arm}, seed {run.seed}")
            if run.finished:
                report()

        # The runs go seed by seed, so that whatever has finished can be compared.
        if waiting := sorted({run.seed for run in runs.values() if not run.finished}):
            check_learner(config)
        await _complete(config, folder, waiting, keep_stores, note, warn, jobs)
        return report()


async def _complete(
    config: ExperimentConfig,
    folder: ExperimentFolder,
    seeds: list[int],
    keep_stores: bool,
    on_progress: Callable[[Run], None],
    warn: Callable[[str], None],
    jobs: int,
) -> None:
    async with start_worker(config, folder) as worker:
        folder.require_same(_what_it_names(config, worker))
        if not seeds:
            return
        if WARM_START in config.rows:
            await worker.find_examples()
        if min(jobs, len(seeds)) == 1:
            for seed in seeds:
                await worker.complete_seed(seed, keep_stores, on_progress, warn)
            return
    places = asyncio.Semaphore(jobs)

    async def complete(seed: int) -> None:
        async with places:
            await complete_seed_apart(config, folder, seed, keep_stores, on_progress, warn)

    await together(map(complete, seeds))


def _what_it_names(config: ExperimentConfig, worker: Worker) -> dict[str, object]:
    """What may change while the experiment's file stays the same."""
    custom, designer = config.learner.custom, config.rigger.designer
    return {
        "the environment's code, options or tasks": worker.info.fingerprint,
        "the splits": [sorted(worker.tasks.train), worker.tasks.test],
        "the learner's code": custom and fingerprints.of_named_code(custom.class_),
        "the designer's code": names_model(designer) or fingerprints.of_named_code(designer),
    }
