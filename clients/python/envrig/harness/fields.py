"""The kinds of value that a harness is made of."""

import ast
import difflib
import re
from dataclasses import dataclass
from typing import Annotated, Any

import re2
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WrapValidator,
    model_validator,
)

from envrig.errors import suggest
from envrig.harness.document import Location, Unquoted
from envrig.text.python_code import parse_module

HOOKS = {
    "on_tools": ("tools", "context"),
    "on_action": ("action", "context"),
    "on_transition": ("action", "observation", "context"),
    "on_observation": ("observation", "context"),
}
GROUP_REFERENCE = re.compile(r"\\([0-9\\])")

_NULLS = (None, Unquoted(None, "null"))
_RE2_OPTIONS = re2.Options()
_RE2_OPTIONS.log_errors = False
# Reading a pattern costs time that its program does not show. A Unicode class is built wherever it
# is named, and the time for a row of optional parts grows with the square of the row's length.
_UNICODE_CLASS = re.compile(r"\\[pP]")
_INSTRUCTIONS_FOR_A_CLASS = 1000
_SQUARED_LENGTH_FOR_AN_INSTRUCTION = 4096


class Problem(ValueError):
    """What is wrong and its likely fix, at a location below the value being validated."""

    def __init__(self, message: str, *location: str | int, offset: int = 0) -> None:
        super().__init__(message)
        self.location: Location = location
        self.offset = offset


class OverPatternLimit(Problem):
    """The patterns up to this one are too large together."""


class PatternAllowance:
    """As the context of a validation, it bounds what all the patterns may cost to compile."""

    def __init__(self, instructions: int) -> None:
        self._limit = self._left = instructions

    def compile(self, pattern: str) -> None:
        reading = len(pattern) + len(pattern) ** 2 // _SQUARED_LENGTH_FOR_AN_INSTRUCTION
        self._spend(reading + _INSTRUCTIONS_FOR_A_CLASS * len(_UNICODE_CLASS.findall(pattern)))
        try:
            self._spend(compile_pattern(pattern).programsize)
        except re2.error as error:
            if b"too large" in error.args[0]:
                self._spend(self._limit)
            raise

    def _spend(self, instructions: int) -> None:
        self._left -= instructions
        if self._left < 0:
            limit = f"the limit pattern_instructions ({self._limit})"
            fix = "use smaller counts in {}, and fewer Unicode classes"
            raise OverPatternLimit(f"the patterns up to here are over {limit}; {fix}")


@dataclass(frozen=True)
class Since:
    """Marks a field with the version of the format that brought it."""

    version: int


class Model(BaseModel):
    """The base of what is read from a file: strict, frozen, and helpful about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, mapping: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(mapping, cls):
            return mapping
        if not isinstance(mapping, dict):
            raise Problem(f"expected a mapping with keys from: {', '.join(keys)}")
        for key, value in mapping.items():
            if key not in keys:
                raise Problem(f"unknown key {key!r}; {suggest(key, keys)}", key)
            if value == Unquoted(None, ""):
                raise Problem("it has no value; give one, quote text with '#', or remove it", key)
            if value in _NULLS and not cls._takes_null(key):
                raise Problem("it cannot be null; give a value, or remove the key", key)
        return {key: value for key, value in mapping.items() if value not in _NULLS}

    @classmethod
    def _takes_null(cls, key: str) -> bool:
        """Whether null stands for leaving the key out, as programs often write it."""
        return True

    def given(self, *names: str) -> list[str]:
        """Those of the fields that the harness sets."""
        return [name for name in names if getattr(self, name) is not None]

    def oldest_version(self) -> int:
        """The first version of the format that has every key which this sets."""
        versions = [1]
        for name in self.model_fields_set:
            field, value = type(self).model_fields[name], getattr(self, name)
            if value != field.get_default(call_default_factory=True):
                versions += [mark.version for mark in field.metadata if isinstance(mark, Since)]
                parts = value if isinstance(value, list) else [value]
                versions += [part.oldest_version() for part in parts if isinstance(part, Model)]
        return max(versions)


def compile_pattern(pattern: str) -> Any:
    return re2.compile(pattern, _RE2_OPTIONS)


def parse_code(code: str) -> ast.Module:
    """Raises Problem. The code is never run here."""
    try:
        return parse_module(code)
    except SyntaxError as error:
        raise Problem(f"this is not valid Python: {error.msg}", offset=error.lineno or 0) from None
    except (MemoryError, RecursionError, ValueError):
        raise Problem("the code is too deeply nested, or not text") from None


def hooks_in(code: str) -> list[str]:
    """The hooks that a Contract's code defines."""
    found = []
    for node in parse_code(code).body:
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            continue
        if parameters := HOOKS.get(node.name):
            count = len(node.args.posonlyargs + node.args.args)
            fits = node.args.vararg or count - len(node.args.defaults) <= len(parameters) <= count
            if isinstance(node, ast.AsyncFunctionDef) or not fits:
                signature = f"def {node.name}({', '.join(parameters)})"
                raise Problem(f"write this hook as `{signature}`", offset=node.lineno)
            found.append(node.name)
        elif node.name.startswith("on_") and difflib.get_close_matches(node.name, HOOKS, 1, 0.8):
            message = f"{node.name!r} is no hook; {suggest(node.name, HOOKS)}"
            raise Problem(message, offset=node.lineno)
    if not found:
        raise Problem(f"the code defines no hook; define one of {', '.join(HOOKS)}")
    return found


def _text(value: Any) -> Any:
    return value.text if isinstance(value, Unquoted) and value.text else value


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value.value if isinstance(value, Unquoted) else value


def _whole(value: Any) -> Any:
    """To JSON Schema, and so to editors, 30.0 is an integer."""
    value = plain(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _names(value: Any, validate: Any) -> str | list[str]:
    """In place of the union's own validation, which would report a mistake once for each member."""
    if value == []:
        raise Problem("the list is empty; name a tool, or remove the key")
    if not isinstance(value, list):
        return _name(value)
    return [_name(name, index) for index, name in enumerate(value)]


def _name(value: Any, *location: int) -> str:
    if not (isinstance(name := _text(value), str) and name):
        raise Problem("expected a tool's name", *location)
    return name


def _pattern(pattern: str, info: ValidationInfo) -> str:
    try:
        (info.context.compile if info.context else compile_pattern)(pattern)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        if re.search(r"\(\?<?[=!]|\\[1-9]", pattern):
            fix = "RE2 has no lookaround and no backreferences"
        else:
            fix = "put a backslash before a character that is meant literally"
        raise Problem(f"bad pattern {pattern[:80]!r}: {cause[:120]}; {fix}") from None
    return pattern


def _code(code: str) -> str:
    hooks_in(code)
    return code


Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
Names = Annotated[Name | Annotated[list[Name], Field(min_length=1)], WrapValidator(_names)]
Mark = Annotated[Name, Field(max_length=100)]
Pattern = Annotated[Text, AfterValidator(_pattern)]
Code = Annotated[Text, AfterValidator(_code)]
Natural = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_whole)]
Probability = Annotated[float, Field(ge=0, le=1), BeforeValidator(plain)]
Flag = Annotated[bool, BeforeValidator(plain)]
Args = Annotated[dict[str, Any], BeforeValidator(plain)]
