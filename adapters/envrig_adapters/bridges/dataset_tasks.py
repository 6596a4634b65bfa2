"""Turns the rows of a user's file into tasks."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envrig import SetupError, Task
from envrig.errors import suggest
from envrig_adapters.bridges.dataset_cells import (
    BadRow,
    Prompt,
    Row,
    as_name,
    cell_of,
    has_cell,
    names_in,
)
from envrig_adapters.bridges.dataset_splits import SPLIT, as_marked, is_evaluation, without_leaks
from envrig_adapters.shared.rows import csv_rows, json_or_parquet_rows
from envrig_adapters.shared.splits import split_of

_ID_LENGTH = 12


@dataclass(frozen=True)
class Columns:
    """What the user's options call each column. Only `prompt` need be there."""

    prompt: str
    id: str | None
    split: str | None
    answer: str | None
    tags: Sequence[str]

    @property
    def named(self) -> list[str]:
        return [*filter(None, [self.prompt, self.id, self.split, self.answer]), *self.tags]


def read_tasks(
    file: Path, columns: Columns, test_percent: int, held_out: Collection[str] = ()
) -> list[Task]:
    """Each task's data is its row. `held_out` names the evaluation splits, if the user does."""
    tasks: dict[str, Task] = {}
    questions: dict[str, str] = {}
    copies: Counter[str] = Counter()
    for place, row in _rows(file, columns):
        try:
            _require(row, columns)
            prompt = Prompt(cell_of(row, columns.prompt))
            key = hashlib.sha256(prompt.text.encode(errors="replace")).hexdigest()
            copies[key] += 1
            own_id = key[:_ID_LENGTH] + f"-{copies[key]}" * (copies[key] > 1)
            if (task_id := as_name(cell_of(row, columns.id)) if columns.id else own_id) in tasks:
                raise BadRow(f"an earlier row has the same {columns.id}")
        except BadRow as problem:
            raise SetupError(f"{file}, {place}: {problem}") from None
        cells = (cell_of(row, column) for column in columns.tags)
        tags = [as_name(x) for cell in cells for x in (cell if isinstance(cell, list) else [cell])]
        tasks[task_id] = Task(task_id, split_of(key, test_percent), row, list(filter(None, tags)))
        questions[task_id] = prompt.question
    if not tasks:
        raise SetupError(f"{file} holds no row")
    marked = as_marked(list(tasks.values()), columns.split, held_out)
    return without_leaks(marked, questions, held_out)


def _rows(file: Path, columns: Columns) -> Iterator[tuple[str, Any]]:
    if not file.is_file():
        raise SetupError(f"there is no file {file}")
    if file.suffix.lower() in (".csv", ".tsv"):
        return csv_rows(file, columns.named)
    return json_or_parquet_rows(file, "parquet", lambda whole: _rows_under_keys(whole, columns))


def _rows_under_keys(whole: Row, columns: Columns) -> list[Any]:
    """The rows of an object that is itself a row, or that has lists of them under its keys."""
    if has_cell(whole, columns.prompt):
        return [whole]
    lists = {
        name: cell
        for name in names_in(whole)
        if isinstance(cell := cell_of(whole, name), list) and cell and isinstance(cell[0], dict)
    }
    asking = {name: rows for name, rows in lists.items() if has_cell(rows[0], columns.prompt)}
    if not asking:
        # The longest list makes the error name the columns that its rows do have.
        is_by_id = any(has_cell(cell, columns.prompt) for cell in whole.values())
        return [] if is_by_id else max(lists.values(), key=len, default=[])
    # Keys such as `train` and `test` say which split their rows are of.
    splits = {name: name.rpartition(".")[2].lower() for name in asking}
    is_marked = len(asking) > 1 or any(map(is_evaluation, splits.values()))
    return [
        {SPLIT: splits[name]} | row if is_marked and isinstance(row, dict) else row
        for name, rows in asking.items()
        for row in rows
    ]


def _require(row: Any, columns: Columns) -> None:
    if not isinstance(row, dict):
        raise BadRow("it is no JSON object")
    for column in columns.named:
        if not has_cell(row, column):
            raise BadRow(f"it has no column {column!r}; {suggest(column, names_in(row))}")
        if column not in columns.tags and cell_of(row, column) in (None, "", []):
            raise BadRow(f"its {column} is empty")
    if isinstance(cell := cell_of(row, columns.prompt), dict):
        inner = ", ".join(f"{columns.prompt}.{name}" for name in cell)
        raise BadRow(f"its {columns.prompt} is an object; name one of {inner}")
