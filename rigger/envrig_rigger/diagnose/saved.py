"""Reads the output folder of `envrig rig`, and changes nothing in it."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from envrig import Action, SetupError
from envrig_common.json_lines import decode_lines
from envrig_common.pages.proofs import ProofRow
from envrig_common.rigger_output import SUMMARY_VERSION
from envrig_rigger.diagnose.weaknesses import Weakness, WeaknessExample
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn
from envrig_rigger.records import TaskRecord
from envrig_rigger.support import journal


class _Step(BaseModel):
    """One step of an example."""

    step: int
    action: Action
    observation: str


class _Example(BaseModel):
    """An example of a weakness."""

    task: str
    steps: list[_Step]
    opening: str = ""
    decisive_step: int | None = None
    remark: str = ""
    proof: list[ProofRow] = []
    proven: bool = False

    def restored(self) -> WeaknessExample:
        turns = [
            TracedTurn(step.action, TracedObservation(step.observation)) for step in self.steps
        ]
        first = self.steps[0].step if self.steps else 1
        proof: dict[str, Any] = {"remark": self.remark, "proof": self.proof, "proven": self.proven}
        return WeaknessExample(self.task, first, turns, self.decisive_step, self.opening, **proof)


class _Weakness(BaseModel):
    """A weakness as the summary has it."""

    name: str
    meaning: str
    verb: str
    cost: float
    rollouts: int
    repaired: int = 0
    proven: int = 0
    tasks: list[str]
    examples: list[_Example]
    explanation: str


class _Summary(BaseModel):
    """The keys of `summary.json` that hold the diagnosis."""

    version: int
    weaknesses: list[_Weakness]


class _Line(BaseModel):
    """A line of the journal: its header, or a piece of work."""

    version: int = journal.VERSION
    settings: dict[str, Any] = {}
    key: str | None = None
    value: Any = None


def saved_weaknesses(folder: Path) -> list[Weakness] | None:
    """The diagnosis that the run ended with, or None if it has not ended. Raises SetupError."""
    if not (file := folder / "summary.json").exists():
        return None
    try:
        summary = _Summary.model_validate_json(_read(file).decode("utf-8-sig", "replace"))
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise SetupError(f"{file} is no summary of `envrig rig`: {problem}") from None
    _check_version(file, summary.version, SUMMARY_VERSION)
    return [
        Weakness(
            **saved.model_dump(exclude={"examples"}),
            examples=[e.restored() for e in saved.examples],
        )
        for saved in summary.weaknesses
    ]


def saved_rollouts(folder: Path) -> tuple[str, list[TaskRecord]]:
    """The environment's name, and the bare rollouts and their repairs. Raises SetupError."""
    file, env = folder / "journal.jsonl", ""
    records: dict[tuple[str, str], TaskRecord] = {}
    # Whatever follows the last line break is still being written, or was cut short.
    for number, entry in decode_lines(_read(file).split(b"\n")[:-1]):
        try:
            line = _Line.model_validate(entry)
            _check_version(file, line.version, journal.VERSION)
            env = env or line.settings["the environment"][0]
            match (line.key or "").split(" ", 4):
                case ["rollout", seed, "bare", _, task]:
                    record = records.setdefault((task, seed), TaskRecord(task, int(seed)))
                    record.bare.traces.append(Trace.from_json(line.value))
                case ["repair", digest, seed, *words] if line.value is not None:
                    repaired = [Action(**action) for action in line.value]
                    records[" ".join(words), seed].repairs[digest] = repaired
        except (ValueError, LookupError, TypeError):
            raise SetupError(f"{file}:{number} is damaged") from None
    return env, [record for record in records.values() if record.bare.scored]


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        hint = "name the --out folder of `envrig rig`, or give --store or --traces"
        raise SetupError(f"cannot read {file}: {error.strerror}; {hint}") from None


def _check_version(file: Path, found: int, known: int) -> None:
    if found not in range(1, known + 1):
        raise SetupError(
            f"{file} has version {found}, and this envrig reads {known}; upgrade envrig"
        )
