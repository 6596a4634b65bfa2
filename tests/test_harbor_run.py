"""Harbor's own `harbor run`, playing through a proxy."""

import asyncio
import base64
import json
import re
import shlex
from pathlib import Path

import pytest

import envrig
import images
from drawing import update
from envrig.integrations._harbor_episode import isolated, task_id
from envrig.integrations._harbor_terminal import Terminal, is_unfinished
from envrig.v1.admin_pb2 import CurriculumEntry
from harbor_support import PASS_IF_DONE, write_task
from scripted_model import refusing
from support import ROOT, contract, output_of, proxy, python_of, server, stage

OURS = "envrig.integrations.harbor"
VERIFIER = f"--verifier={OURS}:Verifier"
BUSY = "touch: the disk is busy; try again"
BLOCK = {"when": {"args": {"command": "^touch "}}, "times": 1, "block": BUSY}
TWO_REWARDS = """#!/bin/bash
[ -e /app/done ] && echo '{"reward": 1, "style": 0.5}' > /logs/verifier/reward.json
"""
SEPARATE = 'artifacts = ["/app"]\n[verifier]\nenvironment_mode = "separate"\n'
# Each task's name is its instruction, by which the model knows what to do.
TASKS = {
    "careful": {"toml": SEPARATE, "test": TWO_REWARDS},
    "idle": {},
    "endless": {},
    "late": {"toml": "[agent]\ntimeout_sec = 100\n"},
    "faulty": {},
    "unjudged": {"test": "#!/bin/bash\n"},
    "unanswered": {},
}
FAULT = """
def on_action(action, context):
    assert action["args"].get("command") != "provoke"
"""


def reply(request):
    first, screen = request["messages"][0]["content"], request["messages"][-1]["content"]
    task, is_first = re.search(r"Be (\w+)\.", first)[1], len(request["messages"]) == 1
    if task == "unanswered":
        return refusing("No.", 401)
    keys = {
        "careful": ["cd /app\n", "ls /tests\n", "touch done\n"] * is_first
        + ["touch done\n"] * (BUSY in screen),
        "endless": ["echo > /app/done\n", "true\n", "true\n"],
        "late": [""],
        "faulty": ["provoke\n"],
    }.get(task, [])
    commands = [{"keystrokes": typed, "duration": 0 if typed else 60} for typed in keys]
    return json.dumps({"analysis": "", "plan": "", "commands": commands, "task_complete": not keys})


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    with images.image(f"{images.BASICS} timeout") as image:
        settings = f'[environment]\ndocker_image = "{image}"\nnetwork_mode = "no-network"\n'
        for name, own in TASKS.items():
            files = {"instruction.md": f"Be {name}.\n", "environment__Dockerfile": None}
            toml = f'{own.get("toml", "")}{settings}workdir = "/app"\n'
            write_task(folder / "train" / name, toml, test=own.get("test", PASS_IF_DONE), **files)
            (folder / "train" / name / "environment").mkdir()
        yield folder


async def harbor_run(home, running, *flags):
    """Gives the trials' results."""
    home.mkdir()
    variables = {
        "HOME": str(home),
        "HARBOR_TELEMETRY": "off",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "OPENAI_API_KEY": "none",
        "PYTHONPATH": f"{ROOT}/tests",
    }
    ours = f"--env={OURS}:Environment", f"--ek=address={running.listen}"
    harbor = python_of("harbor").with_name("harbor")
    await output_of(harbor, "run", "-n8", *ours, *flags, env=variables, cwd=home)
    return [json.loads(file.read_text()) for file in home.glob("jobs/*/*/result.json")]


def outcome(trial):
    rewards, exception = trial["verifier_result"], trial["exception_info"]
    return rewards and rewards["rewards"], exception and exception["exception_type"]


async def records(running):
    def read():
        with envrig.connect_admin(running.admin.address) as admin:
            return {Path(record["task"]).name: record for record in admin.trajectories()}

    return await asyncio.to_thread(read)


def commands_of(record):
    return [step["action"]["args"].get("command", "submit") for step in record["steps"]]


@pytest.mark.outside
async def test_terminus_plays_under_a_drawn_harness(tasks, model, tmp_path):
    model.script = [reply]
    head_start = stage({"tool": "shell", "args": {"command": "echo staged"}})
    rules = contract(BLOCK, {"hint": "Read every error."}, code=FAULT, max_steps=5)
    agent = "-aterminus-2", "-mopenai/any", f"--ak=api_base={model.url}"
    async with server(f"harbor:{tasks}") as backend, proxy(backend) as running:
        await update(
            running, CurriculumEntry(harness=await running.put(head_start, rules), weight=1)
        )
        flags = f"-p{tasks}/train", VERIFIER, "--ek=rigged=true", "--ek=group=1", *agent
        # Harbor's clock runs out after a second, and the server's does not.
        flags += ("--agent-timeout-multiplier=0.01",)
        trials = await harbor_run(tmp_path / "home", running, *flags)
        played = await records(running)

    assert {trial["task_name"]: outcome(trial) for trial in trials} == {
        "careful": ({"reward": 1, "style": 0.5}, None),
        "idle": ({"reward": 0}, None),
        "endless": ({"reward": 1}, None),
        "late": ({"reward": 0}, "AgentTimeoutError"),
        "faulty": (None, "Fault"),
        "unjudged": (None, "Fault"),
        "unanswered": (None, "AuthenticationError"),
    }
    assert {name: record["ending"] for name, record in played.items()} == {
        **dict.fromkeys(["careful", "idle", "endless", "late"], "verified"),
        **dict.fromkeys(["faulty", "unjudged"], "faulted"),
        "unanswered": "closed",
    }
    careful = played["careful"]
    assert commands_of(careful) == ["cd /app", "ls /tests", "touch done", "touch done", "submit"]
    assert "No such file" in careful["steps"][1]["observation"]["text"]
    assert played["endless"]["steps"][-1]["truncated"]
    opening = model.requests[0]["messages"][0]["content"]
    assert "Read every error." in opening
    assert "staged" in opening


@pytest.mark.outside
async def test_another_agent_has_exec_and_what_cannot_be_played_is_refused(tasks, tmp_path):
    job = tmp_path / "job.json"
    agents = [
        {"import_path": "harbor_agent:Agent"},
        {"import_path": "harbor_agent:Installed"},
    ]
    job.write_text(json.dumps({"agents": agents}))
    task = f"-p{tasks}/train/idle"
    async with server(f"harbor:{tasks}") as backend, proxy(backend) as running:
        await running.put(contract(BLOCK), name="busy")
        trials, (forgetful,) = await asyncio.gather(
            harbor_run(tmp_path / "a", running, task, VERIFIER, f"-c{job}", "--ek=harness=busy"),
            harbor_run(tmp_path / "b", running, task, "-anop"),
        )

    installed, own = sorted(trials, key=lambda trial: trial["agent_info"]["name"])
    assert outcome(own) == ({"reward": 1}, None)
    assert own["agent_result"]["metadata"]["results"] == [
        [1, BUSY],
        [0, ""],
        [3, "gone"],
        [0, "/app"],
        [0, "/tmp it's"],
        "Command timed out after 1 seconds",
        "envrig runs commands as the task's agent user, not as 'nobody'",
    ]
    assert outcome(installed) == outcome(forgetful) == (None, "SetupError")
    assert "runs inside the container" in installed["exception_info"]["exception_message"]
    assert VERIFIER.replace("=", " ") in forgetful["exception_info"]["exception_message"]


async def typed_into_a_terminal(*requests):
    """Gives the commands that were run, and the screen."""
    commands = []

    async def run(command):
        commands.append(command)
        return envrig.Observation("Done.", hint="Look." * (command == "hinted"))

    terminal = Terminal("", run, lambda: False)
    for request in ("export TERM=xterm && tmux new-session -x 160 -y 40 -d", *requests):
        assert await terminal.answer(request) == (0, "")
    _, screen = await terminal.answer("tmux capture-pane -p -S - -t any")
    return commands, screen


def keys(*typed):
    return shlex.join(["tmux", "send-keys", "-t", "any", "--", *typed])


@pytest.mark.parametrize(
    ("typed", "commands"),
    [
        (["ls", " -l", "Enter", "pwd"], ["ls -l"]),
        (["a\nb\n", "", "\n", "clear\n", "Escape", "c\n"], ["a\nb", "c"]),
        (["cat <<'E'\n", "it's\n", "E\n", "ls\n"], ["cat <<'E'\nit's\nE", "ls"]),
        (["echo 'open\n", "C-c", "ls\n"], ["ls"]),
        (["echo $((1 << 2))\n"], ["echo $((1 << 2))"]),
    ],
)
async def test_keys_become_whole_commands(typed, commands):
    assert (await typed_into_a_terminal(*map(keys, typed)))[0] == commands


async def test_a_pasted_command_is_one_step_and_its_hint_is_shown():
    text, file = base64.b64encode(b"hinted\n").decode(), "/tmp/.runtime-tmux-paste-1"
    commands, screen = await typed_into_a_terminal(
        f"printf %s {text[:4]} | base64 -d > {file}",
        f"printf %s {text[4:]} | base64 -d >> {file}",
        f"tmux load-buffer -b any {file} && tmux paste-buffer -d -b any -t any",
        f"rm -f {file}",
    )
    assert commands == ["hinted"]
    assert screen.endswith("$ hinted\nDone.\nLook.\n$ ")


@pytest.mark.parametrize(
    ("begun", "rest"),
    [
        ("for x in a b; do", "echo done; done"),
        ("if true; then for x in a; do :; done", "fi"),
        ("f() {", "echo ${x}; } # it's"),
        ('echo "a', 'b\\""'),
        ("ls \\", "-l"),
        ("ls |", "cat <<<x"),
        ("cat <<-END >file\nENDING", "\tEND"),
    ],
)
def test_a_command_is_unfinished_until_its_last_line(begun, rest):
    assert is_unfinished(f"{begun}\n")
    assert not is_unfinished(f"{begun}\n{rest}\n")


def test_only_a_command_that_could_change_the_shell_is_wrapped():
    assert isolated("grep -r cd=1 .", None, {}, None) == "grep -r cd=1 ."
    assert isolated("ls && cd a", None, {}, None) == "bash -c 'ls && cd a'"


def test_a_trials_task_is_found_by_its_path_or_not_at_all():
    assert task_id(Path("/copy/a"), ["train/a", "train/b"]) == "train/a"
    assert task_id(Path("/set/test/a"), ["train/a", "test/a"]) == "test/a"
    with pytest.raises(envrig.SetupError, match="any of the proxy's tasks train/a, test/a"):
        task_id(Path("/copy/a"), ["train/a", "test/a"])
    with pytest.raises(envrig.SetupError, match="no task 'c'"):
        task_id(Path("/copy/c"), ["train/a"])
