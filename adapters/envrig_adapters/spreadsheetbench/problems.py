"""Reads SpreadsheetBench's sets, as its archives unpack."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from envrig import SetupError, Task
from envrig_adapters.shared.splits import split_of

_INDEX = "dataset.json"
FIX = f"pass --data with the folder that holds SpreadsheetBench's {_INDEX}"
_INPUTS = ("input", "init", "initial")
_GOLDENS = ("answer", "golden")


@dataclass(frozen=True)
class WorkbookPair:
    """One test case: the workbook that is given, and the golden one, which has the answer."""

    input: Path
    golden: Path


@dataclass(frozen=True)
class SpreadsheetProblem:
    """One task: a request, the cells that its answer goes into, and its test cases."""

    instruction: str
    kind: str
    position: str
    cases: list[WorkbookPair]


class _Record(BaseModel, coerce_numbers_to_str=True):
    """One entry of `dataset.json`."""

    id: str
    instruction: str
    instruction_type: str
    answer_position: str
    spreadsheet_path: str = ""


def find_sets(data: Path | None) -> list[Path]:
    """The folder itself if it is a set, or else the sets in it, the Verified one first."""
    if data is None:
        return []
    if (data := data.expanduser()).name == _INDEX:
        data = data.parent
    found = [*data.glob(_INDEX)] or data.glob(f"*/{_INDEX}")
    return sorted((index.parent for index in found), key=lambda s: ("verified" not in s.name, s))


def read_tasks(sets: list[Path], test_percent: int) -> list[Task]:
    """Reads every set. The sets share ids, so those of all but the first are `SET/ID`."""
    tasks = []
    for folder in sets:
        prefix = "" if folder == sets[0] else f"{folder.name}/"
        for record in _records(folder / _INDEX):
            cases = _cases(folder / (record.spreadsheet_path or f"spreadsheet/{record.id}"))
            problem = SpreadsheetProblem(
                record.instruction, record.instruction_type, record.answer_position, cases
            )
            split = split_of(record.id, test_percent)
            tasks.append(Task(prefix + record.id, split, problem, tags=(problem.kind,)))
    return tasks


def _records(index: Path) -> list[_Record]:
    try:
        listed = json.loads(index.read_bytes())
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read {index}: {error}") from None
    if not isinstance(listed, list):
        raise SetupError(f"{index} must hold a list of tasks")
    records: list[_Record] = []
    try:
        for record in listed:
            records.append(_Record.model_validate(record))
    except ValidationError as error:
        first = error.errors()[0]
        where = ", ".join([f"task {len(records) + 1}", *map(str, first["loc"])])
        raise SetupError(f"{index}, {where}: {first['msg']}") from None
    return records


def _cases(folder: Path) -> list[WorkbookPair]:
    """Tells inputs from goldens by a name's last word, since the rest is sometimes wrong."""
    files = sorted(file for file in folder.glob("*.xlsx") if file.name[0] not in "~.")
    inputs, goldens = (
        [file for file in files if file.stem.strip().rpartition("_")[2] in endings]
        for endings in (_INPUTS, _GOLDENS)
    )
    if not inputs or len(inputs) != len(goldens):
        found = f"{len(inputs)} input and {len(goldens)} answer workbooks"
        raise SetupError(f"{folder} has {found}; unpack the set again")
    return [WorkbookPair(*pair) for pair in zip(inputs, goldens, strict=True)]
