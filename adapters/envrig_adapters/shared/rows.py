"""Reads the rows of a JSON, JSON Lines, CSV or Parquet file, as people save them.

Each row comes with its place, such as `line 3`, for error messages.
"""

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from envrig import SetupError
from envrig.errors import from_extra
from envrig_common.json_lines import decode_lines

_LONGEST_CELL = 2**30


def json_or_parquet_rows(
    file: Path, extra: str, unwrap: Callable[[dict[str, Any]], list[Any]] = lambda _: []
) -> Iterator[tuple[str, Any]]:
    """`extra` is the one to name if Parquet cannot be read.

    `unwrap` gives the rows that lie under the keys of a file's one JSON object, if there are any.
    """
    try:
        content = _content(file)
        if file.suffix.lower() == ".parquet":
            yield from _numbered(_parquet_rows(file, extra))
        else:
            yield from _json_rows(file, content.decode(json.detect_encoding(content)), unwrap)
    except (OSError, ValueError) as error:
        raise SetupError(f"{file} is not readable as Parquet or JSON: {error}") from None


def csv_rows(file: Path, columns: Sequence[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """The header is the first line that has all these columns, in any case."""
    text, wanted = _text_of(file), {column.lower(): column for column in columns}
    csv.field_size_limit(_LONGEST_CELL)
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
        try:
            # A spreadsheet may have put a title, or a line `sep=;`, above the header.
            lines = ([wanted.get(c.strip().lower(), c.strip()) for c in row] for row in rows)
            header = next((line for line in lines if _has_all(line, columns)), None)
        except csv.Error:
            continue
        if header:
            break
    else:
        raise SetupError(f"{file} has no header with the columns {', '.join(columns)}")
    try:
        if twice := next((name for name in header if name and header.count(name) > 1), None):
            raise csv.Error(f"the column {twice} comes twice")
        for row in filter(lambda row: "".join(row).strip(), rows):
            if "".join(row[len(header) :]).strip():
                raise csv.Error("it has more cells than the header; quote those with a comma")
            cells = dict(zip(header, map(str.strip, row), strict=False))
            yield f"line {rows.line_num}", {name: cells.get(name, "") for name in header if name}
    except csv.Error as error:
        raise SetupError(f"{file}, line {rows.line_num}: {error}") from None


def _has_all(header: list[str], columns: Sequence[str]) -> bool:
    """A dotted name may lead into the JSON of a cell."""
    return all(name in header or name.partition(".")[0] in header for name in columns)


def _content(file: Path) -> bytes:
    content = file.read_bytes()
    if content.startswith(b"version https://git-lfs"):
        raise SetupError(f"{file} is only a pointer to the data; run: git lfs pull")
    return content


def _text_of(file: Path) -> str:
    content = _content(file)
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    try:
        return content.decode(encoding).replace("\r\n", "\n")
    except UnicodeError:
        raise SetupError(f"{file} is not in UTF-8; save it as CSV UTF-8") from None


def _parquet_rows(file: Path, extra: str) -> list[Any]:
    with from_extra(extra):
        from pyarrow import parquet
    return list(parquet.read_table(file).to_pylist())


def _json_rows(
    file: Path, text: str, unwrap: Callable[[dict[str, Any]], list[Any]]
) -> Iterator[tuple[str, Any]]:
    try:
        whole = json.loads(text)
    except json.JSONDecodeError as error:
        if text.strip() and error.msg != "Extra data":
            raise
    else:
        if isinstance(whole, dict) and (rows := unwrap(whole)):
            whole = rows
        elif isinstance(whole, dict) and all(isinstance(row, dict) for row in whole.values()):
            whole = list(whole.values())
        yield from _numbered(whole if isinstance(whole, list) else [whole])
        return
    for number, row in decode_lines(text):
        if isinstance(row, Exception):
            raise SetupError(f"{file}, line {number}: not JSON: {getattr(row, 'msg', row)}")
        yield f"line {number}", row


def _numbered(rows: list[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"record {number}", row) for number, row in enumerate(rows, 1))
