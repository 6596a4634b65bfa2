"""Reads SWE-bench's records, in the forms in which they are published."""

import json
import re
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from envrig import SetupError, Task
from envrig_adapters.shared.rows import json_or_parquet_rows
from envrig_adapters.shared.splits import without_overlap, wording
from envrig_common.file_names import glob_any_case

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
    trained = load_records(train, "train") if train else {}
    records = (load_records(data) if data else {}) | trained
    tasks = [
        Task(name, "train" if name in trained else "test", data=record, tags=(record.repo,))
        for name, record in records.items()
    ]
    # Several pull requests, each a record of its own, may answer one issue.
    return without_overlap(tasks, lambda task: wording(task.data.problem_statement))


def load_records(path: Path, split: str = "test") -> dict[str, Record]:
    records: dict[str, Record] = {}
    for file in data_files(path, split):
        for place, row in json_or_parquet_rows(file, "swebench"):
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


def data_files(path: Path, split: str = "test") -> list[Path]:
    """Lists the files to read. Of a download, those are the files of `split`, or else of `test`."""
    if not path.exists():
        raise SetupError(f"{path} does not exist")
    if not path.is_dir():
        return [path]
    for ending in _ENDINGS:
        files = [
            file
            for file in glob_any_case(path, f"**/*{ending}")
            if file.name.lower() not in _METADATA_FILES
        ]
        if files:
            return _of_split(split, files, path) or _of_split("test", files, path) or files
    raise SetupError(f"{path} holds no {', '.join(_ENDINGS)} file")


def _of_split(split: str, files: list[Path], download: Path) -> list[Path]:
    """Those in a folder of that name, or whose own name begins with it."""
    mark = re.compile(rf"(^|/){split}[-./]", re.IGNORECASE)
    return [file for file in files if mark.search(file.relative_to(download).as_posix())]
