"""An experiment's folder: its settings, and how far each run has come."""

import contextlib
import fcntl
import functools
import operator
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from envrig import Action, SetupError
from envrig_common import fingerprints
from envrig_common.files import replace_file, writing_errors
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.history import PlayedBatch

M = TypeVar("M", bound=BaseModel)
# Changing these changes no run, so a finished experiment can be extended.
_FREE_SETTINGS = {"arms", "seeds", "concurrency", "max_episodes"}
# These are hashed apart from their parents, whose hashes must stay what every release has stored.
_HASHED_APART = ["learner.custom", "learner.trl", "learner.skills.bank", "rigger.search_steps"]


class EvaluationPoint(BaseModel):
    """One evaluation, and the training since the one before."""

    rollouts: int
    steps: int | None = None
    """The policy's steps in training, since the start. An older release did not count them."""
    successes: int = 0
    scored: int = 0
    faults: int = 0
    steps_to_success: float | None = None
    groups: int = 0
    mixed_groups: int = 0
    harnessed_groups: int = 0
    training_faults: int = 0


class Run(BaseModel):
    """One arm with one seed. "untrained" and "warm-start" have a single point."""

    version: Literal[1] = 1
    arm: str
    seed: int
    batches: int = 0
    points: list[EvaluationPoint] = []
    pending: EvaluationPoint = EvaluationPoint(rollouts=0)
    """The training since the last point."""
    finished: bool = False
    facts: dict[str, int] = {}
    check_steps: int | None = None
    """The environment's steps in replays, searches and free checks, if they were counted."""
    examples: int = 0
    learner: Any = None

    @property
    def name(self) -> str:
        return f"{self.arm}-{self.seed}"

    def spent(self, config: ExperimentConfig) -> int:
        """In the unit of the budget."""
        return self.pending.rollouts if config.rollouts else self.pending.steps or 0


class SolvedTask(BaseModel):
    """A task's grounded solution, or no actions, and the steps that looking for it took."""

    actions: list[Action]
    check_steps: int


class Examples(BaseModel):
    """The solutions that every seed's warm start imitates, by task."""

    version: Literal[1] = 1
    tasks: dict[str, SolvedTask] = {}


class _Settings(BaseModel):
    """The content of `experiment.json`: a hash of each setting that must not change."""

    version: Literal[1, 2] = 2
    hashes: dict[str, str]
    """From version 2 on, these include the hashes of what the settings name."""


class ExperimentFolder:
    """The `--out` folder of an experiment."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.results = path / "results.json"
        self.report = path / "report.html"
        self._runs = path / "runs"
        self._settings = path / "experiment.json"

    @contextlib.contextmanager
    def claim(self, config: ExperimentConfig) -> Iterator[None]:
        """Holds the folder, which must be new or hold this same experiment."""
        with contextlib.ExitStack() as resources:
            taken = [file.name for file in (self.results, self.report) if file.exists()]
            if taken and not self._settings.exists():
                raise SetupError(f"{self.path} has a {taken[0]} already; choose another --out")
            try:
                self._runs.mkdir(parents=True, exist_ok=True)
                lock = resources.enter_context((self._runs / "lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SetupError(f"another run is writing to {self.path}") from None
            except OSError as error:
                raise SetupError(f"cannot write to {self.path}: {error.strerror}") from None
            self.require_same(_fixed_settings(config))
            yield

    def require_same(self, facts: dict[str, Any]) -> None:
        """Records the facts, and refuses any that the runs so far were not made under."""
        # They are hashed, since options and addresses may hold secrets.
        now = {key: fingerprints.digest(value) for key, value in facts.items()}
        # With no run saved, an earlier try most likely failed on a mistake that is now mended.
        then = _read(self._settings, _Settings).hashes if self._settings.exists() else {}
        changed = [key for key in now if then.get(key, now[key]) != now[key]]
        if changed and any(self._runs.glob("*.json")):
            raise SetupError(
                f"{self.path} holds an experiment that differs in: {', '.join(changed)}. "
                "Repeat its command to resume it, or choose another --out"
            )
        replace_file(self._settings, _Settings(hashes=then | now).model_dump_json(indent=2) + "\n")

    def run(self, arm: str, seed: int) -> Run:
        new = Run(arm=arm, seed=seed, pending=EvaluationPoint(rollouts=0, steps=0), check_steps=0)
        file = self._runs / f"{new.name}.json"
        return _read(file, Run) if file.exists() else new

    def save(self, run: Run) -> None:
        replace_file(self._runs / f"{run.name}.json", run.model_dump_json())
        current = self.checkpoint(run)
        for earlier in set(current.parent.glob("learner-*")) - {current}:
            shutil.rmtree(earlier)

    def checkpoint(self, run: Run) -> Path:
        """A learner's own files. Each save has a new folder, so that a kill spoils none in use."""
        return self._runs / run.name / f"learner-{run.batches}-{len(run.points)}"

    def save_batch(self, run: Run, batch: PlayedBatch) -> None:
        file = self._batch(run, run.batches)
        with writing_errors(file):
            file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, batch.model_dump_json())

    def has_history(self, run: Run) -> bool:
        """False for a run that an older release began."""
        return all(self._batch(run, number).exists() for number in range(run.batches))

    def history(self, run: Run) -> list[PlayedBatch]:
        numbers = range(run.batches if self.has_history(run) else 0)
        return [_read(self._batch(run, number), PlayedBatch) for number in numbers]

    def drop_history(self, run: Run) -> None:
        batches = self._batch(run, 0).parent
        shutil.rmtree(batches, ignore_errors=True)
        with contextlib.suppress(OSError):  # It stays if the learner has files there.
            batches.parent.rmdir()

    def examples(self) -> Examples:
        file = self._runs / "examples.json"
        return _read(file, Examples) if file.exists() else Examples()

    def save_examples(self, examples: Examples) -> None:
        replace_file(self._runs / "examples.json", examples.model_dump_json())

    def designs(self, run: Run) -> Path:
        return self._runs / f"{run.name}.designs"

    def store(self, name: str) -> Path:
        return self._runs / f"{name}.db"

    def empty_store(self, store: Path) -> None:
        """Its lock stays, since the proxy of a run that was just killed may still hold it."""
        for ending in ("", "-wal", "-shm"):
            Path(f"{store}{ending}").unlink(missing_ok=True)

    def drop_store(self, store: Path) -> None:
        self.empty_store(store)
        Path(f"{store}-lock").unlink(missing_ok=True)

    def _batch(self, run: Run, number: int) -> Path:
        return self._runs / run.name / "batches" / f"{number}.json"


def _fixed_settings(config: ExperimentConfig) -> dict[str, Any]:
    settings = config.model_dump(exclude=_FREE_SETTINGS)
    for path in _HASHED_APART:
        *parents, key = path.split(".")
        parent = functools.reduce(operator.getitem, parents, settings)
        settings[path] = parent and parent.pop(key)
    return settings


def _read(file: Path, model: type[M]) -> M:
    try:
        return model.model_validate_json(file.read_bytes())
    except ValidationError as error:
        if any(details["loc"] == ("version",) for details in error.errors()):
            raise SetupError(f"{file} is of another version of envrig; upgrade it") from None
        raise SetupError(f"{file} is damaged; delete it to do its work again") from None
