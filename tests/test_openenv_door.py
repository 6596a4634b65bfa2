"""The OpenEnv door, on the bare wire. `test_doors.py` has OpenEnv's own client."""

import json

import httpx2
import pytest
from websockets import InvalidStatus
from websockets.asyncio.client import connect

from envrig.transport.addresses import ANY_PORT
from envrig.transport.credentials import Credentials
from envrig.v1 import admin_pb2 as admin
from support import contract, eventually, proxy


def socket_of(running, user="", **settings):
    return connect(f"ws://{user}{running.http.partition('//')[2]}/ws", proxy=None, **settings)


async def ask(socket, kind, **data):
    await socket.send(json.dumps({"type": kind, "data": data}))
    reply = json.loads(await socket.recv())
    return reply["data"] | {"type": reply["type"]}


async def test_the_rewards_sum_to_the_verdicts_score(rig):
    async with socket_of(rig) as socket:
        await ask(socket, "reset", env="tally", task="3")
        first = await ask(socket, "step", type="call_tool", tool_name="add", arguments={"n": 2})
        last = await ask(socket, "step", tool_name="give_up")
    assert (first["reward"], first["done"], first["metadata"]["reward"]) == (0, False, 0.5)
    assert set(first["observation"]["result"]) == {"text", "data", "choices"}
    assert (last["reward"], last["done"], last["metadata"]["verdict"]["score"]) == (0.5, True, 0.5)


async def test_a_models_nonsense_costs_a_step_and_a_fault_is_an_error_frame(rig):
    async with socket_of(rig) as socket:
        await ask(socket, "reset", env="unruly", task="3")
        for nonsense in [{"tool_name": 7}, {"tool_name": "add", "arguments": [1]}, {"type": "x"}]:
            assert (await ask(socket, "step", **nonsense))["metadata"]["invalid"]
        assert (await ask(socket, "state"))["step_count"] == 3
        await ask(socket, "step", tool_name="spoil_verifier", arguments={"how": "raises"})
        failed = await ask(socket, "step", type="verify")
    assert (failed["type"], failed["fault"]["kind"]) == ("error", "verifier")
    assert "reward" not in failed


async def test_a_dropped_socket_closes_its_episode_and_a_new_one_has_none(rig):
    async with socket_of(rig) as socket:
        await ask(socket, "reset", env="tally", task="3")
        episode_id = (await ask(socket, "state"))["episode_id"]
        socket.transport.abort()

    async def closed():
        return (await rig.admin.trajectory(episode_id)).ending == admin.ENDING_CLOSED

    await eventually(closed)
    async with socket_of(rig) as socket:
        assert "reset first" in (await ask(socket, "step", tool_name="add"))["message"]
        assert "taks" in (await ask(socket, "reset", env="tally", taks="3"))["message"]
        await socket.send("[")
        assert json.loads(await socket.recv())["data"]["code"] == "VALIDATION_ERROR"


async def test_a_seed_alone_gives_the_same_draw(rig):
    async with socket_of(rig) as socket:
        draws = [(await ask(socket, "reset", env="tally", seed=n))["metadata"] for n in (0, 1, 0)]
    assert draws[0] == draws[2] != draws[1]


async def test_a_rigged_reset_keeps_its_task_and_its_seed(rig):
    async with socket_of(rig) as socket:
        asked = {"env": "tally", "task": "3", "seed": 4, "rigged": True}
        assert "needs a `group`" in (await ask(socket, "reset", **asked))["message"]
        draw = (await ask(socket, "reset", **asked, group="rigged door"))["metadata"]["draw"]
    assert (draw["task"], draw["seed"]) == ("3", 4)


async def test_it_takes_the_token_also_in_the_url_and_no_foreign_page(tally):
    async with proxy(tally, http=ANY_PORT, credentials=Credentials("word")) as front:
        async with socket_of(front, "any:word@") as socket:
            assert len((await ask(socket, "step", type="list_tools"))["observation"]["tools"]) == 4
        with pytest.raises(InvalidStatus, match="401"):
            await socket_of(front)
        with pytest.raises(InvalidStatus, match="403"):
            await socket_of(front, "any:word@", origin="https://pages.test")
        async with httpx2.AsyncClient(trust_env=False) as http:
            assert (await http.post(f"{front.http}/mcp", json={})).status_code == 401


async def test_a_tool_call_that_is_sent_again_acts_once(rig):
    params = {"session_id": "again", "name": "add", "arguments": {"n": 1}}
    async with (
        httpx2.AsyncClient(trust_env=False) as http,
        connect(f"ws{rig.http[4:]}/ws?session_id=again", proxy=None) as socket,
    ):
        await ask(socket, "reset", env="tally", task="3")
        for number in (1, 1, 2, 2):
            request = {"id": number, "method": "tools/call", "params": params}
            reply = (await http.post(f"{rig.http}/mcp", json=request)).json()
            assert reply["result"]["data"]["text"] == f"Total: {number}."
        assert (await ask(socket, "state"))["step_count"] == 2


async def test_a_tool_call_over_http_needs_the_session_of_an_open_socket(rig):
    async def call(method, **params):
        request = {"id": 1, "method": method, "params": {"session_id": "s"} | params}
        return (await http.post(f"{rig.http}/mcp", json=request)).json()

    async def is_gone():
        return "reset first" in (await call("tools/call", name="add"))["error"]["message"]

    async with httpx2.AsyncClient(trust_env=False) as http:
        async with connect(f"ws{rig.http[4:]}/ws?session_id=s", proxy=None) as socket:
            await ask(socket, "reset", env="unruly", task="3")
            failed = await call("tools/call", name="crash")
            assert failed["error"]["data"]["fault"]["kind"] == "environment"
        await eventually(is_gone)
        assert "mcp_url" in (await call("initialize"))["error"]["message"]
        assert "error" in (await http.post(f"{rig.http}/mcp", json=[])).json()


async def test_a_hint_is_in_the_metadata_and_not_in_the_result(rig):
    harness = await rig.put(contract({"when": {"tool": "add"}, "hint": "Check it."}))
    async with socket_of(rig) as socket:
        await ask(socket, "reset", env="tally", task="3", harness=harness)
        step = await ask(socket, "step", tool_name="add", arguments={"n": 1})
    assert (step["metadata"]["hint"], "Check" in str(step["observation"])) == ("Check it.", False)
