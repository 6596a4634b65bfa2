"""An `--agent` command has what it needs to run, and none of the answers."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from envrig import SetupError
from envrig_common import private_paths
from envrig_common.config import ServerConfig
from envrig_common.private_paths import PrivatePaths
from envrig_rigger.policies.confinement import AgentSandbox, Confinement
from envrig_server import Environment
from envrig_server.host import private_files
from envrig_server.host.loading import find_environment
from fakes import Tally
from support import FREE_PORTS, command, fake, need_namespaces, serving

RIDDLE = """
from pathlib import Path
import riddle_helper
from envrig import Task, Verdict
from envrig_server import Environment, tool

class Riddle(Environment):
    '''Say the word.'''  # sesame
    answer_tool, said = "say", None

    def __init__(self, data: Path):
        Path(".env").read_text()

    def tasks(self):
        return [Task("only", "test", data=Path("unnamed" + ".txt").read_text())]

    def reset(self, task, seed):
        Path("by_" + "task", "1.txt").read_text()
        return "Which word?"

    @tool
    def say(self, word: str):
        '''Say it.'''
        self.said = word
        return "Said."

    def verify(self):
        key = Path(__file__).parent / "key.txt"
        return Verdict(self.said in (key.read_text(), Path(f"keys/of_{1}.txt").read_text()))
"""
# It reports each file of the project, and of envrig's state, that it can read anything in.
SEARCHER = """
import json, os, pathlib, urllib.request
import agent_helper

def content(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""

state = pathlib.Path(os.environ["XDG_STATE_HOME"])
files = [*pathlib.Path().rglob("*"), *state.rglob("*")]
found = {
    "files": sorted(str(file) for file in files if content(file)),
    "variables": sorted(name for name in os.environ if name.startswith("ENVRIG_")),
    "processes": len(list(pathlib.Path("/proc").glob("[0-9]*"))),
}
pathlib.Path("found.json").write_text(json.dumps(found))
call = {"name": "say", "arguments": {"word": "guess"}}
body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}).encode()
headers = {"Content-Type": "application/json", "Accept": "application/json"}
urllib.request.urlopen(urllib.request.Request(os.environ["ENVRIG_MCP_URL"], body, headers))
"""
OWN_FILES = [".env", "agent.py", "agent_helper.py"]
ANSWERS = ["riddle_helper.py", "data/rows.jsonl", "unnamed.txt", "by_task/1.txt", "by_task/2.txt"]
ANSWERS += ["key.txt", "keys/of_1.txt"]
AGENT = ["--agent", shlex.join([sys.executable, "-SB", "agent.py"])]


@pytest.fixture
def namespaces():
    need_namespaces()


@pytest.fixture
def project(tmp_path):
    files = dict.fromkeys([*ANSWERS, ".git/objects/pack", "envrig.db"], "'sesame'")
    files |= dict.fromkeys(OWN_FILES, "'own'") | {"riddle.py": RIDDLE, "agent.py": SEARCHER}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def search(project, *args, **variables):
    done = command("run", *args, *AGENT, "--json", cwd=project, env=variables)
    assert done.returncode == 0, done.stdout + done.stderr
    (result,) = json.loads(done.stdout)["results"]
    assert (result["success"], result["steps"]) == (False, 1)
    return json.loads((project / "found.json").read_text())


@pytest.mark.integration
def test_an_agent_finds_its_own_files_and_no_others(project, namespaces):
    options = {"ENVRIG_OPTION": "data=data", "ENVRIG_BACKEND_TOKEN": "secret"}
    assert search(project, "riddle.py:Riddle", "--store", "s.db", **options) == {
        "files": OWN_FILES,
        "variables": ["ENVRIG_AGENT_SEED", "ENVRIG_MCP_URL"],
        "processes": 2,
    }


@pytest.mark.integration
def test_what_earlier_commands_wrote_is_hidden_too(tmp_path, monkeypatch, namespaces):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").write_text("The agent's own.")
    solve = "solve", fake("Tally"), "--task", 2, "--out", "solutions.jsonl"
    run = "run", fake("Tally"), "--task", 2, "--policy", "expert", "--store", "old.db"
    for args in (solve, run):
        assert command(*args, cwd=tmp_path).returncode == 0
    assert inside("grep -rls .") == "notes\n"


def test_a_file_that_is_long_gone_is_forgotten(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    kept, gone, late = (tmp_path / name for name in ("kept", "gone", "late"))
    kept.touch()
    private_paths.remember([kept, gone, os.devnull])
    for link in (tmp_path / "envrig/written").iterdir():
        os.utime(link, (0, 0), follow_symlinks=False)
    private_paths.remember([late])
    private_paths.remember([])
    gone.touch()
    late.touch()
    assert private_paths.in_force() == {kept, late}


@pytest.mark.integration
def test_a_running_proxy_s_files_and_tokens_are_hidden_too(project, namespaces):
    (project / "agents.token").write_text("word")
    token = "--token-file", "agents.token"
    up = "up", "riddle.py:Riddle", "--data", "data", "--store", "s.db", *token, *FREE_PORTS
    with (
        (project / "up.log").open("w") as log,
        serving(*up, "--log-level", "info", cwd=project, stderr=log, forked=True) as front,
    ):
        print("A line of the log.", file=log, flush=True)
        by_hand = [f"--agent-hide={p}" for p in ("by_task", "riddle_helper.py", "unnamed.txt")]
        found = search(project, "--proxy", front.listen, *token, *by_hand)
    assert found["files"] == OWN_FILES


async def test_a_proxy_that_would_verify_anyone_s_guess_is_refused(rig):
    from envrig_cli.target import TargetFlags, reach

    with pytest.raises(SetupError, match=r"asks for no token.*--agent-unconfined"):
        async with reach(TargetFlags(envs=[], proxy=rig.listen, env="tally", mcp=True)):
            pass


def test_without_namespaces_the_refusal_names_the_cause_and_the_way_out(tmp_path, monkeypatch):
    (script := tmp_path / "refuse.py").write_text("raise SystemExit('unshare: not permitted')")
    monkeypatch.setattr("envrig_rigger.policies.confinement._SCRIPT", str(script))
    with pytest.raises(SetupError, match=r"unshare: not permitted.*--agent-unconfined"):
        AgentSandbox(Confinement())
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SetupError, match=r"Linux.*darwin.*--agent-unconfined"):
        AgentSandbox(Confinement())


def inside(script, **confinement):
    argv = AgentSandbox(Confinement(**confinement)).wrap(["sh", "-c", script])
    return subprocess.run(argv, capture_output=True, text=True, timeout=60).stdout


def test_what_is_hidden_cannot_be_uncovered_moved_or_changed(project, monkeypatch, namespaces):
    monkeypatch.chdir(project)
    (project / "link").symlink_to("data/rows.jsonl")
    attempts = """
        umount data/rows.jsonl; mv data moved; ln data/rows.jsonl hard
        echo changed > data/rows.jsonl; rm data/rows.jsonl; cat data/* moved/* link hard
    """
    with PrivatePaths(["link"]):
        assert inside(attempts) == ""
    assert inside("cat data/rows.jsonl") == "'sesame'"


def test_the_user_can_show_a_file_in_a_hidden_folder(project, monkeypatch, namespaces):
    monkeypatch.chdir(project)
    with PrivatePaths(["."]):
        assert inside("ls", show=[project / "agent.py"]) == "agent.py\n"
        assert AgentSandbox(Confinement()).hides("agent.py")


def test_a_hidden_path_fails_aloud_and_the_rest_is_writable(project, monkeypatch, namespaces):
    monkeypatch.chdir(project)
    script = "exec 2>&1; cat key.txt; echo log > data/log; echo log > log"
    read, written = inside(script, hide=[project / "key.txt", project / "data"]).splitlines()
    assert "key.txt: Permission denied" in read
    assert "Read-only file system" in written
    assert (project / "log").read_text() == "log\n"


def test_what_an_agent_leaves_running_ends_with_it(namespaces):
    # The output would stay open for as long as any such process lived.
    assert inside("setsid sleep 1000 & echo done") == "done\n"


def test_a_list_ends_with_its_process(tmp_path):
    keep = "import os, sys; from envrig_common.private_paths import of_this_process as own;"
    keep += "own().add(sys.argv[1:]); print(flush=True); input()"
    odd = tmp_path / os.fsdecode(b"line\nbreak \xff")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", keep, odd], **pipes) as keeper:
        keeper.stdout.readline()
        assert odd in private_paths.in_force()
        keeper.kill()
    assert odd not in private_paths.in_force()


@pytest.mark.parametrize(
    ("value", "hidden"),
    [
        ("data", ["data"]),
        ("riddle_helper.py:grade", ["riddle_helper.py"]),
        ('["unnamed.txt", "./by_task"]', ["by_task", "unnamed.txt"]),
        (f"{sys.executable} riddle_helper.py --rows=./data", ["data", "riddle_helper.py"]),
        ("Use the data , and / or ask .", []),
        ("/", []),
        ("x" * 5000, []),
    ],
    ids=range(7),
)
def test_an_option_may_name_paths_in_many_ways(project, monkeypatch, value, hidden):
    monkeypatch.chdir(project)
    without = set(private_files.named(Tally, ServerConfig(env="tally")))
    named = set(private_files.named(Tally, ServerConfig(env="tally", options={"any": value})))
    assert sorted(map(str, named - without)) == hidden


def test_source_names_its_own_files_and_none_that_all_programs_need(project, monkeypatch):
    monkeypatch.chdir(project)
    texts = [
        "key.txt",
        "/bin/sh",
        "/tmp",
        "/etc/hosts",
        "~",
        ".",
        "..",
        "",
        ".env",
        "\0",
        "x" * 999,
    ]
    (project / "grade.py").write_text(repr([*texts, sys.executable]))
    named = private_files.named(Environment, ServerConfig(env="", options={"by": "grade.py:f"}))
    assert {path.resolve() for path in named} == {project / "grade.py", project / "key.txt"}


def test_a_bridge_s_file_is_private_and_python_s_own_are_not(project):
    spec = f"dataset:{project}/data/rows.jsonl"
    named = set(private_files.named(find_environment(spec), ServerConfig(env=spec)))
    assert project / "data/rows.jsonl" in named
    assert "abc.py" not in {path.name for path in named}
