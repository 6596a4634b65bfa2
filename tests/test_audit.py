"""`audit` finds planted flaws in a verifier, `rig` skips them, and `doctor` says what lacks."""

import asyncio
import itertools
import json
from types import SimpleNamespace

import pytest

import envrig
from envrig import Outcome, Task, Verdict
from envrig_rigger.audit.checks import AuditEffort, audit
from envrig_rigger.audit.findings import flagged_tasks
from envrig_server import Environment, tool
from rigger_support import rig_vault
from support import ROOT, command

FLAWS = {
    "sound": [],
    "idle": ["false_positive"] * 3,
    "submits": ["false_positive"] * 2,
    "lax": ["false_positive"],
    "unfair": ["false_negative"],
    "moody": ["flaky"],
    "broken": [],
}
MOODS = itertools.cycle([True, False])


class Quiz(Environment):
    replay = "outcome"
    isolation = "inline"

    def tasks(self):
        return [Task(name) for name in FLAWS]

    def reset(self, task, seed):
        self.flaw, self.given = task.id, None
        return "What is the word?"

    @tool
    def think(self, about: str):
        return "Hm."

    @tool
    def answer(self, word: str):
        self.given = word
        return Outcome("Thanks.", terminated=True)

    def apply_reference(self):
        self.given = "swordfish"

    def verify(self):
        right = self.given == "swordfish"
        if self.flaw == "moody":
            return Verdict(right and next(MOODS))
        passes = {"idle": True, "submits": self.given is not None, "lax": bool(self.given)}
        return Verdict((passes | {"sound": right, "unfair": False})[self.flaw])


@pytest.mark.integration
def test_each_planted_flaw_is_found_and_a_fault_is_no_finding(tmp_path):
    done = command("audit", f"{__file__}:Quiz", "--json", "--out", tmp_path / "audit.json")
    tasks = {task["id"]: task for task in json.loads(done.stdout)["tasks"]}
    assert {name: [f["kind"] for f in task["findings"]] for name, task in tasks.items()} == FLAWS
    assert 'answer(word="") at once passes' in tasks["submits"]["findings"][0]["evidence"]
    assert [name for name, task in tasks.items() if task["faults"]] == ["broken"]
    assert flagged_tasks(tmp_path / "audit.json", "quiz") == {n for n in FLAWS if FLAWS[n]}


async def test_an_expert_serves_as_the_reference_and_what_must_not_be_replayed_is_refused(rig):
    where = ["--proxy", rig.listen, "--admin", rig.admin.address, "--task", 9]
    quitter, lasting = await asyncio.gather(
        *(asyncio.to_thread(command, "audit", env, *where) for env in ("quitter", "lasting"))
    )
    assert "9  false_negative: the reference solution fails" in quitter.stdout
    assert "quitter: 1 of 1 task flagged" in quitter.stdout
    assert (lasting.returncode, lasting.stdout) == (1, "")
    assert "lasting must not be replayed" in lasting.stderr


async def test_the_rigger_skips_flagged_tasks(vaults, tmp_path):
    bad, good = [task.id for task in await vaults.client.tasks("vault", "train")][:2]
    listed = [{"id": bad, "findings": [{"kind": "flaky"}]}, {"id": good, "findings": []}]
    (file := tmp_path / "audit.json").write_text(json.dumps({"tasks": listed}))
    settings = {"task_ids": [bad, good], "audit": file, "budget": 5}
    results = await rig_vault(vaults, "random", tmp_path / "out", **settings)
    assert [record.task for record in results.records] == [good]
    assert "skipping 1 task that the audit flagged" in results.warnings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("flagged", "is not JSON"),
        ('{"tasks": [{}]}', "tasks.0.id"),
        ('{"version": 3}', "upgrade"),
        ('{"env": "other", "tasks": []}', "an audit of other"),
    ],
)
def test_a_file_that_is_no_audit_of_this_environment_is_refused(tmp_path, text, cause):
    (tmp_path / "audit.json").write_text(text)
    with pytest.raises(envrig.SetupError, match=cause):
        flagged_tasks(tmp_path / "audit.json", "quiz")


@pytest.mark.integration
def test_doctor_names_what_is_missing_and_the_command_that_installs_it(tmp_path):
    bare = {"PATH": str(tmp_path)}
    report = json.loads(command("doctor", "--json", env=bare).stdout)["benchmarks"]
    assert len(report) == 9
    assert "babyai" in [benchmark["name"] for benchmark in report if benchmark["ready"]]
    named = command("doctor", "officeqa", "--data", tmp_path, env=bare)
    assert named.returncode == 1
    for advice in (
        "officeqa: not ready",
        "apt-get install bubblewrap",
        "install ripgrep",
        "--data",
    ):
        assert advice in named.stdout


@pytest.mark.integration
def test_a_task_with_no_reference_is_told_from_one_whose_reference_fails():
    done = command("audit", f"{ROOT}/tests/shop.py:Shop", "--json", "--random", 0)
    found = json.loads(done.stdout)
    tasks = {
        t["id"]: (t["has_reference"], [f["kind"] for f in t["findings"]]) for t in found["tasks"]
    }
    assert tasks["ann"] == (True, [])
    assert tasks["unlisted"] == (False, [])
    assert tasks["wrong"] == (True, ["false_negative"])
    assert found["has_reference"]


async def test_an_audit_stops_when_the_store_is_full():
    class Full:
        def reset(self, *args, **kwargs):
            raise envrig.Fault("capacity", "the disk is full")

    info = SimpleNamespace(name="quiz", replay="exact", max_episodes=0, tools=[])
    with pytest.raises(envrig.Fault, match="the disk is full"):
        await audit(Full(), None, info, ["sound"], AuditEffort(), 1)
