"""The option `splits`: a folder of lists of task ids, in place of an environment's own splits."""

import dataclasses
import json
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from envrig import SetupError, Task
from envrig.errors import suggest
from envrig_common.file_names import glob_any_case

OPTION = "splits"


def as_listed(tasks: Mapping[str, Task], folder: Path) -> dict[str, Task]:
    """Only the tasks that are listed, each in the split of its list."""
    listed: dict[str, Task] = {}
    for split, file in _lists(folder).items():
        if not (ids := _ids(file, tasks)):
            raise SetupError(f"{file} lists no task")
        for task_id in ids:
            if task_id not in tasks:
                fix = suggest(task_id, tasks)
                raise SetupError(f"{file} lists {task_id!r}, which is no task; {fix}")
            task = listed.setdefault(task_id, dataclasses.replace(tasks[task_id], split=split))
            if task.split != split:
                raise SetupError(f"the task {task_id!r} is listed in {task.split} and in {split}")
    if not listed:
        raise SetupError(f"{folder} lists no task; give a folder with train.txt and test.txt")
    return listed


def _lists(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for split, file in _files(folder):
        if files.setdefault(split.lower(), file) != file:
            raise SetupError(f"{folder} has two lists of the split {split}")
    return files


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    yield from ((file.stem, file) for file in glob_any_case(folder, "*.txt"))
    # As google-research/envharness keeps them.
    yield from ((file.parent.name, file) for file in glob_any_case(folder, "*/items.json"))


def _ids(file: Path, known: Container[str]) -> list[str]:
    content = file.read_bytes()
    try:
        text = content.decode(json.detect_encoding(content))
        if file.suffix.lower() == ".json":
            return [str(item["id"]) for item in json.loads(text)]
    except UnicodeDecodeError:
        raise SetupError(f"{file} is not UTF-8; save it so") from None
    except (ValueError, LookupError, TypeError):
        raise SetupError(f"{file} must be a JSON list of objects, each with an `id`") from None
    # An id may itself hold a comma.
    rows = ([line] if line.strip() in known else line.split(",") for line in text.splitlines())
    return [task_id for row in rows for cell in row if (task_id := cell.strip())]
