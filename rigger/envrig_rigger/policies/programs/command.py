"""A command of the user's own, which is run as it was written."""

import os
import shutil
from collections.abc import Sequence
from typing import IO

from envrig import SetupError
from envrig_rigger.policies.programs.base import Launch, Program, Run
from envrig_rigger.policies.programs.transcript import Transcript

_MOST_OUTPUT_BYTES = 1 << 20


class Command(Program):
    """Its output is its answer. No shell is involved, so a task's text stays text."""

    answers_unconnected = True

    def __init__(self, words: Sequence[str]) -> None:
        if not words or not shutil.which(words[0]):
            raise SetupError(f"--agent names no program that can be run: {' '.join(words)!r}")
        if any("{statement}" in word and word != "{statement}" for word in words):
            raise SetupError(
                "in --agent, {statement} must be a whole argument; or read it from stdin"
            )
        self._words = words

    def prepare(self, run: Run) -> Launch:
        # With a space in front, it cannot be taken for a flag.
        task = " " * run.statement.startswith("-") + run.statement
        argv = [task if w == "{statement}" else w.replace("{url}", run.url) for w in self._words]
        return Launch(argv, run.variables, run.statement)

    def read(self, stdout: IO[bytes], run: Run) -> Transcript:
        return Transcript(answer=tail(stdout, _MOST_OUTPUT_BYTES).strip())


def tail(file: IO[bytes], most: int) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - most))
    return file.read().decode(errors="replace")
