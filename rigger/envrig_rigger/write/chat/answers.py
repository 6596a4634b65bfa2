"""The form of a model's answer, and the reading of it."""

import functools
import json
from typing import Any

from envrig.harness.document import HarnessError
from envrig.harness.load import load_text
from envrig.harness.published import json_schema
from envrig_common.wording import clip
from envrig_rigger.diagnose.catalog import CATALOG
from envrig_rigger.records import Candidate
from envrig_rigger.write.authored import UnusableHarness, authored_candidate
from envrig_rigger.write.base import FullBrief

_LONGEST_DESCRIPTION = 300
# Without a bound, a small model repeats a layer until its tokens run out.
_MOST_LAYERS = 6


@functools.cache
def response_format(allow: tuple[str, ...]) -> dict[str, Any]:
    harness = json_schema()
    for layer in (harness["$defs"]["Layer"], harness["$defs"]["LegLayer"]):
        layer["properties"] = {k: v for k, v in layer["properties"].items() if k in allow}
    properties = {
        "weakness": {"enum": list(CATALOG)},
        "description": {"type": "string", "maxLength": _LONGEST_DESCRIPTION},
        "layers": harness["properties"]["layers"] | {"minItems": 1, "maxItems": _MOST_LAYERS},
    }
    schema = {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
        "$defs": harness["$defs"],
    }
    return {"type": "json_schema", "json_schema": {"name": "harness", "schema": schema}}


def read_candidate(answer: str, brief: FullBrief) -> Candidate:
    fields = _object_in(answer)
    try:
        text = json.dumps({"layers": fields["layers"]}, indent=1)
        harness = load_text(text, "harness").spec
    except HarnessError as error:
        raise UnusableHarness(str(error)) from None
    named, description = fields.get("weakness"), fields.get("description")
    weakness = named if isinstance(named, str) and named in CATALOG else None
    description = clip(description, _LONGEST_DESCRIPTION) if isinstance(description, str) else ""
    return authored_candidate(harness, brief, "designed", description, weakness)


def _object_in(answer: str) -> dict[str, Any]:
    """Finds the JSON object, which a model may have wrapped in prose, reasoning or a fence."""
    text = answer.rpartition("</think>")[2]
    problem = 'it holds no JSON object with "layers"'
    starts = [index for index, character in enumerate(text) if character == "{"]
    for start in starts[:50]:
        try:
            value, _ = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            problem = f"it is not valid JSON: {error}" if start == starts[0] else problem
            continue
        if "layers" in value:
            return dict(value)
    raise UnusableHarness(problem)
