"""Parses Python from any thread, without warnings about someone else's code."""

import ast
import threading
import warnings

# Python 3.11 keeps the depth of a tree in one place for all threads, and raises SystemError if
# two parses overlap.
_PARSING = threading.Lock()


def parse_module(source: str | bytes) -> ast.Module:
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


def parse_expression(source: str) -> ast.expr:
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(source, mode="eval").body
