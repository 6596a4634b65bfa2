"""Validates with `jsonschema`, but with patterns and decimals as JSON Schema defines them."""

import contextvars
import functools
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, exceptions, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from envrig.schemas.drafts import Schema, target_of, upgraded_json
from envrig.schemas.patterns import UnknownPattern, search

Errors = Iterator[ValidationError]

# Under a recursive union, each level of a value can double the checks. A long value gets more.
_CHECKS_FOR_ANY_VALUE = 100_000
_CHECKS_FOR_A_MEMBER = 100
# A search is tried with few backtracks first, since it cannot tell how many it took.
_BACKTRACKS = (100, 10_000, 1_000_000)
_BACKTRACKS_FOR_A_CHECK = 100


class _TooCostly(Exception):
    """The value has used up its checks."""


@dataclass
class _Allowance:
    """The checks that are left for the value at hand. They are counted, so that runs agree."""

    checks: int

    def spend(self, checks: int) -> None:
        self.checks -= checks
        if self.checks < 0:
            raise _TooCostly


_allowance = contextvars.ContextVar[_Allowance]("allowance")


def worst_error(schema_json: str, value: Any) -> ValidationError | None:
    """What is most wrong with the value. A rule that cannot be read here is left to the tool."""
    error: ValidationError | None
    _allowance.set(_Allowance(_CHECKS_FOR_ANY_VALUE + _CHECKS_FOR_A_MEMBER * _members(value)))
    try:
        try:
            error = exceptions.best_match(_validator(schema_json, False).iter_errors(value))
        except (Unresolvable, UnknownPattern):
            error = exceptions.best_match(_validator(schema_json, True).iter_errors(value))
    except _TooCostly:
        error = ValidationError("they take too long to check; make them shorter or simpler")
    return error


def schema_problem(schema_json: str) -> str | None:
    """Why the text is no JSON Schema of any draft, or None if it is one."""
    checker = Draft202012Validator(Draft202012Validator.META_SCHEMA)
    try:
        error = exceptions.best_match(checker.iter_errors(upgraded_json(schema_json)))
    except (TypeError, ValueError) as malformed:
        return str(malformed)
    return None if error is None else str(error.message)


def _members(value: Any) -> int:
    """How many values it holds, at any depth."""
    if isinstance(value, dict):
        value = list(value.values())
    return len(value) + sum(map(_members, value)) if isinstance(value, list) else 0


@functools.lru_cache(1024)
def _validator(schema_json: str, lenient: bool) -> Any:
    root, cls = upgraded_json(schema_json), _LENIENT if lenient else _STRICT
    # The library's own rule would run these patterns as Python's.
    if not lenient and "unevaluatedProperties" in schema_json and "patternProp" in schema_json:
        cls = _extend(cls, {"unevaluatedProperties": functools.partial(_unevaluated, root)})
    # With an empty registry, a remote $ref is never fetched.
    return cls(root, registry=Registry())


def _matches(pattern: str, text: str) -> bool:
    for backtracks in _BACKTRACKS:
        _allowance.get().spend(backtracks // _BACKTRACKS_FOR_A_CHECK)
        if (found := search(pattern, text, backtracks)) is not None:
            return found
    raise _TooCostly


def _pattern(validator: Any, pattern: str, value: Any, schema: Schema) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, rules: Schema, value: Any, schema: Schema) -> Errors:
    for name in value if isinstance(value, dict) else ():
        for pattern, rule in rules.items():
            if _matches(pattern, name):
                yield from validator.descend(value[name], rule, path=name)


def _additional(validator: Any, rule: Any, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict):
        yield from _others(validator, rule, value, _listed(value, schema))


def _unevaluated(root: Schema, validator: Any, rule: Any, value: Any, schema: Schema) -> Errors:
    if isinstance(value, dict):
        rest = {key: each for key, each in schema.items() if key != "unevaluatedProperties"}
        yield from _others(validator, rule, value, _evaluated(root, validator, value, rest))


def _others(validator: Any, rule: Any, value: Schema, known: set[str]) -> Errors:
    for name in (name for name in value if name not in known):
        if rule is False:
            yield ValidationError(f"the property {name!r} is not allowed")
        else:
            yield from validator.descend(value[name], rule, path=name)


def _listed(value: Schema, schema: Schema) -> set[str]:
    named, patterns = schema.get("properties", {}), schema.get("patternProperties", {})
    return {name for name in value if name in named or any(_matches(p, name) for p in patterns)}


def _evaluated(root: Schema, validator: Any, value: Schema, schema: Any) -> set[str]:
    def holds(part: Any) -> bool:
        return part is not None and next(validator.descend(value, part), None) is None

    if not isinstance(schema, dict):
        return set()
    if "additionalProperties" in schema or "unevaluatedProperties" in schema:
        return set(value)
    parts = [part for key in ("allOf", "anyOf", "oneOf") for part in schema.get(key, [])]
    parts += [part for name, part in schema.get("dependentSchemas", {}).items() if name in value]
    parts.append(target_of(schema.get("$ref"), root))
    if "if" in schema:
        parts += [schema["if"], schema.get("then" if holds(schema["if"]) else "else")]
    within = (_evaluated(root, validator, value, part) for part in parts if holds(part))
    return _listed(value, schema).union(*within)


def _multiple_of(validator: Any, step: float, value: Any, schema: Schema) -> Errors:
    # In binary floats, 19.99 is no multiple of 0.01.
    if validator.is_type(value, "number") and (
        value in (float("inf"), float("-inf")) or Fraction(str(value)) % Fraction(str(step))
    ):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Schema) -> Errors:
    # The library's own rule compares each object with every other.
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    """Equal for values that JSON Schema calls equal: 1 is 1.0, and is not true."""
    _allowance.get().spend(1)
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return type(value) is bool, value


def _counted(check: Any) -> Any:
    def counted(*args: Any) -> Any:
        _allowance.get().spend(1)
        return check(*args)

    return counted


def _if_readable(check: Any) -> Any:
    def lenient(*args: Any) -> Errors:
        try:
            yield from check(*args)
        except (Unresolvable, UnknownPattern):
            return

    return lenient


_extend: Any = validators.extend
_CHECKS = {
    **Draft202012Validator.VALIDATORS,
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional,
    "multipleOf": _multiple_of,
    "uniqueItems": _unique_items,
}
_STRICT = _extend(Draft202012Validator, {key: _counted(check) for key, check in _CHECKS.items()})
# Here an unreadable rule passes. So the keywords by which a pass could refuse a value are eased.
_LENIENT = _extend(
    _STRICT,
    {key: _if_readable(check) for key, check in _STRICT.VALIDATORS.items()}
    | dict.fromkeys(["not", "if", "contains", "unevaluatedItems"], lambda *_: None)
    | {"unevaluatedProperties": lambda *_: None, "oneOf": _STRICT.VALIDATORS["anyOf"]},
)
