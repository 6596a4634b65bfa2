"""The experiments, and the files that keep their finished runs."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from envrig_rigger.experiment.config import ExperimentConfig, load_config
from envrig_rigger.experiment.folder import Run
from envrig_rigger.experiment.results import ExperimentResults, summarize

FOLDER = Path(__file__).parent
# As `python -m learning.draw_levels` drew them.
LEVELS = (
    *("UnlockLocal", "PutNextS5N1", "OpenRedBlueDoorsDebug"),
    *("PutNextS7N4", "PutNextS6N3", "MoveTwoAcrossS5N2"),
)


@dataclass(frozen=True)
class Experiment:
    """One file of settings, with the changes that make it this experiment."""

    name: str
    file: str
    changes: dict[str, str] = field(default_factory=dict)

    def config(self, **changes: str) -> ExperimentConfig:
        return load_config(FOLDER / self.file, self.changes | changes)

    def finished(self, results: Path) -> dict[str, Run]:
        """By their names."""
        file = results / f"{self.name}.jsonl"
        lines = file.read_text().splitlines() if file.exists() else []
        return {run.name: run for run in map(Run.model_validate_json, lines)}

    def keep(self, run: Run, results: Path) -> None:
        """The learner's weights are left out."""
        results.mkdir(exist_ok=True)
        with (results / f"{self.name}.jsonl").open("a") as file:
            file.write(run.model_dump_json(exclude={"learner", "pending"}) + "\n")


EXPERIMENTS = {
    experiment.name: experiment
    for experiment in (
        *(Experiment(level, "babyai.yaml", {"options.levels": level}) for level in LEVELS),
        *(Experiment(name, f"{name}.yaml") for name in ("alfworld", "tau2", "language-model")),
    )
}


def results_so_far(results: Path) -> dict[str, ExperimentResults]:
    """Of the arms that have every seed, so that no figure rests on the runs that came first."""
    found = {}
    for name, experiment in EXPERIMENTS.items():
        config, runs = experiment.config(), experiment.finished(results).values()
        seeds = Counter(run.arm for run in runs)
        if complete := [run for run in runs if seeds[run.arm] == config.seeds]:
            found[name] = summarize(config, sorted(complete, key=lambda run: run.seed))
    return found
