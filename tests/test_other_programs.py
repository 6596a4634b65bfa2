"""envrig against real programs: grpcurl, and a model's server."""

import json
import os
import shutil
import subprocess

import pytest

from support import FREE_PORTS, command, fake, need, serving

pytestmark = pytest.mark.outside


def test_grpcurl_lists_the_service_and_plays_an_episode_to_its_verdict(tmp_path):
    grpcurl = need(shutil.which("grpcurl"), "install grpcurl, from conda-forge or Homebrew")

    def run(*args):
        return subprocess.run([grpcurl, "-plaintext", *args], capture_output=True, text=True)

    def call(method, **request):
        return run("-d", json.dumps(request), up.listen, f"envrig.v1.EnvironmentService/{method}")

    with serving("up", "babyai", *FREE_PORTS, cwd=tmp_path) as up:
        assert "envrig.v1.EnvironmentService" in run(up.listen, "list").stdout.split()
        assert "SERVING" in run(up.listen, "grpc.health.v1.Health/Check").stdout
        opening = json.loads(call("Reset", task="GoToLocal/7").stdout)
        episode = opening.get("episode_id") or opening["episodeId"]  # it depends on the version
        action = {"tool": "act", "argsJson": json.dumps({"command": "go forward"})}
        assert json.loads(call("Step", episodeId=episode, action=action).stdout)["terminated"]
        verdict = json.loads(call("Verify", episodeId=episode).stdout)["verdict"]
        assert (verdict["success"], verdict["score"]) == (True, 1)
        assert "Code: FailedPrecondition" in call("Step", episodeId=episode, action=action).stderr
    with serving("serve", fake("Tally"), *FREE_PORTS[:2]) as up:
        assert '"kind": "environment"' in call("Reset", task="crash").stderr


@pytest.mark.parametrize(
    "mode",
    [
        pytest.param(["--sampling", "tool_choice=required"], marks=pytest.mark.slow),
        ["--plain-text"],
    ],
)
def test_a_real_model_completes_an_episode(tmp_path, mode):
    how = "set ENVRIG_TEST_LLM to the URL of an OpenAI-compatible server, such as llama.cpp's"
    url = need(os.environ.get("ENVRIG_TEST_LLM"), how)
    episode = ["babyai", "--task", "GoToLocal/7", "--option", "max_steps=3", "--store", "db"]
    policy = ["--policy", "openai:local", "--sampling", "max_tokens=64", *mode]
    result = command(
        "run", *episode, *policy, "--json", env={"OPENAI_BASE_URL": url}, cwd=tmp_path, timeout=800
    )
    summary = json.loads(result.stdout)
    assert (summary["scored"], summary["faults"]) == (1, {})
    assert summary["tokens"] > 0
    last = json.loads(command("export", "--store", "db", cwd=tmp_path).stdout)["steps"][-1]
    assert last["terminated"] or last["truncated"]
