"""Hypothesis strategies for tool schemas and Gymnasium spaces, with values that fit them."""

import dataclasses
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from envrig import Tool
from envrig_adapters.bridges.spaces import schema_of, to_json

DRAFTS = {
    3: "http://json-schema.org/draft-03/schema#",
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema",
    7: "https://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
# Each is a schema of any draft, a value that fits it, and one that does not.
LEAVES = [
    ({"type": "string", "pattern": r"^\p{Lu}\p{Ll}+$"}, "Éa", "éa"),
    ({"type": "string", "pattern": r"^(?<x>\d)\-\k<x>$"}, "4-4", "4-4\n"),
    ({"type": "string", "pattern": r"^[\w-.]+[^]$"}, "a-b.\n", " \n"),
    ({"type": "string", "pattern": r"^(?P<x>a+)\Z"}, "aa", "ab"),
    ({"type": "string", "pattern": r"^\u{1F600}\d$"}, "😀1", "😀\N{ARABIC-INDIC DIGIT ONE}"),
    ({"type": ["string", "null"], "maxLength": 2}, "12", "123"),
    ({"type": "integer", "nullable": True}, None, "1"),
    ({"enum": ["a", 2, None]}, 2, "2"),
    ({"type": "object", "patternProperties": {r"^\p{L}": {"type": "null"}}}, {"é": None}, {"é": 1}),
]
NAMES = ["a", "from", "id", "$ref", "items", "x-y", "required"]


class Case(NamedTuple):
    tool: Tool
    good: dict
    bad: list[dict]


class Schemas:
    """Draws schemas in one draft, each with a value that fits and a list of some that do not."""

    def __init__(self, draw, draft):
        self.draw, self.draft = draw, draft
        self.home = "$defs" if draft > 7 else "definitions"
        self.definitions = {}

    def pick(self, *options):
        return self.draw(st.sampled_from(options))

    def value(self, depth):
        nested = [self.referred, self.array, self.union, self.tuple, self.object] if depth else []
        return self.pick(self.leaf, self.number, *nested)(depth - 1)

    def leaf(self, depth):
        schema, good, bad = self.pick(*LEAVES)
        return schema, good, [bad]

    def number(self, depth):
        bound = {"minimum": 0, "exclusiveMinimum": True}
        bound = bound if self.draft <= 4 else {"exclusiveMinimum": 0}
        step = {"divisibleBy" if self.draft == 3 else "multipleOf": 0.01}
        cents = self.draw(st.integers(1, 9999))
        return {"type": "number"} | bound | step, cents / 100, [0, 0.001]

    def object(self, depth):
        names = self.draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=2, unique=True))
        (one, good, bad), (other, second, worse) = self.value(depth), self.value(depth)
        schema = {"type": "object", "properties": {names[0]: one, names[1]: other}}
        if self.draft == 3:
            schema["properties"][names[0]] = one | {"required": True}
        else:
            schema["required"] = names[:1]
        closer = "unevaluatedProperties" if self.draft > 7 else "additionalProperties"
        fitting = {names[0]: good, names[1]: second}
        wrong = [fitting | {names[0]: each} for each in bad]
        wrong += [*(fitting | {names[1]: each} for each in worse), fitting | {"more": 1}]
        # Up to draft 7, nothing beside a reference counts.
        if not (self.draft == 3 and "$ref" in one):
            wrong.append({names[1]: second})
        return schema | {closer: False}, fitting, wrong

    def tuple(self, depth):
        (one, first, _), (other, good, bad) = self.value(depth), self.value(depth)
        keys = ("prefixItems", "items") if self.draft == 2020 else ("items", "additionalItems")
        schema = {"type": "array", keys[0]: [one, other], keys[1]: False}
        return schema, [first, good], [*([first, each] for each in bad), [first, good, good]]

    def array(self, depth):
        item, good, bad = self.value(depth)
        return {"type": "array", "items": item}, [good, good], [[good, each] for each in bad]

    def union(self, depth):
        option, good, bad = self.value(depth)
        key = "type" if self.draft == 3 else self.pick("anyOf", "oneOf")
        # A union within this one has the other truth value, since `oneOf` allows no overlap.
        return {key: [option, {"type": "boolean", "enum": [bool(depth)]}]}, good, bad

    def referred(self, depth):
        schema, good, bad = self.value(depth)
        return self.reference(schema), good, bad

    def reference(self, schema):
        number = len(self.definitions)
        if "$ref" in schema or self.pick("pointer", "anchor") == "pointer":
            self.definitions[f"a/b {number}"] = schema
            return {"$ref": f"#/{self.home}/a~1b%20{number}"}
        key = "id" if self.draft <= 4 else "$id" if self.draft <= 7 else "$anchor"
        anchor = f"n{number}" if key == "$anchor" else f"#n{number}"
        self.definitions[str(number)] = schema | {key: anchor}
        return {"$ref": f"#n{number}"}


@st.composite
def schema_cases(draw):
    schemas = Schemas(draw, draft := draw(st.sampled_from(sorted(DRAFTS, reverse=True))))
    schema, good, bad = schemas.object(2)
    form = schemas.pick("plain", "reference", "extension")
    if form == "reference":
        schema = schemas.reference(schema)
    elif form == "extension":
        schema = {"extends" if draft == 3 else "allOf": [schemas.reference(schema)]}
    schema |= schemas.pick({}, {"$schema": DRAFTS[draft]}) | {schemas.home: schemas.definitions}
    return Case(Tool("tool", "A tool.", schema), good, bad)


SHAPES = st.sampled_from([(), (2,), (2, 1), (0,)])
FLOATS = st.sampled_from([np.float32, np.float16, np.float64])
WHOLE = st.sampled_from([np.int64, np.uint8, np.bool_])
FLAT_SPACES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(spaces.Box, st.just(-0.1), st.just(0.3), SHAPES, FLOATS),
    st.builds(spaces.Box, st.just(-np.inf), st.just(np.inf), SHAPES),
    st.builds(spaces.Box, st.just(0), st.just(1), SHAPES, WHOLE),
    st.builds(spaces.MultiBinary, st.sampled_from([2, [1, 2]])),
    st.just(spaces.Box(np.float32([0, -1]), np.float32([0.7, np.inf]))),
    st.just(spaces.MultiDiscrete([[2, 3]], start=[[-1, 4]])),
    st.just(spaces.Text(3, min_length=0, charset="1é ")),
)


def nested_spaces(inner):
    some = st.lists(inner, min_size=1, max_size=2)
    edges = st.sampled_from([None, spaces.Discrete(2)])
    return st.one_of(
        st.builds(spaces.Tuple, some),
        st.builds(spaces.Dict, st.dictionaries(st.sampled_from("ab"), inner, min_size=1)),
        st.builds(spaces.Dict, st.dictionaries(st.sampled_from([1, 2]), inner, min_size=1)),
        st.builds(spaces.OneOf, some),
        st.builds(spaces.Sequence, inner),
        FLAT_SPACES.map(lambda flat: spaces.Sequence(spaces.Dict(a=flat), stack=True)),
        edges.map(lambda edge: spaces.Graph(spaces.Box(0, 1, (1,)), edge)),
    )


SPACES = st.recursive(FLAT_SPACES, nested_spaces, max_leaves=4)


@st.composite
def members(draw, space):
    """Values of the space, in the form that its `sample` gives."""

    def stacked(part, least):
        items = draw(st.lists(members(part), min_size=least, max_size=2))
        return concatenate(part, items, create_empty_array(part, len(items)))

    def between(low, high):
        if space.dtype.kind != "f":
            kind, bounds = st.integers, {}
        else:
            kind, bounds = st.floats, {"width": 8 * space.dtype.itemsize, "allow_infinity": False}
        pairs = zip(np.ravel(low).tolist(), np.ravel(high).tolist(), strict=True)
        values = [draw(kind(least, most, **bounds)) for least, most in pairs]
        return np.array(values, space.dtype).reshape(space.shape)

    match space:
        case spaces.Discrete():
            return between(space.start, space.start + space.n - 1)[()]
        case spaces.Box():
            return between(space.low, space.high)
        case spaces.MultiDiscrete():
            return between(space.start, space.start + space.nvec - 1)
        case spaces.MultiBinary():
            return between(np.zeros(space.shape, int), np.ones(space.shape, int))
        case spaces.Text():
            return draw(st.text(space.characters, max_size=space.max_length))
        case spaces.Tuple():
            return tuple(draw(members(part)) for part in space.spaces)
        case spaces.Dict():
            return {key: draw(members(part)) for key, part in space.spaces.items()}
        case spaces.OneOf():
            index = draw(st.integers(0, len(space.spaces) - 1))
            return np.int64(index), draw(members(space.spaces[index]))
        case spaces.Sequence() if space.stack:
            return stacked(space.feature_space, 1)
        case spaces.Sequence():
            return tuple(draw(st.lists(members(space.feature_space), max_size=2)))
    nodes = stacked(space.node_space, 1)
    if space.edge_space is None or not draw(st.booleans()):
        return spaces.GraphInstance(nodes, None, None)
    edges = stacked(space.edge_space, 1)
    links = arrays(np.int32, (len(edges), 2), elements=st.integers(0, len(nodes) - 1))
    return spaces.GraphInstance(nodes, edges, draw(links))


@st.composite
def spaces_with_members(draw):
    space = spaces.Dict({"action": draw(SPACES)})
    return space, draw(members(space))


def space_case(space, member):
    tool = Tool("tool", "A tool.", schema_of(space))
    return Case(tool, to_json(member, []), [{"action": {"no": "member"}}])


CASES = schema_cases() | spaces_with_members().map(lambda drawn: space_case(*drawn))


def with_own_names(cases):
    return [
        case._replace(tool=dataclasses.replace(case.tool, name=f"tool_{number}"))
        for number, case in enumerate(cases)
    ]


CASE_LISTS = st.lists(CASES, min_size=6, max_size=12).map(with_own_names)
