"""The MCP doors, with the official client; and commands that play through them."""

import asyncio
import json
import shlex
import sys

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client

import envrig
from envrig.transport.addresses import ANY_PORT
from envrig.transport.credentials import Credentials
from fakes import Tally
from support import (
    ENVRIG,
    ROOT,
    add,
    command,
    contract,
    mortal_proxy,
    need_namespaces,
    proxy,
    server,
    site,
    stage,
)


def texts(result):
    return [block.text for block in result.content if block.type == "text"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_agent_gets_the_harnessed_episode_and_its_tools_alone(rig, mode):
    rules = {"when": {"tool": "say"}, "hide_tool": True}, {"times": 1, "block": "Stuck."}
    async with await rig.under(stage(add(4)), contract(*rules)) as episode:
        assert episode.id not in episode.mcp_url
        async with mcp.Client(episode.mcp_url, mode=mode) as agent:
            assert "Add numbers" in agent.instructions
            assert episode.observation.text in agent.instructions
            assert [tool.name for tool in (await agent.list_tools()).tools] == ["add", "give_up"]
            blocked = await agent.call_tool("add", {"n": 5})
            assert (texts(blocked)[0], blocked.is_error) == ("Stuck.", False)
            assert set(blocked.structured_content) == {"text", "data", "choices", "done"}
            assert (await agent.call_tool("Verify")).is_error
        async with mcp.Client(episode.mcp_url, mode=mode) as agent:
            assert texts(await agent.call_tool("add", {"n": 5}))[0] == "Total: 9."
            assert texts(await agent.call_tool("add", {"n": 1})) == ["The episode has ended."]
        await episode.observe()
        assert (episode.steps, episode.done, (await episode.verify()).success) == (3, True, True)


async def test_pictures_new_tools_and_forks_come_through(rig):
    async with await rig.client.reset("unruly", "3") as episode, await episode.fork() as twin:
        async with mcp.Client(twin.mcp_url) as agent:
            picture = (await agent.call_tool("picture", {"size": 3})).content[1]
        assert (picture.mime_type, picture.data) == ("image/png", "iYmJ")
        assert (await episode.observe()).text == "Reach 3."
    async with (
        await rig.client.reset("doors", "only") as episode,
        mcp.Client(episode.mcp_url) as agent,
    ):
        assert "The tools are now: open, leave." in texts(
            await agent.call_tool("open", {"door": "a"})
        )
        assert len((await agent.list_tools()).tools) == 2


async def test_a_client_that_reads_only_structured_content_misses_nothing(rig):
    async with (
        await rig.client.reset("unruly", "3") as episode,
        mcp.Client(episode.mcp_url) as agent,
    ):
        result = await agent.call_tool("picture", {"size": 3})
    assert result.structured_content is None
    assert result.meta["envrig/structuredContent"] == {"text": "A picture.", "done": False}
    told = asyncio.Queue()
    async with (
        await rig.client.reset("doors", "only") as episode,
        mcp.Client(episode.mcp_url, mode="legacy", message_handler=told.put) as agent,
    ):
        assert agent.server_capabilities.tools.list_changed
        result = await agent.call_tool("open", {"door": "a"})
        assert result.structured_content["tools"] == ["open", "leave"]
        assert isinstance(await told.get(), mcp.types.ToolListChangedNotification)


class Wordy(Tally):
    instructions = "Mind the rules. " * 200

    def reset(self, task, seed):
        super().reset(task, seed)
        self.statement = "Reach 3."
        picture = envrig.Part("image/png", b"first")
        return envrig.Observation("A view. " * 400 + self.statement, parts=[picture])


async def test_a_client_that_cuts_the_instructions_still_gets_the_whole_task():
    async with (
        server(f"{__file__}:Wordy", isolation="inline") as wordy,
        proxy(wordy, http=ANY_PORT) as front,
        await front.client.reset(task="3") as episode,
        mcp.Client(episode.mcp_url) as agent,
    ):
        assert all(words in agent.instructions[:2000] for words in ("read_task", "Reach 3."))
        assert (await agent.list_tools()).tools[-1].name == "read_task"
        text, picture = (await agent.call_tool("read_task")).content
        for whole in (Wordy.instructions, episode.observation.text):
            assert whole in text.text
            assert whole in agent.instructions
        assert picture.data == "Zmlyc3Q="
        await episode.observe()
        assert episode.steps == 0


async def test_a_fault_tells_the_agent_nothing_and_stays_a_fault(rig):
    async with await rig.client.reset("unruly", "3") as episode:
        async with mcp.Client(episode.mcp_url) as agent:
            with pytest.raises(mcp.MCPError, match=r"^The environment has failed, and the episode"):
                await agent.call_tool("crash")
        with pytest.raises(envrig.Fault, match="broken on purpose"):
            await episode.verify()


async def test_the_url_is_its_own_key_and_opens_nothing_else(tally):
    credentials = Credentials("word")
    async with (
        proxy(tally, http=ANY_PORT, credentials=credentials) as front,
        site(front.listen, front.admin.address, credentials) as trainer,
        await trainer.client.reset(task="3") as episode,
        httpx2.AsyncClient(trust_env=False) as http,
    ):
        async with mcp.Client(episode.mcp_url) as agent:
            assert len((await agent.list_tools()).tools) == 3
        assert (await http.post(f"{front.http}/mcp/{episode.id}", json={})).status_code == 404
        foreign = await http.post(
            episode.mcp_url, json={}, headers={"Origin": "https://pages.test"}
        )
        assert foreign.status_code == 403


@pytest.mark.integration
async def test_the_url_outlives_its_proxy(tally, tmp_path):
    async with (
        mortal_proxy(tmp_path, tally, http=ANY_PORT) as front,
        await front.client.reset(task="3") as episode,
    ):
        await episode.step("add", {"n": 1})
        await front.kill()
        await front.start()
        async with mcp.Client(episode.mcp_url) as agent:
            assert texts(await agent.call_tool("add", {"n": 2}))[0] == "Total: 3."
        assert (await episode.verify()).success


class Resending(httpx2.AsyncHTTPTransport):
    """Loses the first reply to each tool call, and sends the request again, as a gateway does."""

    async def handle_async_request(self, request):
        if b"tools/call" in request.content:
            await (await super().handle_async_request(request)).aread()
        return await super().handle_async_request(request)


async def post(url, request_id, method="tools/call", headers=(), **params):
    request = {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}
    async with httpx2.AsyncClient(trust_env=False) as http:
        return await http.post(
            url, json=request, headers={"Accept": "application/json", **dict(headers)}
        )


async def session_at(url):
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    return {"Mcp-Session-Id": (await post(url, 1, "initialize", **hello)).headers["Mcp-Session-Id"]}


async def add_over_http(url, request_id, headers=(), n=1):
    reply = await post(url, request_id, headers=headers, name="add", arguments={"n": n})
    return reply.json()["result"]["content"][0]["text"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_call_that_is_sent_again_acts_once(rig, mode):
    async with (
        await rig.client.reset("tally", "3") as episode,
        httpx2.AsyncClient(transport=Resending()) as http,
        mcp.Client(streamable_http_client(episode.mcp_url, http_client=http), mode=mode) as agent,
    ):
        totals = [texts(await agent.call_tool("add", {"n": 1}))[0] for _ in range(3)]
        assert totals == ["Total: 1.", "Total: 2.", "Total: 3."]
        assert (await episode.verify()).details["trail"] == [1, 1, 1]


@pytest.mark.integration
async def test_a_new_call_that_reads_like_an_earlier_one_acts(rig):
    async with await rig.client.reset("tally", "20") as episode:
        url = episode.mcp_url
        for mode in ("auto", "auto", "legacy", "legacy"):
            async with mcp.Client(url, mode=mode) as agent:
                await agent.call_tool("add", {"n": 1})
        # Scripts often give every request the same id.
        for headers in ({}, await session_at(url)):
            await add_over_http(url, 1, headers)
            await add_over_http(url, 1, headers)
        assert (await episode.verify()).details["trail"] == [1] * 8


@pytest.mark.integration
async def test_a_repeat_is_recognised_at_once_later_and_after_a_restart(tally, tmp_path):
    async with (
        mortal_proxy(tmp_path, tally, http=ANY_PORT) as front,
        await front.client.reset(task="20") as episode,
    ):
        url, own_key = episode.mcp_url, {"Idempotency-Key": "mine"}
        session = await session_at(url)
        together = await asyncio.gather(*(add_over_http(url, 2, session) for _ in range(3)))
        assert together == ["Total: 1."] * 3
        assert [await add_over_http(url, n, own_key, 2) for n in (8, 9)] == ["Total: 3."] * 2
        assert await add_over_http(url, 3, session) == "Total: 4."
        await front.kill()
        await front.start()
        assert await add_over_http(url, 3, session) == "Total: 4."
        assert "carried out already" in await add_over_http(url, 2, session)
        assert (await episode.verify()).details["trail"] == [1, 2, 1]


def over_stdio(*flags):
    argv = [*ENVRIG, "mcp", *map(str, flags)]
    return mcp.Client(mcp.StdioServerParameters(command=argv[0], args=argv[1:]))


@pytest.mark.integration
async def test_the_command_offers_an_episode_and_verifies_it(rig, tmp_path):
    flags = ["--proxy", rig.listen, "--env", "tally", "--task", 3, "--out", tmp_path / "verdict"]
    async with over_stdio(*flags) as agent:
        assert "Reach 3." in agent.instructions
        assert texts(await agent.call_tool("add", {"n": 2}))[0] == "Total: 2."
    assert json.loads((tmp_path / "verdict").read_text())["score"] == 0.5
    async with over_stdio(*flags) as agent:
        assert len((await agent.list_tools()).tools) == 3
    assert not (tmp_path / "verdict").exists()


@pytest.mark.integration
async def test_the_command_relays_to_a_url(rig):
    async with await rig.client.reset("tally", "3") as episode:
        async with over_stdio("--mcp-url", episode.mcp_url) as agent:
            assert "Reach 3." in agent.instructions
            await agent.call_tool("add", {"n": 3})
        assert (await episode.verify()).success


ADDER = """
import json, os, re, sys, urllib.request
goal = int(re.search(r"Reach (\\d+)", sys.stdin.read())[1])
assert sys.argv[1].startswith("Reach") and sys.argv[2] == "at=" + os.environ["ENVRIG_MCP_URL"]
def call(name, **args):
    params = {"name": name, "arguments": args}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    urllib.request.urlopen(urllib.request.Request(sys.argv[2][3:], body.encode(), headers))
"""


def agent(code):
    words = [sys.executable, "-Sc", ADDER + code, "{statement}", "at={url}"]
    return ["--agent", shlex.join(words), "--agent-unconfined"]


async def command_at(front, *args):
    """Runs `envrig` against a proxy of this process, which spares starting two more."""
    where = "--proxy", front.listen, "--admin", front.admin.address
    return await asyncio.to_thread(command, *args, *where)


@pytest.mark.integration
async def test_run_evaluates_a_command_and_passes_on_its_answer(tmp_path):
    code = """
if goal == 4: sys.exit("out of credit")
call("add", n=goal if goal == 1 else 1)
print(" my $(answer) ")
"""
    tasks = [f"--task={n}" for n in (1, 3, 4)]
    store = str(tmp_path / "db")
    async with server("Quiz") as quiz, proxy(quiz, http=ANY_PORT, store=store) as front:
        result = await command_at(front, "run", *agent(code), *tasks, "--json")
    results = json.loads(result.stdout)["results"]
    assert [(r["success"], r["steps"]) for r in results] == [(True, 1), (False, 2), (None, 0)]
    assert results[2]["fault"]["message"].endswith("status 1: out of credit")
    record = json.loads(command("export", "--store", store, "--task", 3).stdout)
    assert record["verdict"]["details"]["trail"] == [1, "my $(answer)"]


@pytest.mark.integration
async def test_a_command_that_hangs_is_a_fault_and_bad_ones_are_refused(rig):
    async def run(*flags):
        flags = "--proxy", rig.listen, "--env", "tally", "--task", 1, "--agent-unconfined", *flags
        result = await asyncio.to_thread(command, "run", *flags)
        return result.stdout + result.stderr

    assert "passed --agent-timeout" in await run("--agent", "sleep 60", "--agent-timeout", 0.2)
    assert "no program" in await run("--agent", "no-such-agent")
    assert "whole argument" in await run("--agent", "sh -c 'echo {statement}'")


async def test_a_command_that_never_connects_is_a_fault_and_one_that_gives_up_fails(rig):
    code = """
if goal == 1: print("An answer that no tool takes.")
if goal == 2: os.kill(os.getpid(), 9)
if goal == 3: os.execvp("sh", ["sh", "-c", "no-such-agent"])
if goal == 4:
    body = b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}'
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    urllib.request.urlopen(urllib.request.Request(sys.argv[2][3:], body, headers))
"""
    tasks = [f"--task={n}" for n in (1, 2, 3, 4)]
    done = await command_at(rig, "run", "--env", "tally", *agent(code), *tasks, "--json")
    *faulted, gave_up = json.loads(done.stdout)["results"]
    for result, cause in zip(faulted, ["without connecting", "-9", "not found"], strict=True):
        assert (result["success"], result["fault"]["kind"]) == (None, "policy")
        assert cause in result["fault"]["message"]
    assert (gave_up["success"], gave_up["fault"]) == (False, None)


@pytest.mark.integration
async def test_rig_takes_a_command(rig, tmp_path):
    code = 'call("add", n=goal if int(os.environ["ENVRIG_AGENT_SEED"]) % 2 else 50)'
    flags = "--env", "tally", "--task", 3, "--out", tmp_path, "--json"
    result = await command_at(rig, "rig", *agent(code), *flags)
    (kept,) = json.loads(result.stdout)["accepted"]
    assert 0 < kept["successes"] < kept["trials"]


@pytest.mark.integration
def test_the_example_agent_plays():
    need_namespaces()
    example = shlex.join([sys.executable, f"{ROOT}/examples/doors/mcp_agent.py", "{url}"])
    flags = "--task", "GoToLocal/7", "--option", "max_steps=5", "--agent", example, "--json"
    summary = json.loads(command("run", "babyai", *flags).stdout)
    assert (summary["scored"], summary["faults"]) == (1, {})


async def test_an_agent_reads_pages_and_gets_only_the_hint_that_comes_with_the_task(rig):
    hints = {"hint": "Go slowly."}, {"when": {"tool": "say"}, "hint": "SECRET"}
    async with (
        await rig.under(contract({"paginate": 3}, *hints)) as episode,
        mcp.Client(episode.mcp_url) as agent,
    ):
        assert "Go slowly." in agent.instructions
        *own, more = (await agent.list_tools()).tools
        assert (own[0].annotations, more.annotations.read_only_hint) == (None, True)
        first = await agent.call_tool("say", {"text": "abcde"})
        assert (texts(first)[0][:4], "SECRET" in repr(first)) == ("abc\n", False)
        assert texts(await agent.call_tool("read_more"))[0] == "de"
