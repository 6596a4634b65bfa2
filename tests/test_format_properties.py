"""Generated schemas and spaces, through every bridge, door and model format."""

import asyncio
import contextlib
import inspect
import json
import random
from unittest import mock

import gymnasium
import httpx2
import mcp
import pytest
from hypothesis import given
from jsonschema import Draft202012Validator
from referencing import Registry
from websockets.asyncio.client import connect

from echoes import EchoForEnvharness, Mirror, scripted_mcp
from envrig import Action, Observation
from envrig.chat.tools import as_functions
from envrig.integrations._trl_tools import as_method
from envrig.integrations.gymnasium import GymnasiumEnv
from envrig.protocol.arguments import argument_problem
from envrig.schemas import members
from envrig.schemas.validation import schema_problem
from envrig.text.actions import parse_action, spell_action
from envrig.text.answers import read_answer
from envrig.transport.addresses import ANY_PORT
from envrig_adapters.bridges import spaces
from envrig_common.conformance import suite
from envrig_common.random_actions import random_action
from generated_formats import CASE_LISTS, CASES, space_case, spaces_with_members
from hypothesis_profiles import examples
from in_memory import proxy, server

# Loading the certificates would take longer than all the calls.
PLAIN_HTTP = {"trust_env": False, "verify": False}


def schemas_of(cases):
    return {case.tool.name: case.tool.parameters for case in cases}


@contextlib.asynccontextmanager
async def offering(cases):
    """A proxy, in front of an environment that has these cases' tools."""
    options = {"schemas": json.dumps(schemas_of(cases))}
    async with server("echoes:Echo", options=options) as echo, proxy(echo, http=ANY_PORT) as front:
        yield front


async def plays_every_case(cases, call):
    """`call(tool, args)` gives the text and whether the action was invalid."""
    for tool, good, (bad, *_) in cases:
        text, invalid = await call(tool.name, good)
        assert not invalid, (tool, text)
        assert json.loads(text) == good
        assert (await call(tool.name, bad))[1], (tool, bad)


def stepping(episode, read=lambda seen: seen.text):
    async def call(tool, args):
        step = await episode.step(tool, args)
        return step.observation.text if step.invalid else read(step.observation), step.invalid

    return call


@pytest.mark.integration
@given(CASES)
def test_a_schema_takes_what_fits_and_nothing_else(case):
    tool, good, bad = case
    assert argument_problem(tool.parameters, good) is None
    assert [args for args in bad if not argument_problem(tool.parameters, args)] == []
    assert set(members.required(tool.parameters)) <= set(good)
    assert set(members.properties(tool.parameters)) == set(good)


@pytest.mark.integration
@examples(30)
@given(CASES)
def test_providers_are_offered_a_plain_schema_that_takes_what_fits(case):
    offered = as_functions([case.tool])[0]["function"]["parameters"]
    Draft202012Validator.check_schema(offered)
    Draft202012Validator(without_steps(offered), registry=Registry()).validate(case.good)
    assert (offered["type"], set(offered["properties"])) == ("object", set(case.good))
    assert not offered.keys() & {"allOf", "anyOf", "oneOf", "$ref", "$schema"}


def without_steps(schema):
    """The library finds that 19.99 is no multiple of 0.01."""
    return json.loads(json.dumps(schema).replace('"multipleOf"', '"step"'))


@examples(30)
@given(CASES)
def test_a_call_in_words_is_read_back(case):
    tool, good, _ = case
    for args in [good, dict(list(good.items())[:1])]:
        action = Action(tool.name, args)
        assert parse_action(spell_action(action, [tool]), [tool]) == action
        said = f"Action: {tool.name} {json.dumps(args)}"
        assert read_answer(said, Observation(), [tool]) == action


@examples(30)
@given(CASES)
async def test_trl_gets_a_method_with_every_argument(case):
    async def act(self, action):
        return action

    method = as_method(case.tool, case.tool.name, act)
    names = list(inspect.signature(method).parameters)[1:]
    assert (await method(None, **dict.fromkeys(names))).args.keys() == case.good.keys()
    assert '"$ref": "#' not in method.__doc__


@examples(30)
@given(CASES.filter(lambda case: '"pattern"' not in json.dumps(case.tool.parameters)))
def test_random_actions_fit_all_but_patterns(case):
    # The generator is the product's own argument.
    chance = random.Random(0)
    for _ in range(3):
        action = random_action(chance, Observation("some words"), [case.tool])
        assert argument_problem(case.tool.parameters, action.args) is None


@pytest.mark.integration
@examples(60)
@given(spaces_with_members())
def test_a_spaces_member_comes_back_from_json(drawn):
    space, member = drawn
    tool, good, _ = space_case(space, member)
    assert argument_problem(tool.parameters, good) is None
    assert spaces.to_json(spaces.member(space, json.loads(json.dumps(good))), []) == good


async def through_the_client(front, cases):
    async with await front.client.reset(task="0") as episode:
        assert episode.tools == [case.tool for case in cases]
        await plays_every_case(cases, stepping(episode))


async def through_gymnasiums_interface(front, cases):
    async def call(tool, args):
        text, *_, info = await asyncio.to_thread(env.step, f"{tool} {json.dumps(args)}")
        return text, info["invalid"]

    with GymnasiumEnv(front.listen, task="0") as env:
        await asyncio.to_thread(env.reset)
        await plays_every_case(cases, call)
        await asyncio.to_thread(env.close)


async def through_http(front, cases):
    async def call(tool, args):
        action = {"tool": tool, "argsJson": json.dumps(args)}
        step = (await http.post("Step", json={"episodeId": episode.id, "action": action})).json()
        return step["observation"]["text"], step["invalid"]

    service = f"{front.http}/envrig.v1.EnvironmentService/"
    async with (
        await front.client.reset(task="0") as episode,
        httpx2.AsyncClient(base_url=service, **PLAIN_HTTP) as http,
    ):
        await plays_every_case(cases, call)


async def through_mcp(front, cases, mode):
    async def call(tool, args):
        result = await agent.call_tool(tool, args)
        return result.content[0].text, result.is_error

    async with (
        await front.client.reset(task="0") as episode,
        mcp.Client(episode.mcp_url, mode=mode) as agent,
    ):
        for listed, (_, good, bad) in zip((await agent.list_tools()).tools, cases, strict=True):
            assert argument_problem(listed.input_schema, good) is None
            assert all(argument_problem(listed.input_schema, args) for args in bad)
        await plays_every_case(cases, call)


async def through_the_route_of_openenvs_tool_client(front, cases):
    async def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return (await http.post(f"{front.http}/mcp", json=request)).json()["result"]

    async def call(tool, args):
        result = await ask("tools/call", name=tool, arguments=args, session_id=session)
        return result["data"]["text"], result["isError"]

    async with httpx2.AsyncClient(**PLAIN_HTTP) as http:
        session = (await ask("openenv/session/create"))["session_id"]
        async with connect(f"ws{front.http[4:]}/ws?session_id={session}", proxy=None) as socket:
            await socket.send('{"type": "reset"}')
            await socket.recv()
            listed = (await ask("tools/list", session_id=session))["tools"]
            assert {each["name"]: each["inputSchema"] for each in listed} == schemas_of(cases)
            await plays_every_case(cases, call)


async def through_the_openenv_door_and_bridge(front, cases):
    options = {"success": "terminated", "train": "1", "test": "0"}
    async with (
        server(f"openenv:{front.http}", options=options, isolation="inline") as bridge,
        await bridge.client.reset(task="0") as episode,
    ):
        *own, last = episode.tools
        assert (own, last.name) == ([case.tool for case in cases], "read_more")
        await plays_every_case(cases, stepping(episode, lambda seen: seen.data["result"]["text"]))


@pytest.mark.integration
@examples(2)
@given(CASE_LISTS)
async def test_every_door_offers_the_tools_and_takes_what_fits_them(cases):
    async with offering(cases) as front:
        await through_the_client(front, cases)
        await through_gymnasiums_interface(front, cases)
        await through_http(front, cases)
        await through_mcp(front, cases, "auto")
        await through_mcp(front, cases, "legacy")
        await through_the_route_of_openenvs_tool_client(front, cases)
        await through_the_openenv_door_and_bridge(front, cases)


@pytest.mark.integration
@examples(2)
@given(CASE_LISTS)
async def test_the_conformance_suite_takes_every_schema(cases):
    assert not any(schema_problem(json.dumps(case.tool.parameters)) for case in cases)
    # The last rule starts processes, and reads no schema that the others have not.
    with mock.patch.object(suite, "RULES", suite.RULES[:-1]):
        async with offering(cases) as front:
            results = [rule async for rule in suite.check(front.listen, None, 300)]
    assert [rule for rule in results if rule.result == "failed"] == []


@examples(3)
@given(CASE_LISTS)
async def test_the_envharness_bridge(cases):
    EchoForEnvharness.schemas = schemas_of(cases)
    async with server("envharness:echoes:EchoForEnvharness", isolation="inline") as bridge:
        await plays_every_case(cases, stepping(await bridge.client.reset(task="0")))


@pytest.mark.integration
@examples(3)
@given(CASE_LISTS)
def test_the_mcp_bridge(cases):
    schemas = {name: schema | {"type": "object"} for name, schema in schemas_of(cases).items()}
    tools = [{"name": n, "inputSchema": s, "outputSchema": s} for n, s in schemas.items()]
    with contextlib.closing(scripted_mcp({"first": {"tools": tools}})) as env:
        assert {tool.name: tool.parameters for tool in env.tools()} == schemas
        for tool, good, _ in cases:
            assert env.call(Action(tool.name, good)).observation.data == good


@pytest.mark.integration
@examples(3)
@given(spaces_with_members())
async def test_the_gymnasium_bridge_with_a_time_limit_of_the_environments_own(drawn):
    space, member = drawn
    gymnasium.registry.pop("Mirror-v0", None)
    gymnasium.register("Mirror-v0", lambda: Mirror(space), disable_env_checker=True)
    action = spaces.to_json(member, [])
    settings = {"options": {"success": "terminated", "train": "1", "test": "0"}}
    async with (
        server("gymnasium:Mirror-v0", isolation="inline", **settings) as bridge,
        proxy(bridge, http=ANY_PORT) as door,
        await door.client.reset(task="0") as episode,
        server(f"openenv:{door.http}", isolation="inline", **settings) as outer,
        await outer.client.reset(task="0") as bridged,
    ):
        for _ in range(3):
            step = await episode.step("act", {"action": action})
            assert step.observation.data["state"] == action
            far = await bridged.step("act", {"action": action})
        assert (step.terminated, step.truncated) == (far.terminated, far.truncated) == (False, True)
        assert not (await episode.verify()).success
        assert not (await bridged.verify()).success
