"""envrig as a newcomer gets it, each time in a new virtual environment."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import manual
from envrig import Action
from envrig_rigger import Policy
from scripted_model import playing_as
from support import ROOT, fake, serving

pytestmark = pytest.mark.outside
UV = Path(sys.executable).with_name("uv")


def run(*argv, status=0, **settings):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    result = subprocess.run(list(map(str, argv)), **streams, **settings)
    assert result.returncode == status, result.stdout
    return result.stdout


def install(folder, *wanted):
    run(UV, "venv", "--python", sys.executable, folder / "venv")
    run(UV, "pip", "install", "--python", folder / "venv", *wanted)
    return folder / "venv" / "bin"


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """The URL of a repository that holds the tree as it is now."""
    folder = tmp_path_factory.mktemp("origin") / "envrig.git"
    run("git", "init", "--bare", folder)
    git = "git", "--git-dir", folder, "--work-tree", ROOT
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "The tree")
    return folder.as_uri()


class Hasty(Policy):
    """It plays the README's shop, and never reads what a refund answered."""

    calls = None

    def act(self, observation):
        if self.calls is None:
            self.calls = iter([Action("refund", {"order": observation.text.split()[1]})])
        return next(self.calls, Action("close_ticket"))


def test_the_readme_does_what_it_says(origin, model, tmp_path):
    run("git", "clone", origin, clone := tmp_path / "envrig")
    model.script = [playing_as(Hasty)]
    variables = {"OPENAI_BASE_URL": model.url, "MAKEFLAGS": ""}
    with manual.Reader(clone / ".venv" / "bin", clone, **variables) as reader:
        for language, block in manual.blocks(ROOT / "README.md"):
            # CI runs the tests themselves.
            reader.follow(language, block.replace("make test", "make --dry-run test"))
    assert "injects-error" in (clone / "stressed" / "report.html").read_text()
    assert (clone / "pairs.jsonl").read_text().count("\n") > 1


def test_the_demo_runs_from_a_git_url(origin, tmp_path):
    envrig = install(tmp_path, f"git+{origin}") / "envrig"
    assert "planted-order takes the agent from" in run(envrig, "demo", "--out", "out", cwd=tmp_path)


def test_the_demo_runs_from_a_wheel_and_what_needs_an_extra_names_it(tmp_path):
    run(UV, "build", "--out-dir", tmp_path, ROOT)
    envrig = install(tmp_path, *tmp_path.glob("*.whl")) / "envrig"
    assert "planted-order takes the agent from" in run(envrig, "demo", "--out", "out", cwd=tmp_path)
    assert "<style>" in (tmp_path / "out" / "report.html").read_text()
    for extra, args in [
        ("babyai", ["demo", "babyai", "--out", "grid"]),
        ("gymnasium", ["play", "gymnasium:FrozenLake-v1"]),
        ("experiment", ["experiment", ROOT / "examples/experiments/desk.yaml", "--out", "trial"]),
        ("mcp", ["mcp", "payables"]),
        ("mcp", ["workbench", "payables", "--policy", "random", "--out", "drafts"]),
    ]:
        said = run(envrig, *args, status=1, cwd=tmp_path)
        assert f"pip install '.[{extra}]'" in said.splitlines()[-1]
        assert "Traceback" not in said


def test_the_client_plays_alone_on_the_oldest_packages_that_it_allows(origin, tmp_path):
    client = f"git+{origin}#subdirectory=clients/python"
    python = install(tmp_path, "--resolution", "lowest", client) / "python"
    installed = json.loads(run(UV, "pip", "list", "--quiet", "--format=json", "--python", python))
    assert len(installed) == 6, installed
    script = """if True:
        import sys, envrig, google.protobuf
        import envrig.chat.reading, envrig.integrations._rollout, envrig.integrations._versions
        with envrig.connect(sys.argv[1]) as client, client.reset(task="1") as episode:
            episode.step("add", {"n": 1})
            print(google.protobuf.__version__, episode.verify().success)
        try:
            envrig.Harness({"layers": []})
        except envrig.SetupError as error:
            print(error)
    """
    with serving("serve", fake("Tally"), "--listen", "127.0.0.1:0") as running:
        played, refused = run(python, "-c", script, running.listen, cwd=tmp_path).splitlines()
    assert played == "5.29.1 True"
    assert refused.endswith("pip install './clients/python[harness]'")
