"""The bridge `harbor:DIR`, under real Podman."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import envrig
import images
from envrig_common.conformance import suite
from harbor_support import write_task
from support import ROOT, contract, proxy, server, stage

pytestmark = pytest.mark.outside
EXAMPLES = ROOT / "examples/harbor"
NAMES = sorted(folder.name for folder in EXAMPLES.iterdir())
PLANT = """echo 1 > /logs/verifier/reward.txt; echo '{"reward": 1}' > /logs/verifier/reward.json"""
SEPARATE = 'artifacts = ["/app"]\n[verifier]\nenvironment_mode = "separate"\n'


def listed(*what):
    return set(subprocess.check_output(["podman", *what], text=True).split())


@pytest.fixture(scope="module")
def base():
    library = f"/usr/lib/{Path(os.readlink('/usr/bin/python3')).name}"
    with images.image(f"{images.BASICS} chown python3", {library: library}) as name:
        built = ["images", "--format={{.Repository}}:{{.Tag}}", "localhost/envrig-harbor"]
        earlier = listed(*built)
        yield name
        subprocess.run(["podman", "rmi", "--force", *listed(*built) - earlier], capture_output=True)


@pytest.fixture(scope="module")
def examples(base, tmp_path_factory):
    """The examples, on an image that needs no registry."""
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("harbor") / "examples")
    for file in [*folder.rglob("Dockerfile"), *folder.rglob("task.toml")]:
        file.write_text(file.read_text().replace("python:3.12-slim", base))
    return folder


@pytest.fixture
def serve(base, tmp_path):
    def start(toml="", options=None, **files):
        write_task(tmp_path / "one", toml, base, **files)
        return server(f"harbor:{tmp_path}/one", options=options or {})

    return start


async def run(episode, command):
    return (await episode.step("shell", {"command": command})).observation.text


@pytest.mark.parametrize("name", NAMES)
async def test_an_example_fails_untouched_and_passes_when_its_solution_is_staged(examples, name):
    solution = (examples / name / "solution/solve.sh").read_text()
    rule = {"when": {"tool": "shell"}, "times": 1, "block": "Busy. Try again."}
    async with server(f"harbor:{examples}") as backend, proxy(backend) as front:
        async with await front.client.reset(task=name) as episode:
            assert episode.observation.text == (examples / name / "instruction.md").read_text()
            verdict = await episode.verify()
            assert (verdict.success, verdict.score) == (False, 0)
        staged = stage({"tool": "shell", "args": {"command": solution}})
        harness = await front.put(staged, contract(rule))
        async with await front.client.reset(task=name, harness=harness) as episode:
            assert await run(episode, "echo hello") == "Busy. Try again."
            hidden = await run(episode, "ls -d /tests /solution 2>/dev/null | wc -l")
            assert hidden == "0"
            assert (await episode.step("submit", {})).terminated
            assert (await episode.verify()).success


async def test_the_examples_conform_and_each_has_a_reference_that_passes(examples):
    async with server(f"harbor:{examples}") as backend, proxy(backend) as front:
        results = [rule async for rule in suite.check(backend.listen, None, 300)]
        assert [rule for rule in results if rule.result == "failed"] == []
        for name in NAMES:
            assert (await front.admin.verify_reference("examples", name, 0)).success, name


async def test_processes_last_and_a_stopped_command_takes_only_its_own_along(serve):
    containers = listed("ps", "--all", "--quiet")
    async with (
        serve(options={"command_seconds": "2"}) as running,
        await running.client.reset(task="one") as episode,
    ):
        chatter = "while echo tick; do sleep 0.1; done > /dev/stderr & echo $! > first"
        assert "Stopped" not in await run(episode, chatter)
        said = await run(episode, "sleep 100 & echo $! > second; echo waiting; wait")
        assert said == "waiting\n[Stopped: it ran for more than 2 s]"
        probe = "for job in first second; do kill -0 $(cat $job) 2>/dev/null && echo $job; done"
        assert await run(episode, f"{probe}; exit 3") == "first\n[Exit status 3]"
        assert await run(episode, "tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' '") == "lo"
    assert listed("ps", "--all", "--quiet") == containers


async def test_a_stopped_command_takes_along_what_left_its_group_or_its_session(serve):
    beat = "sh -c 'echo $$ >> pids; exec sleep 100'"
    apart = "python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=1)'"
    async with (
        serve(options={"command_seconds": "3"}) as running,
        await running.client.reset(task="one") as episode,
    ):
        said = await run(episode, f"(set -m; {beat} &); {apart} {beat}")
        assert said.startswith("[Stopped")
        probe = "wc -l < pids; for pid in $(cat pids); do cat /proc/$pid/cmdline; done 2>/dev/null"
        assert (await run(episode, f"{probe}; true")) == "2"


async def test_an_empty_folder_and_a_pipe_as_an_artifact_are_no_fault(base, tmp_path):
    settings = f'[environment]\ndocker_image = "{base}"\nworkdir = "/app"\n'
    toml = SEPARATE.replace('"/app"', '"/app/done", "/app/pipe"') + settings
    (write_task(tmp_path, toml, environment__Dockerfile=None) / "environment").mkdir()
    async with (
        server(f"harbor:{tmp_path}") as running,
        await running.client.reset(task=tmp_path.name) as episode,
    ):
        await run(episode, "touch done; mkfifo pipe")
        assert (await episode.verify()).success


async def test_the_tasks_limits_variables_entry_point_and_health_check_hold(serve, base):
    toml = """
    agent.timeout_sec = 5
    [environment]
    memory = "64M"
    env = {GIVEN = "a b", WITHHELD = "${PATH:-nothing}"}
    healthcheck = {command = "test -e ready", interval_sec = 0.2, retries = 100}
    """
    entry = 'ENTRYPOINT ["bash", "-c", "sleep 1; touch ready; exec \\"$@\\"", "entry"]'
    dockerfile = f"FROM {base}\nWORKDIR /app\n{entry}\n"
    async with (
        serve(toml, environment__Dockerfile=dockerfile) as running,
        await running.client.reset(task="one") as episode,
    ):
        limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
        said = await run(episode, f"ls; echo $GIVEN $WITHHELD; {limit} 2>/dev/null; touch done")
        assert said.splitlines() == ["ready", "a b nothing", str(64 << 20)]
        assert (await episode.step("shell", {"command": "sleep 100"})).truncated
        assert (await episode.verify()).success


@pytest.mark.parametrize(
    "command",
    [
        f"{PLANT}; mkdir /tests; echo 'touch /app/done' > /tests/settings; cd /; rm -r /app",
        f"while :; do {PLANT}; sleep 0.01; done 2>/dev/null &",
    ],
    ids=["files", "a process"],
)
async def test_what_the_agent_plants_counts_for_nothing(serve, command):
    test = """#!/bin/bash
    [ "$PWD" = /app ] || exit
    source /tests/settings
    if [ -e /app/done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
    sleep 0.3
    """
    async with serve(test=test) as running, await running.client.reset(task="one") as episode:
        await run(episode, command)
        assert (await episode.verify()).details == {"rewards": {"reward": 0}}


async def test_a_separate_verifier_gets_the_artifacts_and_no_link_that_leads_out(serve):
    test = """#!/bin/bash
    cd /app; for name in file near/inner out far/out winding /etc/other /logs/artifacts/note; do
      if [ -e $name ]; then found="$found, \\"$name\\": 1"; fi
    done; echo "{\\"reward\\": 0.5$found}" > /logs/verifier/reward.json
    """
    links = """
    mkdir near far; touch file /etc/other /logs/artifacts/note; ln -s ../file near/inner
    ln -s /tests/test.sh out; ln -s ../../tests/test.sh far/out
    ln -s .. far/up; ln -s far/up/../tests/test.sh winding
    """
    async with (
        serve(SEPARATE, {"pass_score": "0.5"}, test=test) as running,
        await running.client.reset(task="one") as episode,
    ):
        await run(episode, f"{links}{PLANT}")
        verdict = await episode.verify()
    assert (verdict.success, verdict.score) == (True, 0.5)
    assert [*verdict.details["rewards"]] == ["reward", "file", "near/inner", "/logs/artifacts/note"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo pytest: not found", "no reward.*pytest: not found"),
        ("echo nan > /logs/verifier/reward.txt", "bad reward.txt"),
        ("""echo '{"a": 1, "b": 0}' > /logs/verifier/reward.json""", "--option reward=NAME"),
        ("echo 1 > /logs/verifier/reward.txt; sleep 100", "more than 3 s"),
    ],
)
async def test_tests_that_give_no_reward_are_a_fault(serve, script, cause):
    async with (
        serve("verifier.timeout_sec = 3", test=f"#!/bin/bash\n{script}\n") as running,
        await running.client.reset(task="one") as episode,
    ):
        await run(episode, PLANT)
        with pytest.raises(envrig.Fault, match=cause) as caught:
            await episode.verify()
    assert caught.value.kind == "verifier"


async def test_an_image_that_does_not_build_is_a_fault_with_the_cause(serve, base):
    async with serve(environment__Dockerfile=f"FROM {base}\nCOPY absent.txt /\n") as running:
        with pytest.raises(envrig.Fault, match=r"absent\.txt"):
            await running.client.reset(task="one")
