"""Printing. Results go to standard output, and all else to standard error."""

import functools
import json
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console

from envrig_common.files import writing_errors

# Text from agents and environments stays text: no markup, and no escape codes for the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STDOUT = Path("standard output")
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "", style: str | None = None) -> None:
    with writing_errors(_STDOUT):
        out.print(printable(text), style=style)


def table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the headings."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for index, row in enumerate(rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        say(line.rstrip(), None if index else "bold")


def remark(text: str) -> None:
    err.print(printable(text), style="dim")


def warn(text: str) -> None:
    err.print(f"envrig: warning: {printable(text)}", style="yellow")


def warn_once() -> Callable[[str], None]:
    """A `warn` that does not repeat itself."""
    return functools.lru_cache(256)(warn)


def complain(text: str) -> None:
    for line in printable(text).split("\n"):
        err.print(f"envrig: {line}", style="red")


def print_json(value: object) -> None:
    with writing_errors(_STDOUT):
        sys.stdout.write(json.dumps(value) + "\n")
        sys.stdout.flush()
