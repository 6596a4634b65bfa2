"""Tells whether a Contract's code could reach any state beyond its own globals."""

import ast
import functools

from envrig.text.python_code import parse_module

# `random` has state, which is seeded anew for each call. `sys` and `decimal` have some that is not.
_MODULES = {
    *("base64", "bisect", "collections", "copy", "dataclasses", "datetime", "fnmatch", "functools"),
    *("hashlib", "itertools", "json", "math", "random", "re", "time", "typing", "unicodedata"),
}
# These give addresses, unseeded generators, or a way round this check.
_NAMES = frozenset({"id", "hash", "Random", "eval", "exec", "getattr"})


@functools.lru_cache(maxsize=1024)
def can_share_an_interpreter(code: str) -> bool:
    """False is always safe: each call then gets a fresh interpreter."""
    for node in ast.walk(parse_module(code)):
        match node:
            case ast.Import(names=names) if any(alias.name not in _MODULES for alias in names):
                return False
            case ast.ImportFrom(module=module) if module not in _MODULES:
                return False
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                if name in _NAMES or name.startswith("__"):
                    return False
    return True
