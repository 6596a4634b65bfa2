"""A tool under other names. The check of a harness and the proxy must agree on it."""

from dataclasses import replace

from envrig.errors import suggest
from envrig.harness.fields import Problem
from envrig.harness.schema import Rename
from envrig.values import Tool

# Each of these can name an argument too, which would then keep its old name.
_OTHER_USES = (
    *("$ref", "allOf", "anyOf", "oneOf", "not", "if", "propertyNames", "patternProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas"),
)


def renamed(tool: Tool, rename: Rename) -> Tool:
    """Raises Problem, with its location within `rename`."""
    if not (names := rename.args):
        return replace(tool, name=rename.tool or tool.name)
    schema, known = dict(tool.parameters), tool.parameters.get("properties", {})
    if key := next(filter(schema.__contains__, _OTHER_USES), None):
        raise Problem(f"the schema of {tool.name} has `{key}`; rename only the tool", "args")
    for old in names:
        if old not in known:
            raise Problem(
                f"{tool.name} takes no argument {old!r}; {suggest(old, known)}", "args", old
            )
    schema["properties"] = {names.get(old, old): value for old, value in known.items()}
    if len(schema["properties"]) < len(known):
        raise Problem(f"two arguments of {tool.name} would have one name", "args")
    if isinstance(required := schema.get("required"), list):
        schema["required"] = [names.get(old, old) for old in required]
    return replace(tool, name=rename.tool or tool.name, parameters=schema)
