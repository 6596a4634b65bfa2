"""Parses Python from any thread, without warnings about someone else's code."""

import ast
import contextlib
import gc
import threading
import warnings
from collections.abc import Iterator

_PARSING = threading.RLock()


def parse_module(source: str | bytes) -> ast.Module:
    with _undisturbed():
        return ast.parse(source)


def parse_expression(source: str) -> ast.expr:
    with _undisturbed():
        return ast.parse(source, mode="eval").body


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Before 3.11.8, Python raises SystemError if another parse runs in the middle of this one.

    Any library may parse, as `traceback` does, and only a collection of garbage gives it the turn.
    """
    with _PARSING, warnings.catch_warnings(action="ignore"):
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()
