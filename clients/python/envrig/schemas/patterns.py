"""The regular expressions of JSON Schema, which are JavaScript's.

An agent chooses the text, and a backtracking engine can take years over a short one. So they run on
Rust's engine, which takes linear time, and backtracks only for lookaround and backreferences.
"""

import contextlib
import functools
import re
import string

import jsonschema_rs

_ESCAPE = re.compile(r"\\(?:[dsw]-|.)", re.IGNORECASE)
_POSIX_CLASS = re.compile(r"\[:\w+:\]")


class UnknownPattern(Exception):
    """The pattern is written in a syntax that cannot be run here."""


def search(pattern: str, text: str, most_backtracks: int) -> bool | None:
    """Whether the pattern is found in the text, or None if the search gave up."""
    if (searcher := _searcher(pattern, most_backtracks)) is None:
        raise UnknownPattern
    if (error := next(searcher.iter_errors(text), None)) is None:
        return True
    return False if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern) else None


@functools.lru_cache(1024)
def _searcher(pattern: str, most_backtracks: int) -> jsonschema_rs.Validator | None:
    schema = {"pattern": _ESCAPE.sub(_strict, pattern)}
    # Servers often write their own language's syntax, most of which the engine's own takes.
    attempts = [jsonschema_rs.FancyRegexOptions(most_backtracks, syntax="engine")]
    # JavaScript's would take `[[:alpha:]]` for plain letters.
    if not _POSIX_CLASS.search(pattern):
        attempts.insert(0, jsonschema_rs.FancyRegexOptions(most_backtracks, syntax="ecma262"))
    for options in attempts:
        with contextlib.suppress(ValueError):
            return jsonschema_rs.Draft202012Validator(schema, pattern_options=options)
    return None


def _strict(escape: re.Match[str]) -> str:
    r"""Respells what the engine would refuse or misread: `[\w-.]`, `\<` and Python's `\Z`."""
    start, last = escape[0][:-1].removesuffix("\\"), escape[0][-1]
    if last in string.punctuation:
        return f"{start}\\x{ord(last):02x}"
    return "$" if last == "Z" else escape[0]
