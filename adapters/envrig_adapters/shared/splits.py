"""Holds tasks out, and keeps their questions out of training."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Annotated

from pydantic import Field

from envrig import Task

Percent = Annotated[int, Field(ge=0, le=100)]
TEST_PERCENT = 20
"""The share that is held out by default, where a benchmark defines no splits."""


def split_of(task_id: str, test_percent: int) -> str:
    """Chooses `train` or `test` by the id alone, so that other tasks cannot change the split."""
    draw = int.from_bytes(hashlib.sha256(task_id.encode()).digest()[:8]) % 100
    return "test" if draw < test_percent else "train"


def without_overlap(
    tasks: Sequence[Task],
    question: Callable[[Task], Hashable],
    training: Collection[str] = ("train",),
) -> list[Task]:
    """Moves each training task that asks a held-out question to the held-out split `overlap`.

    It does not join its twin's split, since that would change a benchmark's own test set.
    """
    held_out = {question(task) for task in tasks if task.split not in training}
    return [
        dataclasses.replace(task, split="overlap")
        if task.split in training and question(task) in held_out
        else task
        for task in tasks
    ]


def wording(text: str) -> str:
    """Is equal for texts that differ only in case and white space."""
    return " ".join(text.casefold().split())
