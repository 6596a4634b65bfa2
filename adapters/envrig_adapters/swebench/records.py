"""Reads SWE-bench's records, in the forms in which they are published."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from envrig import SetupError, Task

_ENDINGS = (".parquet", ".jsonl", ".json")
_METADATA_FILES = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_Tests = Annotated[
    list[str], BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
]


class Record(BaseModel, frozen=True):
    """One SWE-bench task, with the fields that its data sets publish."""

    # These two go into the names of folders and images.
    instance_id: str = Field(pattern=r"^\w[\w.-]*$")
    repo: str = Field(pattern=r"^\w[\w.-]*/[\w.-]+$")
    # A number is refused here, since it cannot tell version 1.1 from 1.10.
    version: str
    base_commit: str = Field(pattern=r"^[0-9a-f]+$")
    problem_statement: str
    patch: str = Field(min_length=1)
    test_patch: str = Field(min_length=1)
    FAIL_TO_PASS: _Tests = Field(min_length=1)
    PASS_TO_PASS: _Tests


def load_tasks(data: Path | None, train: Path | None) -> list[Task]:
    """Reads the held-out and the training records. A record that is in both is in `train`."""
    trained = load_records(train) if train else {}
    records = (load_records(data) if data else {}) | trained
    return [
        Task(name, "train" if name in trained else "test", data=record, tags=(record.repo,))
        for name, record in records.items()
    ]


def load_records(path: Path) -> dict[str, Record]:
    records: dict[str, Record] = {}
    for file in data_files(path):
        for place, row in _rows(file):
            try:
                record = Record.model_validate(row)
            except ValidationError as error:
                problem = error.errors()[0]
                field = ".".join(map(str, problem["loc"])) or "the record"
                raise SetupError(f"{file}, {place}: {field}: {problem['msg']}") from None
            if records.setdefault(record.instance_id, record) != record:
                raise SetupError(f"{file}, {place}: another record is also {record.instance_id}")
    if not records:
        raise SetupError(f"{path} holds no records")
    return records


def data_files(path: Path) -> list[Path]:
    """Lists the files to read. Of a download with several splits, those are the `test` files."""
    if not path.exists():
        raise SetupError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    for ending in _ENDINGS:
        files = [
            file
            for file in sorted(path.rglob(f"*{ending}"))
            if file.name not in _METADATA_FILES
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if files:
            return [file for file in files if file.name.startswith(("test-", "test."))] or files
    raise SetupError(f"{path} holds no {', '.join(_ENDINGS)} file")


def _rows(file: Path) -> Iterator[tuple[str, Any]]:
    """Yields each row with its place, such as `line 3`, for error messages."""
    try:
        content = file.read_bytes()
        if content.startswith(b"version https://git-lfs"):
            raise SetupError(f"{file} is only a pointer to the data; run: git lfs pull")
        if file.suffix.lower() == ".parquet":
            yield from _numbered(_parquet_rows(file))
        else:
            yield from _json_rows(file, content.decode(json.detect_encoding(content)))
    except (OSError, ValueError) as error:
        raise SetupError(f"{file} is not readable as Parquet or JSON: {error}") from None


def _parquet_rows(file: Path) -> list[Any]:
    try:
        from pyarrow import parquet
    except ImportError:
        raise SetupError("Parquet needs the extra: pip install '.[swebench]'") from None
    return list(parquet.read_table(file).to_pylist())


def _json_rows(file: Path, text: str) -> Iterator[tuple[str, Any]]:
    try:
        whole = json.loads(text)
    except json.JSONDecodeError as error:
        if text.strip() and error.msg != "Extra data":
            raise
    else:
        if isinstance(whole, dict) and all(isinstance(row, dict) for row in whole.values()):
            whole = list(whole.values())
        yield from _numbered(whole if isinstance(whole, list) else [whole])
        return
    # Not splitlines(), which also splits at characters that JSON allows within a string.
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield f"line {number}", json.loads(line)
        except json.JSONDecodeError as error:
            raise SetupError(f"{file}, line {number}: not JSON: {error.msg}") from None


def _numbered(rows: list[Any]) -> Iterator[tuple[str, Any]]:
    return ((f"record {number}", row) for number, row in enumerate(rows, 1))
