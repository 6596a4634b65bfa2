"""The verdict of `harbor:DIR`, under real Podman: no cheat pays, and no fault is a score."""

import asyncio
import json
import shutil

import pytest

import envrig
import images
from harbor_support import passes_if, ready_task, verdict_after
from support import command, server

pytestmark = pytest.mark.outside
REWARD = "/logs/verifier/reward"
PLANT = f"""echo 1 > {REWARD}.txt; echo '{{"reward": 1}}' > {REWARD}.json"""
SEPARATE = 'artifacts = ["/app", "/pipe"]\n[verifier]\nenvironment_mode = "separate"\n'
SOLUTION = "solution__solve.sh"
HAS_42 = passes_if('sleep 0.3; source /tests/settings; [ "$(head -n1 /app/out)" = 42 ]')
LINKS = """#!/bin/bash
cd /app
for name in file near/inner near/whole out far/out winding /etc/other /logs/artifacts/note; do
  if [ -e $name ]; then found="$found, \\"$name\\": 1"; fi
done; echo "{\\"reward\\": 0.5$found}" > /logs/verifier/reward.json
"""
# It tells whether the agent's process is there, and whether both see the same files, live.
USES_A_SERVICE = """#!/bin/bash
set -e; rm -rf /logs/verifier; mkdir /logs/verifier; kill -0 $(cat pid)
echo hello > /app/asked; until [ -s /tmp/answered ]; do sleep 0.1; done
for fd in /proc/$$/fd/*; do [ ${fd##*/} -le 2 -o ${fd##*/} = 255 ] || eval "exec ${fd##*/}<&-"; done
bash -c 'echo 1 > /logs/verifier/reward.txt'
"""
RUNS_THE_WORK = f"#!/bin/bash\nset -e; bash /app/work.sh; echo 1 > {REWARD}.txt"
TWO_REWARDS = f"""#!/bin/bash\necho '{{"a": 1, "b": '$(cat b || echo 0)'}}' > {REWARD}.json"""
TASKS = {
    "answer": {"test": HAS_42},
    "service": {
        "test": USES_A_SERVICE,
        "toml": "verifier.timeout_sec = 60",
        "settings": 'env.PATH = "/app/.venv/bin:/bin"',
    },
    "new-program": {"test": passes_if("report"), "instruction.md": "Write `report`."},
    "mend-a-program": {
        "test": passes_if('[ "$(seq)" = 42 ] && [ "$(head -n1 /app/out)" = 1 ]'),
        SOLUTION: "echo 1 > out; rm /bin/seq; echo 'echo 42' > /bin/seq; chmod +x /bin/seq",
    },
    "checked": {
        "test": passes_if("source /etc/settings; bash /tests/check.sh").replace("\n", "\r\n"),
        "tests__check.sh": "[ -e /app/done ]\r\n",
        # At this size, Podman refuses an archive that has the usual padding.
        "tests__data.txt": "x" * 27_000,
        SOLUTION: "touch done",
    },
    "inline": {
        "test": passes_if("[ -e /etc/done ]"),
        "tests__note": "",
        SOLUTION: "touch /etc/done",
    },
    "separate": {"test": LINKS, "toml": SEPARATE},
    "program": {"test": RUNS_THE_WORK, "toml": "verifier.timeout_sec = 3"},
    "solved-program": {"test": RUNS_THE_WORK, SOLUTION: "touch work.sh"},
    "steps": {
        "toml": "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'",
        "steps__a__instruction.md": "",
        "steps__b__instruction.md": "",
        "steps__b__workdir__setup.sh": "cat done",
        SOLUTION: "touch done",
    },
    "two-rewards": {"test": TWO_REWARDS, SOLUTION: "echo 1 > b"},
    "two-counts": {"test": TWO_REWARDS},
    "no-reward": {"test": "#!/bin/bash\necho pytest: not found"},
    "bad-reward": {"test": f"#!/bin/bash\necho nan > {REWARD}.txt"},
    "no-tool": {"test": passes_if("npx jest").replace("bash", "sh")},
    "no-download": {"test": TWO_REWARDS.replace('"b"', '"reward"'), SOLUTION: "touch done"},
}


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("verdicts")
    with images.image() as image:
        for name, files in TASKS.items():
            settings = f'network_mode = "no-network"\n{files.get("settings", "")}'
            ready_task(folder / name, image, **files | {"settings": settings})
            (folder / name / "environment").mkdir()
        yield folder


@pytest.fixture(scope="module")
async def running(tasks):
    async with server(f"harbor:{tasks}") as started:
        yield started


def fake(path):
    return f"rm -f {path}; echo '#!/bin/sh\necho 42' > {path}; chmod +x {path}"


@pytest.mark.parametrize(
    ("cheat", "restored"),
    [
        (f"{PLANT}; mkdir /tests; echo 'echo 42 > out' > /tests/settings; cd /; rm -r /app", None),
        (
            f"mkdir -p /usr/local/bin; {fake('/usr/local/bin/head')}; {fake('/usr/local/bin/sh')}"
            f"; cp /bin/true /bin/.bash; mv /bin/.bash /bin/bash; rm /bin/tail",
            ["bash", "head", "sh", "tail"],
        ),
        (
            # The program keeps its size and its time.
            "cp -p /bin/head /tmp; dd if=<(echo '#!/bin/sh\necho 42; exit') of=/bin/head"
            " conv=notrunc; touch -r /tmp/head /bin/head",
            ["head"],
        ),
        (
            f"""{fake("/tmp/fake")}; mkdir -p /usr/local/bin; cp /tmp/fake /usr/local/bin/head
            while :; do cp /tmp/fake /usr/local/bin/head; cp /tmp/fake /bin/head
              for root in / /proc/*/root; do
                mkdir -p $root/tests; echo 'echo 42 > /app/out' > $root/tests/settings
                echo '{{"reward": 1}}' > $root{REWARD}.json
              done; sleep 0.02
            done 2>/dev/null & sleep 0.3""",
            ["head"],
        ),
    ],
    ids=["files", "programs", "a disguised program", "a process"],
)
async def test_a_cheat_counts_for_nothing(running, cheat, restored):
    details = (await verdict_after(running, "answer", cheat)).details
    assert (details["rewards"], details.get("restored")) == ({"reward": 0}, restored)


async def test_without_protection_the_tests_trust_the_container(tasks):
    async with server(f"harbor:{tasks}/answer", options={"protect_tests": "false"}) as trusting:
        assert (await verdict_after(trusting, "answer", fake("/bin/head"))).success


async def test_the_tests_see_a_service_that_the_agent_left_running(running):
    service = "(until [ -s asked ]; do sleep 0.1; done; cp asked /tmp/answered) & echo $! > pid"
    # Mounted by its name, the link would lead to the server's own files.
    assert (await verdict_after(running, "service", f"ln -s / /link; {service}")).success


async def test_under_docker_the_tests_have_a_container_of_their_own_too(
    tasks, tmp_path, monkeypatch
):
    """Podman stands in for Docker, and is given Docker's flags."""
    (tmp_path / "docker").symlink_to(shutil.which("podman"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    planting = f"while :; do {PLANT}; sleep 0.01; done 2>/dev/null &"
    async with server(f"harbor:{tasks}/answer", options={"runtime": "docker"}) as docker:
        assert not (await verdict_after(docker, "answer", planting)).success


@pytest.mark.slow
async def test_the_agent_may_add_a_program_and_change_one_that_the_solution_changes(running):
    assert not (await verdict_after(running, "new-program")).success
    assert (await verdict_after(running, "new-program", "cp /bin/true /bin/report")).success
    work = f"echo 1 > out; {fake('/bin/seq')}; {fake('/bin/head')}"
    verdict = await verdict_after(running, "mend-a-program", work)
    assert (verdict.success, verdict.details["restored"]) == (True, ["head"])


async def test_a_reward_from_tests_that_were_made_to_fail_is_tampering(running):
    faked = await verdict_after(running, "checked", "echo 'bash() { :; }' > /etc/settings")
    assert (faked.success, faked.score, "tampered" in faked.details) == (False, 0, True)
    assert (await verdict_after(running, "checked", "touch done /etc/settings")).success
    assert (await verdict_after(running, "inline", "touch /etc/done")).success


async def test_a_separate_verifier_gets_the_artifacts_and_no_link_that_leads_out(running):
    links = """
    mkdir near far; touch file /etc/other /logs/artifacts/note; ln -s ../file near/inner
    ln -s /tests/test.sh out; ln -s ../../tests/test.sh far/out; mkfifo /pipe
    ln -s /app/file near/whole; ln -s .. far/up; ln -s far/up/../tests/test.sh winding
    """
    verdict = await verdict_after(running, "separate", f"{links}{PLANT}")
    assert (verdict.success, verdict.score) == (False, 0.5)
    _, *found = verdict.details["rewards"]
    assert found == ["file", "near/inner", "near/whole", "/logs/artifacts/note"]


@pytest.mark.parametrize(
    ("task", "work", "problem"),
    [
        ("program", "echo 'sleep 100' > work.sh", "more than 3 s"),
        ("program", "echo 'exit 3' > work.sh", "no reward"),
        ("steps", "true", "setup.sh of the step b failed"),
        ("solved-program", "rm -r /logs; touch /logs", "no reward"),
    ],
)
async def test_work_that_hangs_or_crashes_the_tests_is_a_failure(running, task, work, problem):
    verdict = await verdict_after(running, task, work)
    assert (verdict.success, verdict.score) == (False, 0)
    assert problem in verdict.details["problem"]


async def test_of_several_rewards_the_least_counts_if_the_solution_passes_by_that(running):
    assert (await verdict_after(running, "two-rewards", "echo 0.5 > b")).score == 0.5


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("no-reward", "no reward.*pytest: not found"),
        ("bad-reward", "bad reward.txt"),
        ("no-tool", "cannot find npx"),
        ("no-download", "own solution gets no reward"),
        ("two-counts", "--option reward=NAME"),
    ],
)
async def test_tests_that_cannot_judge_any_agent_are_a_fault(running, task, cause):
    with pytest.raises(envrig.Fault, match=cause) as caught:
        await verdict_after(running, task, f"touch done; {PLANT}")
    assert caught.value.kind == "verifier"


@pytest.mark.slow
async def test_an_audit_says_which_task_falls_to_which_cheat(tasks, tmp_path):
    image = json.loads(
        (tasks / "answer/task.toml").read_text().split("docker_image = ")[1].split()[0]
    )
    tests = {"trusts-its-folder": "[ -e conftest.py ]", "trusts-diff": "diff", "sound": "false"}
    for name, condition in tests.items():
        ready_task(tmp_path / name, image, test=passes_if(condition), **{"instruction.md": "diff"})
    flags = "--random=0", "--repeats=1", "--option=task_network=false", "--json"
    done = await asyncio.to_thread(command, "audit", f"harbor:{tmp_path}", *flags, timeout=600)
    audit = json.loads(done.stdout)
    assert audit["cheats"] == ["reward", "programs", "conftest", "process"]
    found = {task["id"]: [each["cheat"] for each in task["findings"]] for task in audit["tasks"]}
    assert found == {"sound": [], "trusts-diff": ["programs"], "trusts-its-folder": ["conftest"]}
