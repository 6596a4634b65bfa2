"""Tool schemas in forms that the generator of `test_format_properties.py` does not write."""

import json

import pytest

from envrig import Action, Tool
from envrig.chat.tools import as_functions
from envrig.protocol.arguments import argument_problem, quick_check
from envrig.schemas.validation import schema_problem
from envrig.text.actions import parse_action
from web_support import WebSite, running

NUMBER = {"type": "number"}
TREE = {
    "$id": "urn:example:tree",
    "$dynamicAnchor": "node",
    "properties": {"kids": {"items": {"$dynamicRef": "#node"}}},
}


def one(argument, **more):
    return {"type": "object", "properties": {"x": argument}, **more}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (one({"items": [NUMBER, {"$ref": "#/properties/x/items/0"}]}), [1, 2], [1, "2"]),
        (one({"dependencies": {"a": ["b"], "b": {"required": ["c"]}}}), {"c": 1}, {"b": 1}),
        (one({"$ref": "#/components/n"}, components={"n": NUMBER}), 1, "1"),
        (one({"anyOf": [{"$ref": "#"}, NUMBER]}), {"x": {"x": 1}}, {"x": {"x": "1"}}),
        (one({"type": "string", "pattern": "^[[:alpha:]]+$"}), "ab", 1),
        (
            one(
                {
                    "allOf": [{"patternProperties": {r"^\p{Lu}": NUMBER}}],
                    "unevaluatedProperties": False,
                }
            ),
            {"É": 1},
            {"é": 1},
        ),
        (
            one(
                {
                    "$id": "urn:example:short",
                    "$dynamicAnchor": "node",
                    "$ref": "urn:example:tree",
                    "maxProperties": 1,
                },
                **{"$defs": {"tree": TREE}},
            ),
            {"kids": [{"a": 1}]},
            {"kids": [{"a": 1, "b": 2}]},
        ),
    ],
)
def test_it_takes_what_fits(schema, good, bad):
    assert argument_problem(schema, {"x": good}) is None
    assert argument_problem(schema, {"x": bad})
    assert not quick_check(json.dumps(schema))({"x": bad})


def test_a_plain_schema_is_checked_quickly_in_any_draft():
    older = {"$schema": "http://json-schema.org/draft-04/schema#", "required": ["n"]}
    check = quick_check(json.dumps({"properties": {"n": {"maximum": 3, "exclusiveMaximum": True}}}))
    assert [check({"n": n}) for n in (2, 3)] == [True, False]
    assert not quick_check(json.dumps(older))({})


def test_a_reference_to_elsewhere_is_not_fetched_and_the_rest_is_still_checked():
    with running(WebSite()) as site:
        far = [{"$ref": f"{site.url}/{name}"} for name in "ab"]
        schema = one({"oneOf": far, "not": far[0]}, required=["y"])
        assert argument_problem(schema, {"x": 1, "y": 2}) is None
        assert "'y'" in argument_problem(schema, {"x": 1})
        assert site.url not in str(as_functions([Tool("t", "", schema)]))
    assert site.connections == 0


@pytest.mark.parametrize("text", ['{"type": "thing"}', '{"properties": []}', '{"allOf": 1}'])
def test_what_is_no_schema_is_told_apart(text):
    assert schema_problem(text)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ({"$ref": "#/definitions/text"}, "12"),
        ({"type": ["string", "null"]}, "12"),
        ({"enum": ["12", "a"]}, "12"),
        ({"anyOf": [{"type": "string"}, NUMBER]}, 12),
        (True, 12),
    ],
)
def test_a_bare_value_is_read_as_the_type_that_the_tool_takes(argument, value):
    tool = Tool("t", "", {"allOf": [one(argument)], "definitions": {"text": {"type": "string"}}})
    assert parse_action("t 12", [tool]) == Action("t", {"x": value})


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^(a+)+$", "a" * 99, "a" * 99 + "b"),
        (r"^(?=(\w+\s?)*$)", "some words", "a" * 99 + "!"),
        (r"^(a+)+\1$", "aa", "a" * 99 + "b"),
        (r"^\d+$", "12", "٣"),
        (r"^a$", "a", "a\n"),
        (r"^[\w-.]+$", "a-b.c", "a,b"),
        (r"^\<a\>$", "<a>", "a"),
        (r"^(?P<twice>a)(?P=twice)\Z", "aa", "aab"),
        (r"^[[:alpha:]]+$", "ab", "a]"),
    ],
)
def test_a_pattern_gets_its_answer_however_it_would_backtrack(pattern, good, bad):
    assert argument_problem(one({"pattern": pattern}), {"x": good}) is None
    assert argument_problem(one({"pattern": pattern}), {"x": bad})


@pytest.mark.integration
def test_checks_that_double_with_each_level_end_as_the_agents_mistake():
    branch = {"items": {"$ref": "#/properties/x"}, "type": "array"}
    nested = "leaf"
    for _ in range(40):
        nested = [nested]
    assert "too long to check" in argument_problem(one({"anyOf": [branch, branch]}), {"x": nested})


def test_a_long_argument_is_checked_whole():
    schema = one({"items": {"required": ["n"]}, "uniqueItems": True})
    rows = [{"n": n} for n in range(40_000)]
    assert argument_problem(schema, {"x": rows}) is None
    assert argument_problem(schema, {"x": [{"n": 1}, {"n": True}]}) is None
    assert argument_problem(schema, {"x": [{"n": 1}, {"n": 1.0}]})
