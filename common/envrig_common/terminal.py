"""Keeps the escape codes in agents' and environments' text from reaching a terminal."""

import contextlib
import io
import logging
import sys
import traceback
from types import TracebackType

from envrig.errors import printable

_LONGEST_LINE = 1 << 20


class PrintableFormatter(logging.Formatter):
    """Indents a record's later lines too, so that none of them can pass for another record."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record)).replace("\n", "\n  ")


class PrintableWriter(io.TextIOWrapper):
    """A stream for other people's code to print to."""

    def write(self, text: str) -> int:
        super().write(printable(text))
        return len(text)


def make_reports_printable() -> None:
    """For what Python itself reports: records that no handler takes, and uncaught exceptions."""

    def report(kind: type[BaseException], error: BaseException, _: TracebackType | None) -> None:
        sys.stderr.write(printable("".join(traceback.format_exception(error))))

    assert logging.lastResort is not None
    logging.lastResort.setFormatter(PrintableFormatter())
    sys.excepthook = report


def pass_on_to_stderr(pipe: int) -> None:
    """Reads to the end. Whole lines are passed on, so that those of several writers do not mix."""
    # A carriage return ends a line too, as in a progress bar.
    with open(pipe, encoding="utf-8", errors="backslashreplace") as lines:
        while line := lines.readline(_LONGEST_LINE):
            # The writer must not block, even if nothing takes the lines.
            with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
                stderr.write(printable(line).encode())
