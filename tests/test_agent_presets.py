"""Presets without their programs: choosing one, reading its output, and recording its notes."""

import asyncio
import io
import json
import shlex
import sys
from types import SimpleNamespace

import pytest

from coding_agents import BLOCKS_ONCE, BUSY, TERMINAL
from envrig import Action, Fault, ModelReply, RequestError, SetupError
from envrig.integrations.mini_swe_agent import MARKER, ProxyEnvironment
from envrig.transport.addresses import ANY_PORT
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.policies.programs.choice import PRESETS, program_of
from envrig_rigger.policies.programs.command import Command
from envrig_rigger.policies.programs.notes import record_notes
from envrig_rigger.policies.programs.transcript import Transcript
from support import contract, proxy, server

LS = Action("shell", {"command": "ls"})
SUBMIT = {"command": f"echo {MARKER}"}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    for preset in PRESETS.values():
        (tmp_path / preset.executable).write_text("""#!/bin/sh\necho '{"models": []}'""")
        (tmp_path / preset.executable).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("command", "is_preset"),
    [
        ("claude-code --model opus", True),
        ("codex -m gpt-x", True),
        ("opencode", True),
        ("mini-swe-agent -m openai/x", True),
        ("claude -p", False),
        ("codex exec -c mcp_servers.x.url={url}", False),
        ("codex -m gpt-x exec", False),
        ("opencode run", False),
        ("mini-swe-agent -t {statement}", False),
        ("mini-swe-agent --environment-class=my.Own", False),
    ],
)
def test_a_command_that_is_complete_stays_the_users_own(installed, command, is_preset):
    assert isinstance(program_of(shlex.split(command)), Command) != is_preset


@pytest.mark.parametrize("name", PRESETS)
def test_a_missing_program_comes_with_its_install_command(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match=rf"^--agent {name} needs .* install .*$"):
        program_of([name])


def assistant(**block):
    return {"type": "assistant", "message": {"content": [block]}}


def item(stage, **fields):
    return {"type": f"item.{stage}", "item": fields}


def part(kind, number, **fields):
    return {"type": kind, "part": {"id": f"prt_{number}", **fields}}


OUTPUTS = {
    "claude-code": [
        assistant(type="thinking", thinking="Hm."),
        assistant(type="text", text="Look."),
        assistant(type="tool_use", name="mcp__envrig__shell", input=LS.args),
        assistant(type="text", text="42"),
        {"type": "result", "usage": {"input_tokens": 3, "cache_read_input_tokens": 4}},
    ],
    "codex": [
        item("completed", type="reasoning", text="Hm."),
        item("completed", type="agent_message", text="Look."),
        item("started", type="mcp_tool_call", tool="shell", arguments=LS.args),
        item("completed", type="mcp_tool_call", tool="shell", arguments=LS.args),
        item("completed", type="agent_message", text="42"),
        {"type": "turn.completed", "usage": {"input_tokens": 3, "output_tokens": 4}},
    ],
    "opencode": [
        part("reasoning", 1, text="Hm."),
        part("tool_use", 3, tool="envrig_shell", state={"input": LS.args}),
        part("text", 2, text="Look."),
        part("text", 4, text="42"),
        part("step_finish", 5, tokens={"total": 7}),
    ],
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_a_programs_events_are_read_up_to_a_broken_line(installed, name):
    lines = ["A warning", "[]", *map(json.dumps, OUTPUTS[name]), '{"type": "te']
    transcript = program_of([name]).read(io.BytesIO("\n".join(lines).encode()), None)
    assert transcript.replies([LS, LS]) == {0: ModelReply(text="Look.", reasoning="Hm.")}
    assert (transcript.answer, transcript.tokens, transcript.error) == ("42", 7, "")


def test_mini_swe_agents_trajectory_is_read_in_both_of_its_forms(installed, tmp_path):
    program, run = program_of(["mini-swe-agent"]), SimpleNamespace(folder=tmp_path)
    assert program.read(io.BytesIO(), run) == Transcript()
    extra = {"actions": [LS.args], "response": {"usage": {"total_tokens": 7}}}
    output = [
        {"type": "reasoning", "summary": [{"text": "Enough."}]},
        {"type": "message", "content": [{"text": "Done."}]},
    ]
    messages = [
        {"role": "user", "content": "The task."},
        {"content": "Look.", "reasoning_content": "Hm.", "extra": extra},
        {"output": output, "usage": {"total_tokens": 2}, "extra": {"actions": [SUBMIT]}},
        {"role": "exit", "extra": {"submission": "42"}},
    ]
    (tmp_path / "trajectory.json").write_text(json.dumps({"messages": messages}))
    transcript = program.read(io.BytesIO(), run)
    replies = transcript.replies([LS, Action("submit")])
    assert replies == {
        0: ModelReply(text="Look.", reasoning="Hm."),
        1: ModelReply(text="Done.", reasoning="Enough."),
    }
    assert (transcript.answer, transcript.tokens) == ("42", 9)


def test_words_go_to_the_next_call_that_became_a_step_in_whatever_order_it_arrived():
    transcript = Transcript()
    transcript.say("First the task.")
    transcript.call("read_task", {})
    transcript.say("Now two at once.")
    transcript.call("files_list", {})
    transcript.call("shell", LS.args)
    transcript.think("Once more.")
    transcript.call("shell", LS.args)
    transcript.think("So it is 42.")
    assert transcript.replies([LS, Action("files.list"), LS]) == {
        1: ModelReply(text="First the task.\n\nNow two at once."),
        2: ModelReply(reasoning="Once more."),
    }
    assert (transcript.answer, transcript.last_reasoning()) == ("", "So it is 42.")


@pytest.fixture(scope="module")
async def terminal():
    async with server(TERMINAL) as backend, proxy(backend, http=ANY_PORT) as running:
        yield running


async def test_notes_are_added_to_an_open_or_ended_episode_and_change_nothing_else(terminal):
    async with await terminal.client.reset(task="one") as episode:
        await episode.step(LS)
        transcript = Transcript(entries=[ModelReply(text="Look.", reasoning="Hm."), LS])
        await record_notes(terminal.admin, episode.id, transcript)
        await episode.step("submit")
        await episode.verify()
    expected = await terminal.admin.trajectory(episode.id)
    assert (expected.steps[1].note, expected.steps[1].reply.text) == ("Hm.\n\nLook.", "Look.")
    await terminal.admin.put_notes(episode.id, [admin.StepNote(sequence=2, note="Done.")])
    expected.steps[2].note = "Done."
    for sequence in (0, 3):
        notes = [admin.StepNote(sequence=1), admin.StepNote(sequence=sequence)]
        with pytest.raises(RequestError, match=f"no step {sequence}"):
            await terminal.admin.put_notes(episode.id, notes)
    with pytest.raises(RequestError, match="no episode"):
        await terminal.admin.put_notes("unknown", [])
    assert await terminal.admin.trajectory(episode.id) == expected


class Interrupted(Exception):
    """Stands in for mini-swe-agent's exceptions, which carry the agent's last message."""


@pytest.fixture
def play(terminal, monkeypatch):
    exceptions = SimpleNamespace(InterruptAgentFlow=Interrupted, Submitted=Interrupted)
    monkeypatch.setitem(sys.modules, "minisweagent.exceptions", exceptions)

    async def start(task, *layers):
        harness = await terminal.put(*layers) if layers else None
        episode = await terminal.client.reset(task=task, harness=harness)
        environment = await asyncio.to_thread(ProxyEnvironment, episode.mcp_url, timeout=1)

        async def execute(command):
            try:
                result = await asyncio.to_thread(environment.execute, {"command": command})
            except Interrupted as interruption:
                return interruption.args[0]["extra"]
            return result["output"], result["returncode"]

        return episode, execute

    return start


async def test_the_environment_class_claims_no_status_that_it_was_not_given(play):
    episode, execute = await play("two", *BLOCKS_ONCE["layers"])
    assert await execute("touch /app/done") == (BUSY, None)
    assert await execute("touch /app/done") == ("[No output]", 0)
    assert await execute("nonsense") == ("Not found.\n[Exit status 127]", 127)
    assert await execute(f"echo {MARKER}") == ("Now the next part.", None)
    assert await execute(f"echo {MARKER} 42") == {"exit_status": "Submitted", "submission": "42"}
    await episode.observe()
    assert episode.steps == 6
    assert (await episode.verify()).success


async def test_the_episodes_end_stops_the_agent(play):
    episode, execute = await play("one", contract(max_steps=1))
    for _ in range(2):
        assert (await execute("ls"))["exit_status"] == "EpisodeEnded"
    assert not (await episode.verify()).success


async def test_a_fault_is_an_error_for_the_agent_and_for_whoever_verifies(play):
    episode, execute = await play("one")
    with pytest.raises(RuntimeError, match="The environment has failed"):
        await execute("crash")
    with pytest.raises(Fault, match="container is gone"):
        await episode.verify()
