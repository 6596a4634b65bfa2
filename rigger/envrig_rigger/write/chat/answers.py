"""The form of a model's answer, and the reading of it."""

import functools
import json
from collections.abc import Sequence
from typing import Any

from envrig.harness.document import HarnessError
from envrig.harness.legs import lay_out
from envrig.harness.load import load_text
from envrig.harness.published import json_schema
from envrig.harness.schema import Contract, HarnessSpec
from envrig_common.wording import clip
from envrig_rigger.diagnose.catalog import CATALOG
from envrig_rigger.observe.provenance import mentions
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
    _refuse_advice_in_results(harness, [tool.name for tool in brief.info.tools])
    named, description = fields.get("weakness"), fields.get("description")
    weakness = named if isinstance(named, str) and named in CATALOG else None
    description = clip(description, _LONGEST_DESCRIPTION) if isinstance(description, str) else ""
    return authored_candidate(harness, brief, "designed", description, weakness)


def _refuse_advice_in_results(harness: HarnessSpec, tools: Sequence[str]) -> None:
    """A result that points to another tool, and pays when followed, trains obedience to results."""
    layers = (layer.spec for leg in lay_out(harness) for layer in leg.layers)
    for rule in (rule for layer in layers if isinstance(layer, Contract) for rule in layer.rules):
        replacement = rule.replace.replacement if rule.replace else ""
        text = rule.block or rule.append or rule.answer or replacement
        for tool in tools:
            # A name that is also a plain word, such as `look`, may be meant as one.
            is_named = (
                mentions(text.lower(), tool.lower()) if not tool.isalpha() else f"`{tool}`" in text
            )
            if is_named and tool not in rule.when.tools:
                raise UnusableHarness(f'a result must not point to {tool}; give advice as a "hint"')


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
