"""Lets many calls of a Contract's code share an interpreter, if none could tell."""

import ast
import functools
from typing import cast

from envrig.text.python_code import parse_module

# `random` has state, which is seeded anew for each call. `sys` and `decimal` have some that is not.
_MODULES = {
    *("base64", "bisect", "collections", "copy", "dataclasses", "datetime", "fnmatch", "functools"),
    *("hashlib", "itertools", "json", "math", "random", "re", "time", "typing", "unicodedata"),
}
# These give addresses, unseeded generators, or a way round this check.
_NAMES = {"id", "hash", "Random", "eval", "exec", "getattr", "globals", "locals", "vars", "dir"}
# The code is the body of `__load`, so each call runs it anew and nothing parses it again. It can
# reach none of the names around it, since it has none that begins with two underscores.
_PROGRAM = """
def __load():
    return {hook}
def __call(text, seed):
    import json, random
    try:
        if {is_seeded}:
            random.seed(seed)
        args = json.loads(text)
        return json.dumps([__load()(*args), args[-1]["memory"]])
    except Exception:
        return None
[__call(text, seed) for text, seed in __calls]
"""


@functools.lru_cache(maxsize=1024)
def batch_program(code: str, hook: str) -> str | None:
    """Gives each of `__calls` its output, or None. Without it, each call gets an interpreter."""
    module = parse_module(code)
    for node in ast.walk(module):
        match node:
            case ast.Import(names=names) if any(alias.name not in _MODULES for alias in names):
                return None
            case ast.ImportFrom(module=name) if name not in _MODULES:
                return None
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                if name in _NAMES or name.startswith("__"):
                    return None
            case ast.ClassDef() | ast.Global():  # Inside a function, these mean something else.
                return None
    program = parse_module(_PROGRAM.format(hook=hook, is_seeded="random" in code))
    cast(ast.FunctionDef, program.body[0]).body[:0] = module.body
    try:
        return ast.unparse(program)
    except (RecursionError, ValueError):
        return None
