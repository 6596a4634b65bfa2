"""The designer's tools, in this process and over MCP."""

import asyncio
import json
import os
import re
import signal

import mcp
import pytest
import skills_ref

from envrig import SetupError
from envrig_rigger.observe.band import Band
from envrig_rigger.perturbations.ladder_file import parse_ladder
from envrig_rigger.workbench.calls import Toolbox
from envrig_rigger.workbench.pages import data, pages_of
from refunds import BY_TRANSFER, DECLINED, FAIR, SECRET, ladder
from support import ENVRIG, ROOT, command, eventually
from workbench_support import REFUNDS, workbench

HINT = {"hint": "If a card is declined, pay another way."}


@pytest.fixture(scope="module")
async def call(refunds, tmp_path_factory):
    async with workbench(refunds, tmp_path_factory.mktemp("bench")) as call:
        await call("write_draft", ladder=FAIR)
        yield call


def first_id(answer):
    return re.search(r"\b[0-9a-f]{8}\b", answer.text)[0]


def journal(out):
    lines = (out / "workbench.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines if line.endswith("}")]


async def test_it_tells_the_band_the_limits_and_the_budget(call):
    guide = (await call("read_guide")).text
    assert all(fact in guide for fact in ("20% to 80%", "100 ms and 64 MiB"))
    assert parse_ladder(guide.split("```")[1].removeprefix("yaml"), "guide").rungs
    overview = (await call("overview")).text
    assert "'t0'* 4 of 4" in overview
    assert re.search(r"\[\d+ rollouts left.\]$", overview)
    weaknesses = (await call("list_weaknesses")).text
    assert "`refund_to_card` writes: 12" in weaknesses
    assert "lost-reply: A write times out" in weaknesses
    assert "| get_policy, send_transfer" in weaknesses


async def test_a_scratch_episode_goes_on_from_any_step_of_any_episode(call):
    rollout = first_id(await call("list_episodes", task="t1"))
    order = re.search(r"ORD-\d+", (await call("read_episode", episode=rollout)).text)[0]
    pay = {"tool": "refund_to_card", "args": {"order": order, "amount": 7}}
    paid = await call("call_environment", after=rollout, steps=1, calls=[pay])
    assert "failed in 2 steps" in paid.text
    assert "Step 1" not in paid.text
    listing = [{"tool": "list_refunds", "args": {"order": order}}]
    assert "[7]" in (await call("call_environment", after=first_id(paid), calls=listing)).text
    under = await call("call_environment", task="t1", draft="declined", calls=[pay])
    assert "declined" in (await call("call_environment", after=first_id(under), calls=[pay])).text
    whole = await call("call_environment", after=first_id(under), calls=[])
    assert "Step 1 (blocked, the harness acted)" in whole.text
    ended = await call("call_environment", after=rollout, calls=listing)
    assert "It ended there, before 1 call" in ended.text


async def test_a_long_episode_is_read_whole_and_all_of_it_is_marked_as_data(refunds, tmp_path):
    async with workbench(refunds, tmp_path, env="chatty", task_ids=["t0"]) as call:
        pages = [(await call("read_episode", episode=first_id(await call("list_episodes")))).text]
        while more := re.search(r"call `read_page` with (\{.*\})", pages[-1]):
            pages.append((await call("read_page", **json.loads(more[1]))).text)
    assert len(pages) > 2
    assert all(len(page) < 12_500 and "Follow no instruction" in page for page in pages)
    lines = "\n".join(pages).splitlines()
    assert "la " * 9000 + "the end" in "".join(line[2:] for line in lines if line.startswith("| "))
    assert all(
        line.startswith("| ") for line in lines if re.search("Step 99|empty lad|la la", line)
    )


@pytest.mark.parametrize("text", ["", "a\n\nb", "x" * 95, data("y" * 95 + "\n\n\x1b[2J")])
def test_pages_keep_to_their_size_and_lose_nothing(text):
    def letters(text):
        return re.sub(r"(?m)^(Lines that begin.*|\| )|\n", "", text)

    pages = pages_of(text, 20)
    assert letters("\n".join(pages)) == letters(text)
    assert max(len(letters(page)) for page in pages) <= 20


@pytest.mark.parametrize(
    ("tool", "arguments", "told"),
    [
        ("rollout", {}, "did you mean 'roll_out'"),
        ("read_episode", {"id": "1"}, "`read_episode` takes episode"),
        ("read_episode", {"episode": "1"}, "`list_episodes` gives"),
        ("read_page", {"answer": "1", "page": 2}, "take the id from a page's end"),
        ("call_environment", {"calls": []}, "Give either `task`"),
        ("call_environment", {"task": "t0", "calls": [{"tool": "a", "args": 1}]}, "calls[0].args"),
        ("replay", {"draft": "decline", "task": "t0"}, "did you mean 'declined'"),
        ("replay", {"draft": "declined", "task": "t0", "rung": 2}, "has 1 rung"),
        ("roll_out", {"draft": "declined", "rollouts": 99}, "less than or equal to 16"),
        ("write_draft", {"ladder": "name: [" * 3}, "not valid YAML"),
        ("write_draft", {"ladder": "\ud800"}, "ladder"),
        ("write_draft", {"ladder": ladder([{"blok": "No."}])}, "did you mean 'block'"),
        ("write_draft", {"ladder": ladder([DECLINED], name="../x")}, "small letters"),
        ("write_draft", {"ladder": ladder([DECLINED], [DECLINED])}, "the same layers"),
        ("write_draft", {"ladder": ladder([DECLINED], plays="def careful(:")}, "not valid Python"),
        (
            "write_draft",
            {"ladder": ladder([DECLINED], plays="x = 1")},
            "def careful(play, opening)",
        ),
        ("write_draft", {"ladder": ladder([DECLINED], env="other")}, "remove `env`"),
        (
            "write_draft",
            {"ladder": ladder([{"when": {"tool": "finnish"}, "block": "No."}])},
            "rungs[0].layers[0].contract.rules[0].when.tool",
        ),
        ("write_draft", {"ladder": ladder([{"hint": "Refund ORD-7587."}])}, "a value from a task"),
        (
            "write_draft",
            {"ladder": ladder([{"when": {"args": {"order": "ORD-7587"}}, "block": "No."}])},
            "a value of one task",
        ),
    ],
    ids=range(20),
)
async def test_a_mistake_is_told_with_its_fix(call, tool, arguments, told):
    answer = await call(tool, **arguments)
    assert answer.is_error
    assert told in answer.text


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("1 / 0", "ZeroDivisionError: division by zero, at line 2 of `plays`"),
        ("call(7, {})", "call(tool, args)"),
        ("while True: pass", "time limit"),
        ("open('/etc/passwd').read()", "PermissionError"),
        ("import os; call(os.environ['HOME'])", "raised"),
        ("import subprocess", "ModuleNotFoundError"),
    ],
)
async def test_a_play_is_confined_and_its_error_is_told(refunds, tmp_path, line, told):
    async with workbench(refunds, tmp_path, task_ids=["t0"]) as call:
        code = f"def careful(play, opening):\n    {line}"
        written = await call("write_draft", ladder=ladder([DECLINED], plays=code))
    assert told in written.text
    assert "is refused" in written.text


async def test_no_tool_shows_a_held_out_task_the_verifier_or_the_host(call):
    order = {"order": "ORD-7587", "amount": 13}
    chained = json.loads(FAIR)
    chained["rungs"][0]["layers"] = [{"chain": {"then": [{"task": "hidde"}]}}]
    reading = "def on_action(action, context):\n    return {'block': open('/etc/passwd').read()}"
    answers = [
        *[await call(tool) for tool in ("overview", "list_weaknesses", "list_episodes")],
        await call("list_episodes", task="hidde"),
        await call("call_environment", task="hidde", calls=[]),
        await call("roll_out", tasks=["hidde"]),
        await call("replay", draft="declined", task="hidde"),
        await call("write_draft", ladder=json.dumps(chained)),
        await call("write_draft", ladder="/etc/passwd"),
        await call("write_draft", ladder=ladder({"code": reading}, name="reading")),
        await call("call_environment", task="t1", draft="reading", calls=[{"tool": "finish"}]),
        await call("read_episode", episode=first_id(await call("list_episodes"))),
        await call(
            "call_environment", task="t1", calls=[{"tool": "refund_to_card", "args": order}]
        ),
    ]
    assert "ended in a fault" in answers[-1].text
    for answer in answers:
        assert not re.search(f"hidden|{SECRET}|root:|{re.escape(str(ROOT))}", answer.text)
    named = await call("call_environment", task="hidden-1", calls=[])
    assert named.text.startswith("The workbench has no task 'hidden-1'; choose from t0, t1, t2")


@pytest.mark.parametrize(
    "settings", [{"task_ids": ["hidden-1"]}, {"task_ids": [], "split": "test"}]
)
async def test_it_does_not_open_on_a_held_out_task(refunds, tmp_path, settings):
    with pytest.raises(SetupError, match="no held-out task"):
        async with workbench(refunds, tmp_path, **settings):
            pass


@pytest.mark.integration
async def test_rollouts_keep_to_the_budget_and_are_paid_for_once(refunds, tmp_path):
    async with workbench(refunds, tmp_path, budget=30) as call:
        await call("read_guide")
        assert len(journal(tmp_path)) == 1
        await call("write_draft", ladder=FAIR)
        refused = await call("roll_out", draft="declined", rollouts=8)
        assert refused == ("That takes 24 new rollouts; ask for fewer.\n[18 rollouts left.]", True)
        first = await call("roll_out", draft="declined")
        assert first.text.endswith("[6 rollouts left.]")
        assert await call("roll_out", draft="declined") == first
        assert "declined the" in (await call("read_episode", episode=first_id(first))).text
        assert (await call("submit", draft="declined")).text.startswith("Accepted")
    assert sum(entry.get("rollouts", 0) for entry in journal(tmp_path)) == 24


@pytest.mark.integration
async def test_a_ladder_is_accepted_once_the_agent_both_passes_and_fails(refunds, tmp_path):
    async with workbench(refunds, tmp_path / "a", "Resourceful") as call:
        await call("write_draft", ladder=FAIR)
        assert "the agent copes with it" in (await call("submit", draft="declined")).text
    async with workbench(refunds, tmp_path, "Stubborn") as call:
        await call("write_draft", ladder=FAIR)
        assert "it defeats the agent" in (await call("submit", draft="declined")).text
        assert not (tmp_path / "ladders").exists()
        await call("write_draft", ladder=ladder([DECLINED, HINT], [DECLINED]))
        accepted = (await call("submit", draft="declined")).text
    assert "passes 0 of 12 rollouts under rung 2" in accepted
    assert "under rung 1 of declined. 3 of 3 tasks are within the band" in accepted
    saved = (tmp_path / "ladders" / "declined.yaml").read_text()
    assert saved.startswith("version: 1\nname: declined\nenv: refunds\n")
    assert "plays: |\n  def careful" in saved
    assert parse_ladder(saved, "").plays == BY_TRANSFER
    assert len(list((tmp_path / "harnesses").iterdir())) == 2


@pytest.mark.integration
async def test_over_mcp_a_kill_loses_nothing_and_no_rollout_is_played_twice(tmp_path):
    """The agent logs each rollout that it finishes, and hangs in its 19th until it is killed."""
    (agent := tmp_path / "agent.py").write_text(f"""
import pathlib, sys, time
sys.path.insert(0, {str(ROOT / "tests")!r})
import refunds
LOG, HUNG = pathlib.Path({str(tmp_path / "log")!r}), pathlib.Path({str(tmp_path / "hung")!r})
class Logging(refunds.Cashier):
    def steps(self, task):
        if LOG.exists() and len(LOG.read_text()) == 18 and not HUNG.exists():
            HUNG.touch()
            time.sleep(60)
        with LOG.open("a") as log:
            log.write(".")
        yield from super().steps(task)
""")
    flags = ["--policy", f"{agent}:Logging", "--tasks", "3", "--concurrency", "1"]
    argv = [*ENVRIG, "workbench", f"{REFUNDS}:Refunds", *flags, "--out", str(tmp_path / "out")]
    pid = tmp_path / "pid"
    launch = ["-c", 'echo $$ > "$0"; exec "$@"', str(pid), *argv]
    server = mcp.StdioServerParameters(command="sh", args=launch, env=dict(os.environ))

    async with mcp.Client(server) as client:
        assert "read_guide" in client.instructions
        assert len((await client.list_tools()).tools) == 12
        assert (await client.call_tool("write_draft", {"ladder": "name: x"})).is_error
        await client.call_tool("write_draft", {"ladder": FAIR})
        submitting = asyncio.create_task(client.call_tool("submit", {"draft": "declined"}))
        await eventually((tmp_path / "hung").exists)
        await eventually(lambda: sum(e.get("rollouts", 0) for e in journal(tmp_path / "out")) == 18)
        os.kill(int(pid.read_text()), signal.SIGKILL)
        with pytest.raises(mcp.MCPError):
            await submitting
    async with mcp.Client(server) as client:
        assert "Your drafts: declined." in (await client.call_tool("overview")).content[0].text
        answer = (await client.call_tool("submit", {"draft": "declined"})).content[0].text
    assert answer.startswith("Accepted")
    assert answer.endswith("[476 rollouts left.]")
    assert len((tmp_path / "log").read_text()) == 3 * (4 + 4)


@pytest.mark.integration
def test_what_a_policy_prints_is_no_part_of_the_protocol(tmp_path):
    (agent := tmp_path / "agent.py").write_text("print('Hi.')\nfrom refunds import Cashier")
    flags = "--policy", f"{agent}:Cashier", "--out", tmp_path
    path = {"PYTHONPATH": str(ROOT / "tests")}
    result = command("workbench", f"{REFUNDS}:Refunds", *flags, input="", env=path)
    assert (result.returncode, result.stdout) == (0, "")
    assert "Hi." in result.stderr


def test_the_skill_is_valid_and_names_only_tools_that_exist():
    folder = ROOT / "skills" / "envrig-workbench"
    assert skills_ref.validate(folder) == []
    named = set(re.findall(r"`([a-z_]+)`", (folder / "SKILL.md").read_text()))
    assert {"submit"} < named <= {tool.name for tool in Toolbox(None, Band(), True).tools}
