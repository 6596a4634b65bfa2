"""Checks a tool's arguments against its JSON Schema."""

import contextlib
import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from envrig.errors import suggest
from envrig.schemas.drafts import upgraded_json

# With one of these, a check may take long, or the two libraries may disagree.
_NOT_PLAIN = ('"$', '"pattern', '"multipleOf"', '"uniqueItems"')


@functools.lru_cache(1024)
def quick_check(schema_json: str) -> Callable[[Mapping[str, Any]], bool]:
    """A test that takes linear time. Arguments that fail it may still be valid."""
    import jsonschema_rs

    if not any(keyword in schema_json for keyword in _NOT_PLAIN):
        with contextlib.suppress(ValueError):
            schema = upgraded_json(schema_json)
            return jsonschema_rs.Draft202012Validator(schema, validate_formats=False).is_valid
    return lambda args: False


def argument_problem(schema: dict[str, Any], args: Mapping[str, Any]) -> str | None:
    """What is most wrong with the arguments, or None if they are valid."""
    # Slow to import, and most processes never get here.
    from envrig.schemas.validation import worst_error

    schema = upgraded_json(schema_json := json.dumps(schema))
    if schema.get("additionalProperties") is False and "patternProperties" not in schema:
        known = schema.get("properties", {})
        for name in args:
            if name not in known:
                return f"there is no argument {name[:80]!r}; {suggest(name, known)}"
    if (error := worst_error(schema_json, dict(args))) is None:
        return None
    message = error.message[:300]
    if error.validator_value == "string" and isinstance(error.instance, int | float):
        message += "; put it in quotes"
    where = ".".join(map(str, error.absolute_path))
    return f"{where}: {message}" if where else message
