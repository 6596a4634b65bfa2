"""What a model sees of a tool, once Transformers has read it from a method."""

import enum
import json

import pydantic
import pytest
from transformers.utils import get_json_schema

from envrig import Action, Observation, Tool, Turn
from envrig.chat.messages import Chat, Layout
from envrig.integrations._trl_tools import as_method, with_aliases


def seen(parameters):
    return get_json_schema(as_method(Tool("go", "Go.", parameters), "go", None))["function"]


def test_a_tools_schema_survives_the_way_through_a_signature():
    properties = {
        "from": {"enum": ["a", "b"], "description": "Where.\nReturns: soon"},
        "sizes": {"type": "array", "items": {"type": "integer"}},
        "why": {"anyOf": [{"type": "string"}, {"type": "null"}], "maxLength": 9},
    }
    tool = Tool("reset", "Go.", {"type": "object", "properties": properties, "required": ["from"]})
    schema = get_json_schema(as_method(tool, tool.name, None))["function"]
    assert (schema["name"], schema["parameters"]["required"]) == ("reset", ["from_"])
    read = schema["parameters"]["properties"]
    assert (read["from_"]["enum"], read["sizes"]["items"]) == (["a", "b"], {"type": "integer"})
    assert "maxLength" in read["why"]["description"]


class Speed(enum.Enum):
    barge = "barge"
    airmail = "airmail"


class Place(pydantic.BaseModel):
    township: str
    speed: Speed
    within: "Place | None" = None


class Parcel(pydantic.BaseModel):
    speed: Speed
    fallback: Speed | None
    place: Place
    stops: list[Place]


def test_enums_and_nested_and_recursive_models_are_written_out_in_each_argument():
    read = seen(Parcel.model_json_schema())["parameters"]["properties"]
    assert "$ref" not in json.dumps(read)
    assert read["speed"]["enum"] == read["fallback"]["enum"] == ["barge", "airmail"]
    assert (read["place"]["type"], read["stops"]["items"]) == ("object", {"type": "object"})
    for name in ["place", "stops"]:
        for part in ["township", "airmail", '"title": "Place"', '"sameAs": "Place"']:
            assert part in read[name]["description"]


def test_a_model_that_is_itself_the_arguments_has_its_fields_as_them():
    read = seen(Place.model_json_schema())["parameters"]
    assert (list(read["properties"]), read["required"]) == (
        ["township", "speed", "within"],
        ["township", "speed"],
    )


def one(argument, **more):
    return {"type": "object", "properties": {"x": argument}, **more}


WANTED = {"enum": ["wanted"]}


@pytest.mark.parametrize(
    "parameters",
    [
        one({"allOf": [{"$ref": "#/definitions/a~1b"}]}, definitions={"a/b": WANTED}),
        one({"$ref": "#here"}, **{"$defs": {"a": {"$anchor": "here", **WANTED}}}),
        one({"anyOf": [WANTED, {"type": "integer"}]}),
        one({"oneOf": [{"properties": {"wanted": True}}, {"type": "null"}]}),
        one({"enum": [{"wanted": 1}, 2.5, None]}),
        one({"const": "wanted"}),
        one({"type": "array", "items": [WANTED, {"type": "integer"}]}),
        one({"type": "object", "properties": {"$id": WANTED}}),
        one({"type": "string", "description": "Is wanted (choices: a or b)"}),
        one({"type": "string", "pattern": "Returns: wanted"}),
        one({"$ref": "#"}, required=["wanted"]),
        one({"$ref": "other.json#/wanted"}),
        {"allOf": [one({"type": "string"}), one(WANTED)]},
        {"oneOf": [one(WANTED), one({"type": "integer"})]},
        {"type": "object", "additionalProperties": WANTED},
    ],
)
def test_no_part_of_a_schema_is_lost(parameters):
    read = json.dumps(seen(parameters))
    assert "wanted" in read
    assert "$ref" not in read


def test_models_that_share_models_do_not_multiply():
    def pair(n):
        return {"properties": dict.fromkeys("ab", {"$ref": f"#/$defs/{n + 1}"})}  # noqa: RUF024

    models = {str(n): pair(n) for n in range(30)} | {"30": WANTED}
    assert len(json.dumps(seen(pair(-1) | {"$defs": models}))) < 10_000


async def test_renamed_arguments_stay_apart_in_calls_and_in_staged_turns():
    async def act(_, action):
        return action

    args = {"a-b": 1, "a_b": 2, "from": 3}
    tool = Tool("go", "Go.", {"properties": dict.fromkeys(args, True)})
    history = [Turn(None, Observation("Begin.")), Turn(Action("go", args), Observation("Gone."))]
    *_, call, _ = with_aliases(Chat(Layout(), "", [tool], history).messages, [tool])
    renamed = call["tool_calls"][0]["function"]["arguments"]
    assert list(renamed) == list(seen(tool.parameters)["parameters"]["properties"])
    assert await as_method(tool, "go", act)(None, **renamed) == Action("go", args)
