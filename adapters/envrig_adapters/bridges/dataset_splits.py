"""Finds the splits that a file gives its rows, and keeps held-out questions from training."""

import dataclasses
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from envrig import Task
from envrig_adapters.bridges.dataset_cells import as_name, cell_of, has_cell, names_in

SPLIT = "split"
# The names by which Hugging Face's `datasets` knows splits.
_TRAINING = {"train", "training"}
_EVALUATION = {"test", "testing", "eval", "evaluation", "validation", "valid", "dev", "val"}
_SEPARATOR = re.compile(r"[-_. ]")
log = logging.getLogger(__name__)


def is_evaluation(split: str) -> bool:
    return _SEPARATOR.split(split)[0] in _EVALUATION


def is_evaluation_file(file: Path) -> bool:
    """Whether its name ends in a split's, like gsm8k_test.jsonl or test-00000-of-00001.parquet."""
    name = re.sub(r"-\d+-of-\d+.*", "", file.stem.lower())
    return _SEPARATOR.split(name)[-1] in _EVALUATION


def as_marked(
    tasks: Sequence[Task], column: str | None, held_out: Collection[str]
) -> Sequence[Task]:
    """Gives each task the split that its row names. One whose row names none keeps its own."""
    is_asked_for = bool(column or held_out)
    marks = [_mark(task, column) for task in tasks]
    if not (column or any(marks)):
        marks = _marks_in_any_column(tasks) or marks
    if not held_out:
        marks = ["train" if _SEPARATOR.split(mark)[0] in _TRAINING else mark for mark in marks]
    names = set(marks) - {""}
    # A column that holds nothing out, and that the user did not name, is ignored.
    if not (is_asked_for or {"train"} < names or any(map(is_evaluation, names))):
        return tasks
    pairs = zip(tasks, marks, strict=True)
    return [dataclasses.replace(task, split=mark or task.split) for task, mark in pairs]


def without_leaks(
    tasks: Sequence[Task], questions: Mapping[str, str], held_out: Collection[str]
) -> list[Task]:
    """A task that asks what a held-out one asks joins that one's split."""
    named = {name.lower() for name in held_out}

    def is_held_out(task: Task) -> bool:
        return task.split in named if named else task.split != "train"

    owners = {questions[task.id]: task.split for task in tasks if is_held_out(task)}
    moved = {
        task.id: dataclasses.replace(task, split=owners[questions[task.id]])
        for task in tasks
        if questions[task.id] in owners and not is_held_out(task)
    }
    if moved:
        log.warning("%d rows ask what a held-out row asks, so they are held out too", len(moved))
    return [moved.get(task.id, task) for task in tasks]


def _mark(task: Task, column: str | None) -> str:
    """By default the mark is a cell `split`, at any depth."""
    names = (name for name in names_in(task.data) if name.rpartition(".")[2].lower() == SPLIT)
    column = column or next(names, None)
    if not (column and has_cell(task.data, column)):
        return ""
    return as_name(cell_of(task.data, column)).lower()


def _marks_in_any_column(tasks: Sequence[Task]) -> list[str] | None:
    """A column of another name will do, if it holds nothing but the usual names of splits."""
    usual = {"", *_TRAINING, *_EVALUATION}
    for column in names_in(tasks[0].data):
        if all(_mark(task, column) in usual for task in tasks):
            marks = [_mark(task, column) for task in tasks]
            if _EVALUATION.intersection(marks) and _TRAINING.intersection(marks):
                return marks
    return None
