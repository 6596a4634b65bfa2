"""Every door, with the other side's real package, and all against each other."""

import asyncio
import dataclasses
import json
import shutil
import socket

import httpx2
import mcp
import pytest

from envrig.text.history import transcript
from envrig.transport.addresses import ANY_PORT
from envrig.transport.credentials import Credentials
from relay import relay
from support import ROOT, need, output_of, proxy, python_of, server

pytestmark = pytest.mark.outside
EXAMPLES = ROOT / "examples" / "doors"
RESET = {"task": "GoToLocal/2", "seed": 1, "harness": "slippery"}
THROUGH_OPENENV = """
import json, sys
from openenv import GenericEnvClient
reset, actions = json.load(sys.stdin)
with GenericEnvClient(base_url=sys.argv[1]).sync() as env:
    seen = [env.reset(**reset).observation]
    for action in actions:
        result = env.step({"tool_name": action["tool"], "arguments": action["args"]})
        seen.append(result.observation["result"])
verdict = result.metadata["verdict"]
assert result.done and verdict.pop("legs") == [] and result.reward == verdict["score"]
print(json.dumps([seen, verdict]))
"""
THROUGH_OPENENVS_TOOL_CLIENT = """
import json, sys
from openenv.core.env_server.types import Action
from openenv.core.mcp_client import MCPToolClient
class Verify(Action):
    type: str = "verify"
reset, actions = json.load(sys.stdin)
with MCPToolClient(base_url=sys.argv[1]).sync() as env:
    seen = [env.reset(**reset).observation.model_dump(include={"text", "data", "choices"})]
    assert [tool.input_schema["required"] for tool in env.list_tools()] == [["command"]]
    seen += [env.call_tool(action["tool"], **action["args"]) for action in actions]
    assert [each.pop("done") for each in seen[1:]][-2:] == [False, True]
    result = env.step(Verify())
verdict = result.metadata["verdict"]
assert verdict.pop("legs") == [] and result.reward == verdict["score"]
print(json.dumps([seen, verdict]))
"""
HISTORY_THROUGH_OPENENV = """
import json, sys
from openenv import GenericEnvClient
with GenericEnvClient(base_url=sys.argv[1]).sync() as env:
    history = env.reset(**json.load(sys.stdin)).metadata["history"]
print(json.dumps([[turn["action"], turn["observation"]["text"]] for turn in history]))
"""


@pytest.fixture(scope="module")
async def front():
    slippery = [str(ROOT / "examples" / "harnesses" / "slippery.yaml")]
    async with (
        server("babyai") as babyai,
        proxy(babyai, harnesses=slippery, http=ANY_PORT) as running,
    ):
        yield running


@pytest.fixture(scope="module")
async def node(tmp_path_factory):
    """A project that has the built package, with our programs type-checked and compiled."""
    package = ROOT / "clients" / "typescript"
    need((package / "dist").exists(), "make typescript")
    project = tmp_path_factory.mktemp("node")
    (project / "node_modules").mkdir()
    (project / "node_modules" / "envrig").symlink_to(package)
    (project / "node_modules" / "@types").symlink_to(package / "node_modules" / "@types")
    programs = [
        shutil.copy(file, project) for file in (ROOT / "tests/doors.mts", EXAMPLES / "play.mts")
    ]
    strict = "--strict", "--skipLibCheck", "--module", "nodenext", "--target", "esnext"
    await output_of(package / "node_modules/.bin/tsc", *strict, *programs, cwd=project)
    return project


def plain(value, *keys):
    return {key: dataclasses.asdict(value)[key] for key in keys}


def seen(observation):
    return plain(observation, "text", "data", "choices")


def judged(verdict):
    return plain(verdict, "success", "score", "details")


async def through_grpc(front):
    """Follows the expert, which so has to repeat what the harness blocks."""
    async with await front.client.reset(**RESET) as episode:
        observations, actions = [seen(episode.observation)], []
        while not episode.done:
            advice = await front.admin.expert(episode.id)
            actions.append({"tool": advice.tool, "args": json.loads(advice.args_json)})
            observations.append(seen((await episode.step(*actions[-1].values())).observation))
        return actions, [observations, judged(await episode.verify())]


async def through_http(front, actions):
    def read(message):
        choices = [
            {"tool": c["tool"], "args": json.loads(c["argsJson"])} for c in message["choices"]
        ]
        return {
            "text": message["text"],
            "data": json.loads(message["dataJson"]),
            "choices": choices,
        }

    service = f"{front.http}/envrig.v1.EnvironmentService/"
    async with httpx2.AsyncClient(base_url=service, trust_env=False) as http:
        opening = (await http.post("Reset", json=RESET)).json()
        named, observations = {"episodeId": opening["episodeId"]}, [read(opening["observation"])]
        for action in actions:
            step = named | {
                "action": {"tool": action["tool"], "argsJson": json.dumps(action["args"])}
            }
            observations.append(read((await http.post("Step", json=step)).json()["observation"]))
        verdict = (await http.post("Verify", json=named)).json()["verdict"]
    details = json.loads(verdict["detailsJson"])
    return [
        observations,
        {"success": verdict["success"], "score": verdict["score"], "details": details},
    ]


async def through_mcp(front, actions):
    async with await front.client.reset(**RESET) as episode, mcp.Client(episode.mcp_url) as agent:
        assert episode.observation.text in agent.instructions
        observations = [seen(episode.observation)]
        for action in actions:
            observations.append((await agent.call_tool(*action.values())).structured_content)
            del observations[-1]["done"]
        return [observations, judged(await episode.verify())]


async def test_every_door_gives_the_same_episode(front, node):
    actions, expected = await through_grpc(front)
    assert any("You slip" in observation["text"] for observation in expected[0])
    assert expected[1]["success"]
    assert await through_http(front, actions) == expected
    assert await through_mcp(front, actions) == expected
    openenv = python_of("openenv"), "-c", THROUGH_OPENENV, front.http
    assert json.loads(await output_of(*openenv, stdin=json.dumps([RESET, actions]))) == expected
    given = json.dumps({"reset": RESET, "actions": actions})
    said = await output_of("node", node / "doors.mjs", "play", front.listen, given)
    assert json.loads(said) == expected


async def test_openenvs_tool_client_plays_the_same_episode(front):
    openenv = python_of("openenv"), "-c", THROUGH_OPENENVS_TOOL_CLIENT, front.http
    actions, expected = await through_grpc(front)
    assert json.loads(await output_of(*openenv, stdin=json.dumps([RESET, actions]))) == expected


async def test_every_door_gives_the_same_history(front, node):
    harness = await front.put({"stage": {"shown": True, "expert": {"leave": 1}}})
    reset = RESET | {"harness": harness}
    async with await front.client.reset(**reset) as episode, mcp.Client(episode.mcp_url) as agent:
        turns = [(turn.action, turn.observation.text) for turn in episode.history]
        expected = [[action and dataclasses.asdict(action), text] for action, text in turns]
        assert len(expected) > 2
        assert transcript(episode.history) in agent.instructions
    async with httpx2.AsyncClient(trust_env=False) as http:
        opening = await http.post(f"{front.http}/envrig.v1.EnvironmentService/Reset", json=reset)
    over_http = [(t.get("action"), t["observation"]["text"]) for t in opening.json()["history"]]
    assert [
        [action and {"tool": action["tool"], "args": json.loads(action["argsJson"])}, text]
        for action, text in over_http
    ] == expected
    openenv = python_of("openenv"), "-c", HISTORY_THROUGH_OPENENV, front.http
    assert json.loads(await output_of(*openenv, stdin=json.dumps(reset))) == expected
    said = await output_of("node", node / "doors.mjs", "history", front.listen, json.dumps(reset))
    assert json.loads(said) == expected


async def test_typescript_gets_hints_and_which_tools_only_read(front, node):
    rules = [{"add_tool": {"name": "peek"}}, {"when": {"tool": "peek"}, "hint": "Go on."}]
    reset = RESET | {"harness": await front.put({"contract": {"rules": rules}})}
    said = await output_of("node", node / "doors.mjs", "advice", front.listen, json.dumps(reset))
    assert json.loads(said) == ["Go on.", [None, True]]


async def test_typescript_repeats_safely_renews_leases_and_throws_faults(node):
    settings = {"lease": 2, "credentials": Credentials("word")}
    async with (
        server("Unruly") as unruly,
        proxy(unruly, **settings) as front,
        relay(front.listen) as wire,
    ):
        wire.cut_at = b"Total: 3."
        with socket.socket() as unused:
            unused.bind(("127.0.0.1", 0))
            argv = node / "doors.mjs", "endure", wire.listen, f"127.0.0.1:{unused.getsockname()[1]}"
            assert json.loads(await output_of("node", *argv, env={"TOKEN": "word"})) == [1, 2]
        assert wire.cut_at is None


async def test_the_examples_run(front, node):
    said = await asyncio.gather(
        output_of("node", node / "play.mjs", front.listen),
        output_of(python_of("openenv"), EXAMPLES / "openenv_client.py", front.http),
    )
    assert all("success" in text for text in said)


@pytest.mark.slow
async def test_verifiers_scores_by_the_verdict(front, model, tmp_path):
    python = python_of("verifiers")
    model.script = ["Hm.", '{"tool_name": "act", "arguments": {"command": "go forward"}}']
    flags = ["--model", "any", "--client.base-url", model.url, "--no-rich"]
    argv = [python.with_name("vf-eval"), "@", EXAMPLES / "verifiers.toml", *flags]
    variables = {"OPENAI_API_KEY": "unused", "PATH": f"{python.parent}:/usr/bin:/bin"}
    await output_of(*argv, "--env.taskset.base-url", front.http, env=variables, cwd=tmp_path)
    (traces,) = tmp_path.glob("outputs/*/traces.jsonl")
    (trace,) = json.loads(traces.read_text())["traces"]
    assert trace["rewards"]["openenv_reward"]["score"] == 1
    assert "There is no tool named 'Hm.'" in json.dumps(model.requests[-1])
