"""Turns the rows of a user's file into tasks."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envrig import SetupError, Task
from envrig.errors import suggest
from envrig_adapters.shared.rows import csv_rows, json_or_parquet_rows
from envrig_adapters.shared.splits import split_of

Row = dict[str, Any]
_ID_LENGTH = 12


class _BadRow(Exception):
    """The message never quotes a cell, which may hold an answer."""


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


def read_tasks(file: Path, columns: Columns, test_percent: int) -> list[Task]:
    """Each task's data is its row. Without a column for it, the split follows from the prompt."""
    tasks: dict[str, Task] = {}
    copies: Counter[str] = Counter()
    for place, row in _rows(file, columns):
        try:
            _require(row, columns)
            # Rows that ask the same thing share a split, or the held-out one would be trained on.
            key = hashlib.sha256(
                prompt_of(row[columns.prompt]).encode(errors="replace")
            ).hexdigest()
            copies[key] += 1
            own_id = key[:_ID_LENGTH] + f"-{copies[key]}" * (copies[key] > 1)
            if (task_id := _name(row[columns.id]) if columns.id else own_id) in tasks:
                raise _BadRow(f"an earlier row has the same {columns.id}")
        except _BadRow as problem:
            raise SetupError(f"{file}, {place}: {problem}") from None
        split = _name(row[columns.split]).lower() if columns.split else split_of(key, test_percent)
        cells = (row[column] for column in columns.tags)
        tags = [_name(x) for cell in cells for x in (cell if isinstance(cell, list) else [cell])]
        tasks[task_id] = Task(task_id, split, row, tags=list(filter(None, tags)))
    if not tasks:
        raise SetupError(f"{file} holds no row")
    return list(tasks.values())


def prompt_of(cell: Any) -> str:
    """A prompt is text, or a chat's messages, as trainers' data sets have it."""
    parts = cell if isinstance(cell, list) else [{"content": cell}]
    texts = [part.get("content") if isinstance(part, dict) else None for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise _BadRow("its prompt is neither text nor a list of messages with text")
    return "\n\n".join(map(str, texts))


def _rows(file: Path, columns: Columns) -> Iterator[tuple[str, Any]]:
    if not file.is_file():
        raise SetupError(f"there is no file {file}")
    if file.suffix.lower() in (".csv", ".tsv"):
        return csv_rows(file, columns.named)
    return json_or_parquet_rows(file, "parquet")


def _require(row: Any, columns: Columns) -> None:
    if not isinstance(row, dict):
        raise _BadRow("it is no JSON object")
    for column in columns.named:
        if column not in row:
            raise _BadRow(f"it has no column {column!r}; {suggest(column, row)}")
        if column not in columns.tags and row[column] in (None, "", []):
            raise _BadRow(f"its {column} is empty")


def _name(cell: Any) -> str:
    """A tool that passes whole numbers through floats writes 7 as 7.0."""
    is_whole = isinstance(cell, float) and cell.is_integer()
    return "" if cell is None else str(int(cell) if is_whole else cell).strip()
