"""Reads SpreadsheetBench's sets, as its archives unpack."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from envrig import SetupError
from envrig_common.file_names import glob_any_case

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

    id: str
    instruction: str
    kind: str
    position: str
    cases: list[WorkbookPair]
    is_excluded: bool


class _Record(BaseModel, coerce_numbers_to_str=True):
    """One entry of `dataset.json`."""

    id: str
    instruction: str
    instruction_type: str
    answer_position: str
    spreadsheet_path: str = ""
    exclude: str | bool | None = None


def find_sets(data: Path | None) -> list[Path]:
    """The folder itself if it is a set, or else the sets in it, the Verified one first."""
    if data is None:
        return []
    if (data := data.expanduser()).name.lower() == _INDEX:
        data = data.parent
    indexes = glob_any_case(data, _INDEX) or glob_any_case(data, f"*/{_INDEX}")
    sets = (index.parent for index in indexes)
    return sorted(sets, key=lambda folder: ("verified" not in folder.name.lower(), folder))


def read_problems(sets: list[Path]) -> dict[str, SpreadsheetProblem]:
    """By their task ids. The sets share ids, so those of all but the first are `SET/ID`."""
    problems: dict[str, SpreadsheetProblem] = {}
    for folder in sets:
        prefix = "" if folder == sets[0] else f"{folder.name}/"
        index = glob_any_case(folder, _INDEX)[0]
        for record in _records(index):
            if prefix + record.id in problems:
                raise SetupError(f"{index} has the id {record.id!r} twice")
            problems[prefix + record.id] = SpreadsheetProblem(
                record.id,
                record.instruction,
                record.instruction_type,
                record.answer_position,
                _cases(folder / (record.spreadsheet_path or f"spreadsheet/{record.id}")),
                is_excluded=bool(record.exclude),
            )
    return problems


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
    files = [file for file in glob_any_case(folder, "*.xlsx") if file.name[0] != "~"]
    inputs, goldens = (
        [file for file in files if file.stem.strip().lower().rpartition("_")[2] in endings]
        for endings in (_INPUTS, _GOLDENS)
    )
    if not inputs or len(inputs) != len(goldens):
        found = f"{len(inputs)} input and {len(goldens)} answer workbooks"
        raise SetupError(f"{folder} has {found}; unpack the set again")
    return [WorkbookPair(*pair) for pair in zip(inputs, goldens, strict=True)]
