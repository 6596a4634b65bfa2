"""Generated schemas and spaces, through every bridge, door and model format."""

import asyncio
import inspect
import json
import random

import httpx2
import mcp
import pytest
from jsonschema import Draft202012Validator
from referencing import Registry
from websockets.asyncio.client import connect

import generated_formats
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
from generated_formats import Mirror, cases, scripted_mcp, space_case
from support import proxy, server

MANY = 120


@pytest.fixture(scope="module")
async def front():
    async with (
        server(f"{generated_formats.__file__}:Echo") as echo,
        proxy(echo, http=ANY_PORT) as running,
    ):
        yield running


async def plays_every_case(call):
    """`call(tool, args)` gives the text and whether the action was invalid."""
    for tool, good, bad in cases():
        text, invalid = await call(tool.name, good)
        assert not invalid, (tool, text)
        assert json.loads(text) == good
        assert (await call(tool.name, bad))[1], (tool, bad)


def stepping(episode, read=lambda seen: seen.text):
    async def call(tool, args):
        step = await episode.step(tool, args)
        return step.observation.text if step.invalid else read(step.observation), step.invalid

    return call


def test_a_schema_takes_what_fits_and_nothing_else():
    for tool, good, bad in cases(MANY):
        assert argument_problem(tool.parameters, good) is None, tool
        assert argument_problem(tool.parameters, bad), (tool, bad)
        assert set(members.required(tool.parameters)) <= set(good)
        assert set(members.properties(tool.parameters)) == set(good)
    assert not any(schema_problem(json.dumps(case.tool.parameters)) for case in cases())


def test_providers_are_offered_a_plain_schema_that_takes_what_fits():
    for number, (tool, good, _) in enumerate(cases(MANY)):
        offered = as_functions([tool])[0]["function"]["parameters"]
        if number < 30:  # This check is slow.
            Draft202012Validator.check_schema(offered)
        Draft202012Validator(without_steps(offered), registry=Registry()).validate(good)
        assert (offered["type"], set(offered["properties"])) == ("object", set(good))
        assert not offered.keys() & {"allOf", "anyOf", "oneOf", "$ref", "$schema"}


def without_steps(schema):
    """The library finds that 19.99 is no multiple of 0.01."""
    return json.loads(json.dumps(schema).replace('"multipleOf"', '"step"'))


def test_a_call_in_words_is_read_back():
    for tool, good, _ in cases(MANY):
        for args in [good, dict(list(good.items())[:1])]:
            action = Action(tool.name, args)
            assert parse_action(spell_action(action, [tool]), [tool]) == action
            said = f"Action: {tool.name} {json.dumps(args)}"
            assert read_answer(said, Observation(), [tool]) == action


async def test_trl_gets_a_method_with_every_argument():
    async def act(self, action):
        return action

    for tool, good, _ in cases(MANY):
        method = as_method(tool, tool.name, act)
        names = list(inspect.signature(method).parameters)[1:]
        assert (await method(None, **dict.fromkeys(names))).args.keys() == good.keys()
        assert '"$ref": "#' not in method.__doc__


def test_random_actions_fit_all_but_patterns():
    for seed, (tool, _, _) in enumerate(cases(MANY)):
        action = random_action(random.Random(seed), Observation("some words"), [tool])
        problem = argument_problem(tool.parameters, action.args)
        assert problem is None or '"pattern"' in json.dumps(tool.parameters), (tool, problem)


def test_a_spaces_member_comes_back_from_json():
    for seed in range(MANY):
        space, (tool, good, _) = space_case(seed)
        assert argument_problem(tool.parameters, good) is None, space
        member = spaces.member(space, json.loads(json.dumps(good)))
        assert spaces.to_json(member, []) == good, space


async def test_grpc_and_gymnasiums_interface(front):
    async with await front.client.reset(task="0") as episode:
        assert episode.tools == [case.tool for case in cases()]
        await plays_every_case(stepping(episode))

    async def call(tool, args):
        text, *_, info = await asyncio.to_thread(env.step, f"{tool} {json.dumps(args)}")
        return text, info["invalid"]

    with GymnasiumEnv(front.listen, task="0") as env:
        await asyncio.to_thread(env.reset)
        await plays_every_case(call)
        await asyncio.to_thread(env.close)


async def test_the_conformance_suite_takes_every_schema(front):
    results = [rule async for rule in suite.check(front.listen, None, 300)]
    assert [rule for rule in results if rule.result == "failed"] == []


async def test_the_http_door(front):
    async def call(tool, args):
        action = {"tool": tool, "argsJson": json.dumps(args)}
        step = (await http.post("Step", json={"episodeId": episode.id, "action": action})).json()
        return step["observation"]["text"], step["invalid"]

    service = f"{front.http}/envrig.v1.EnvironmentService/"
    async with (
        await front.client.reset(task="0") as episode,
        httpx2.AsyncClient(base_url=service, trust_env=False) as http,
    ):
        await plays_every_case(call)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_mcp_door(front, mode):
    async def call(tool, args):
        result = await agent.call_tool(tool, args)
        return result.content[0].text, result.is_error

    async with (
        await front.client.reset(task="0") as episode,
        mcp.Client(episode.mcp_url, mode=mode) as agent,
    ):
        for listed, (_, good, bad) in zip((await agent.list_tools()).tools, cases(), strict=True):
            assert argument_problem(listed.input_schema, good) is None
            assert argument_problem(listed.input_schema, bad)
        await plays_every_case(call)


async def test_the_route_of_openenvs_tool_client(front):
    async def ask(method, **params):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return (await http.post(f"{front.http}/mcp", json=request)).json()["result"]

    async def call(tool, args):
        result = await ask("tools/call", name=tool, arguments=args, session_id=session)
        return result["data"]["text"], result["isError"]

    async with httpx2.AsyncClient(trust_env=False) as http:
        session = (await ask("openenv/session/create"))["session_id"]
        async with connect(f"ws{front.http[4:]}/ws?session_id={session}", proxy=None) as socket:
            await socket.send('{"type": "reset"}')
            await socket.recv()
            listed = (await ask("tools/list", session_id=session))["tools"]
            assert [t["inputSchema"] for t in listed] == [case.tool.parameters for case in cases()]
            await plays_every_case(call)


async def test_the_openenv_door_and_bridge(front):
    async with (
        server(f"openenv:{front.http}", options={"success": "terminated"}) as bridge,
        await bridge.client.reset(task="0") as episode,
    ):
        *own, last = episode.tools
        assert (own, last.name) == ([case.tool for case in cases()], "read_more")
        await plays_every_case(stepping(episode, lambda seen: seen.data["result"]["text"]))


async def test_the_envharness_bridge():
    env = f"envharness:{generated_formats.__file__}:EchoForEnvharness"
    async with server(env, isolation="inline") as bridge:
        await plays_every_case(stepping(await bridge.client.reset(task="0")))


def test_the_mcp_bridge():
    schemas = {case.tool.name: case.tool.parameters | {"type": "object"} for case in cases()}
    tools = [{"name": n, "inputSchema": s, "outputSchema": s} for n, s in schemas.items()]
    env = scripted_mcp({"first": {"tools": tools}})
    try:
        assert {tool.name: tool.parameters for tool in env.tools()} == schemas
        for tool, good, _ in cases():
            assert env.call(Action(tool.name, good)).observation.data == good
    finally:
        env.close()


async def test_the_gymnasium_bridge_with_a_time_limit_of_the_environments_own():
    space, options = Mirror().action_space, {"success": "terminated"}
    async with (
        server("gymnasium:Mirror-v0", options=options, isolation="inline") as bridge,
        proxy(bridge, http=ANY_PORT) as door,
        await door.client.reset(task="0") as episode,
        server(f"openenv:{door.http}", options=options) as outer,
        await outer.client.reset(task="0") as bridged,
    ):
        for _ in range(3):
            action = spaces.to_json(space.sample(), [])
            step = await episode.step("act", {"action": action})
            assert step.observation.data["state"] == action
            far = await bridged.step("act", {"action": action})
        assert (step.terminated, step.truncated) == (far.terminated, far.truncated) == (False, True)
        assert not (await episode.verify()).success
        assert not (await bridged.verify()).success
