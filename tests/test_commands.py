"""The `envrig` command, as users run it."""

import json
import signal
import socket
import subprocess
import sys

import pytest

import envrig
from support import ENVRIG, FREE_PORTS, ROOT, alive, command, eventually, fake, proxy, serving

pytestmark = pytest.mark.integration
COUNTER = f"{ROOT}/examples/counter.py:Counter"
BLOCK = "layers:\n- contract:\n    rules:\n    - {when: {tool: add}, times: 1, block: Stuck.}\n"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stuck.yaml").write_text(BLOCK)


@pytest.fixture(scope="module")
def babyai(tmp_path_factory):
    """It is shared, because BabyAI is slow to load."""
    harness, folder = ROOT / "examples/harnesses/slippery.yaml", tmp_path_factory.mktemp("up")
    with serving("up", "babyai", "--harness", harness, *FREE_PORTS, cwd=folder) as up:
        yield up


def descendants(pid):
    listed = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout
    return [found for child in map(int, listed.split()) for found in [child, *descendants(child)]]


def test_serve_proxy_run_and_export_work_together():
    with (
        serving("serve", fake("Tally"), "--listen", "127.0.0.1:0", forked=True) as server,
        serving(
            "proxy",
            "--backend",
            f"sums={server.listen}",
            "--harness",
            ".",
            *FREE_PORTS,
            forked=True,
        ) as proxy,
    ):
        variables = {"ENVRIG_PROXY": proxy.listen, "ENVRIG_ADMIN": proxy.admin, "ENVRIG_JSON": "1"}
        run = command(
            "run", "--policy", "expert", "--split", "train", "--harness", "stuck", env=variables
        )
        text = command("run", "--policy", "expert", "--split", "test", "--proxy", server.listen)
        lines = command("export", "--harness", "stuck").stdout.splitlines()
    result = json.loads(run.stdout)
    assert (result["env"], result["successes"], result["mean_steps"]) == ("sums", 9, 6)
    assert result["interval"] == pytest.approx([0.629, 1], abs=1e-3)
    assert "success     0.0% (0 of 1), 95% interval 0.0% to 94.5%" in text.stdout
    assert "faults      1 environment; not scored" in text.stdout
    assert {json.loads(line)["episode_id"] for line in lines} == {
        r["episode_id"] for r in result["results"]
    }
    assert (server.returncode, proxy.returncode) == (0, 0)


def test_run_starts_its_own_servers_with_each_ones_options(tmp_path):
    (tmp_path / "two.yaml").write_text("layers: [{chain: {then: [{env: tally, task: 2}]}}]")
    options = ["--option", "levels=GoToLocal", "--option", "tally.log=log", "--store", "kept.db"]
    args = ["babyai", fake("Tally"), "--policy", "expert", "--tasks", "3", "--rollouts", "2"]
    result = json.loads(command("run", *args, *options, "--harness", "two.yaml", "--json").stdout)
    assert (result["successes"], len({r["task"] for r in result["results"]})) == (6, 3)
    assert (tmp_path / "log").exists()
    assert (
        "Wrote 6 episodes" in command("export", "--store", "kept.db", "--out", "all.jsonl").stderr
    )


def test_run_fails_when_no_rollout_gets_a_verdict():
    result = command("run", fake("Tally"), "--policy", "random", "--task", "crash")
    assert result.returncode == 1
    assert "not known: no rollout got a verdict" in result.stdout


def test_a_person_plays_and_sees_text_as_text():
    typed = "/expert\n2\n/tools\nwhat\nsay [bold]\x1b[2J\n2\nadd 1\n"
    result = command("play", fake("Tally"), "--task", "3", "--harness", "stuck.yaml", input=typed)
    for expected in ["would play: add 1", "Stuck.\n(blocked)", "\n[bold]\\x1b[2J\n", "Total: 2."]:
        assert expected in result.stdout
    assert result.stdout.endswith("Verdict: success, score 1\n")
    assert json.loads(command("play", COUNTER, "--json", input="").stdout)["success"] is False


def test_check_validates_harness_files_alone_and_against_an_environment(tmp_path):
    assert "stuck is valid, sha256:" in command("check", "stuck.yaml").stdout
    assert command("check", "stuck.yaml", COUNTER).returncode == 0
    misfit = command("check", "stuck.yaml", fake("Doors"))
    assert misfit.returncode == 1
    assert misfit.stderr.startswith("envrig: stuck.yaml:4: layers[0].contract.rules[0].when.tool: ")
    code = "layers:\n- contract:\n    code: |\n      import numpy\n      def on_action(a, c): pass"
    (tmp_path / "code.yaml").write_text(code)
    bad, good = json.loads(command("check", ".", "--json").stdout)["harnesses"]
    assert bad["problems"][0].startswith("code.yaml:4: ")
    assert good["problems"] == []


def test_the_examples_run(babyai):
    assert command("check", COUNTER).returncode == 0
    run = ["run", "--proxy", babyai.listen, "--admin", babyai.admin]
    for harness in ("slippery", "no-spinning"):
        policy = ["--policy", f"{ROOT}/examples/wanderer.py:Wanderer", "--task", "GoToLocal/3"]
        file = f"{ROOT}/examples/harnesses/{harness}.yaml"
        result = json.loads(command(*run, *policy, "--harness", file, "--json").stdout)
        assert (result["scored"], result["faults"]) == (1, {})


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        ("serve babyia", "did you mean 'babyai'?"),
        ("serve missing.py:Env", "there is no file missing.py"),
        ("serve TALLY --listen 7080", "write HOST:PORT"),
        ("serve TALLY --listen TAKEN", "address already in use"),
        ("serve babyai --option level=x --listen 127.0.0.1:0", "did you mean 'levels'?"),
        ("serve TALLY --limit message=1", "did you mean 'message_bytes'?"),
        ("up TALLY --listen 127.0.0.1:0 --admin TAKEN", "address already in use"),
        ("up DOORS --harness stuck.yaml PORTS", "stuck.yaml:4: "),
        ("up TALLY --harness none.yaml PORTS", "cannot read the harness none.yaml"),
        ("up alfworld --data nowhere PORTS", "there is no data folder nowhere"),
        ("proxy PORTS", "pass --backend"),
        ("proxy --backend CLOSED --connect-timeout 0.2 PORTS", "no envrig server answered at"),
        ("run --policy random --proxy CLOSED", "no envrig server answered at"),
        ("run TALLY --policy expret --tasks 1", "did you mean 'expert'?"),
        ("run TALLY --policy openai:m --tasks 1", "set OPENAI_API_KEY"),
        ("run TALLY --policy random --split tset", "did you mean 'test'?"),
        ("play --proxy TAKEN", "no envrig server answered at"),
        ("play TALLY --harness nope", "no harness 'nope'"),
        ("check CLOSED", "no envrig server answered"),
        ("export", "there is no store at envrig.db"),
    ],
)
def test_a_mistake_gets_one_clear_line(args, advice):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for name, held in [("TAKEN", taken), ("CLOSED", closed)]:
            args = args.replace(name, f"127.0.0.1:{held.getsockname()[1]}")
        args = args.replace("PORTS", " ".join(FREE_PORTS)).split()
        args = [fake(arg.title()) if arg in ("TALLY", "DOORS") else arg for arg in args]
        result = command(*args, env={"OPENAI_API_KEY": "", "OPENAI_BASE_URL": ""}, input="")
    assert (result.returncode, result.stdout) == (1, "")
    (line,) = result.stderr.splitlines()
    assert line.startswith("envrig: ")
    assert advice in line


def test_a_server_that_could_not_start_is_silent_when_its_parent_lets_go_late():
    """The parent closes the pipe on hearing the error, which may be after the loop has closed."""
    program = """
import runpy, sys, threading
runpy.run_module("envrig_server", run_name="__main__")
(watch,) = [t for t in threading.enumerate() if t.name == "envrig-parent-watch"]
print("the loop has closed", file=sys.stderr, flush=True)
watch.join()
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program, "server"], text=True, **pipes) as child:
        print(json.dumps({"env": "missing.py:Env"}), file=child.stdin, flush=True)
        assert "there is no file missing.py" in child.stdout.readline()
        assert child.stderr.readline() == "the loop has closed\n"
        assert child.communicate()[1] == ""


def test_a_missing_extra_gets_one_line_that_says_how_to_install_it(tmp_path):
    (tmp_path / "json_2.1.1").mkdir()
    (tmp_path / "textworld.py").write_text(
        "raise ModuleNotFoundError(\"No module named 'textworld'\")"
    )
    args = ["serve", "alfworld", "--data", ".", "--listen", "127.0.0.1:0"]
    (line,) = command(*args, env={"PYTHONPATH": str(tmp_path)}).stderr.splitlines()
    assert "pip install '.[alfworld]'" in line


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
async def test_stopping_up_leaves_no_process_behind(tmp_path, stop):
    (tmp_path / "stuck.yaml").write_text(
        "layers: [{contract: {code: 'def on_action(a, c): pass'}}]"
    )
    args = [
        "up",
        fake("Unruly"),
        "--isolation",
        "process",
        "--harness",
        "stuck.yaml",
        *FREE_PORTS,
        "--grace",
        0,
    ]
    with serving(*args, stderr=subprocess.PIPE) as up:
        async with envrig.connect_async(up.listen, reconnect_timeout=0.1) as client:
            episode = await client.reset(task="1", harness="stuck")
            await episode.step("spawn")
            family = descendants(up.pid)
            assert len(family) >= 4  # the server, its worker, the worker's child, and the sandbox
            up.send_signal(stop)
            await eventually(lambda: not any(map(alive, family)))
        assert up.wait() == (-stop if stop == signal.SIGKILL else 0)
        assert up.stderr.read() == ""


async def test_ctrl_c_ends_a_run_with_its_servers(tmp_path):
    args = ["run", fake("Tally"), "--policy", "random", "--split", "train", "--rollouts", "2000"]
    args += ["--option", "log=log", "--store", "db"]
    log = tmp_path / "log"
    with subprocess.Popen([*ENVRIG, *args], stderr=subprocess.PIPE, text=True) as run:  # noqa: ASYNC220
        try:
            await eventually(lambda: log.exists() and log.read_text().count("closed") > 1)
            family = descendants(run.pid)
        finally:
            run.send_signal(signal.SIGINT)
        assert run.wait() == 130
        assert "Traceback" not in run.stderr.read()
    assert command("export", "--store", "db").stdout
    assert len(family) == 2
    assert not any(map(alive, family))


async def test_a_chat_export_has_only_successes_that_may_be_trained_on(tally, tmp_path):
    async with proxy(tally, store=str(tmp_path / "db")) as front:
        for task, n in [("3", 3), ("3", 2), ("20", 20)]:
            async with await front.client.reset(task=task) as episode:
                await episode.step("say", {"text": "hi"}, note="First a word.")
                await episode.step("add", {"n": n})
                await episode.verify()
    chat = json.loads(command("export", "--chat", "--store", tmp_path / "db").stdout)
    roles = [message["role"] for message in chat["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "assistant"]
    assert "First a word." not in json.dumps(chat)
    assert json.loads(chat["messages"][4]["tool_calls"][0]["function"]["arguments"]) == {"n": 3}
    assert [tool["function"]["name"] for tool in chat["tools"]] == ["add", "say", "give_up"]
