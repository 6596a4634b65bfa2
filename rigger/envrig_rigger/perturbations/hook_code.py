"""Contract code that several perturbations share."""

from collections.abc import Iterable
from typing import Any

from envrig_rigger.observe.routes import Route

_HELPERS = """\
import json

def is_among(action, routes):
    for tool, argument, command in routes:
        words, wanted = str(action["args"].get(argument, "")).split(), command.split()
        if action["tool"] == tool and words[: len(wanted)] == wanted:
            return True
    return False

def with_note(text, key, note, at_the_start):
    # A JSON result stays JSON.
    whole, pair = text.strip(), json.dumps(key) + ": " + json.dumps(note, ensure_ascii=False)
    ends = "".join((whole[:20] + whole[-20:]).split())
    for opening, closing in (('{"', "}"), ('[{"', "}]")):
        if ends.startswith(opening) and ends.endswith(closing):
            if at_the_start:
                return whole.replace("{", "{" + pair + ", ", 1)
            end = whole.rfind("}")
            return whole[:end].rstrip() + ", " + pair + whole[end:]
    return note + "\\n" + text if at_the_start else text + "\\n" + note
"""


def code(hooks: str, **constants: Any) -> dict[str, Any]:
    """A Contract with these hooks, the helpers above, and a global for each constant."""
    lines = "".join(f"{name} = {value!r}\n" for name, value in constants.items())
    return {"code": f"{lines}\n{_HELPERS}\n{hooks}"}


def can_hold_a_note(result: str) -> bool:
    """Whether `with_note` would leave it readable: a JSON list of plain values has no place."""
    return not "".join(result[:20].split()).startswith(('["', "[]"))


def listed(routes: Iterable[Route]) -> list[tuple[str, str, str]]:
    """As `is_among` takes them."""
    return [(route.tool, route.argument, route.command) for route in routes]
