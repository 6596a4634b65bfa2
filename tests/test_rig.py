"""Whole runs of the rigger with the search designer."""

import asyncio
import html.parser
import json
import signal
import subprocess
import time

import pytest

import envrig
from envrig.harness.load import load_paths, load_text
from envrig.v1 import admin_pb2
from envrig_common.harness_yaml import harness_text
from envrig_rigger.records import Candidate
from rigger_support import rig_vault
from support import (
    ENVRIG,
    FREE_PORTS,
    command,
    contract,
    serving,
    vault,
)
from vault import HOSTILE

pytestmark = pytest.mark.integration
FAR = [str(n) for n in range(10, 14)]


def remedies(results):
    return {name.rpartition("-")[0] for name in results.harnesses}


@pytest.mark.parametrize(
    ("policy", "tasks", "weakness", "verb", "remedy"),
    [
        ("Trusting", "2345", "assumes-success", "take", "injects-error"),
        ("Stubborn", FAR, "repeats-failed-action", "unlock", "head-start"),
        ("Dawdler", "5678", "wastes-steps", "", "tight-budget"),
    ],
)
async def test_it_names_the_flaw_and_writes_the_remedy(
    vaults, tmp_path, policy, tasks, weakness, verb, remedy
):
    results = await rig_vault(vaults, policy, tmp_path, task_ids=list(tasks))
    assert (results.weaknesses[0].name, results.weaknesses[0].verb) == (weakness, verb)
    assert remedy in remedies(results)
    assert sum(record.kept is not None for record in results.records) >= len(tasks) - 1
    assert results.warnings == []
    assert {h.name for h in load_paths([tmp_path / "harnesses"])} == set(results.drawn)


async def test_later_tasks_start_from_what_worked_on_earlier_ones(vaults, tmp_path):
    results = await rig_vault(vaults, "Trusting", tmp_path, task_ids=list("23456789"))
    tries = [r.variants.index(r.kept) + 1 for r in results.records if r.kept]
    assert len(tries) >= 7
    assert sum(tries) < 2 * len(tries)


async def test_a_named_weakness_is_the_only_one_targeted(vaults, tmp_path):
    results = await rig_vault(
        vaults, "Dawdler", tmp_path, task_ids=["5"], weakness="does not check that 'take' worked"
    )
    tried = [variant.candidate for variant in results.records[0].variants]
    assert {each.weakness for each in tried} == {"assumes-success"}
    assert {each.remedy for each in tried} == {"injects-error", "dropped-write", "lost-reply"}
    with pytest.raises(envrig.SetupError, match=r"cannot aim at.*loops"):
        await rig_vault(vaults, "Dawdler", tmp_path / "other", weakness="is rude")


async def test_nothing_is_staged_or_replayed_where_actions_last(vaults, tmp_path):
    async def episodes():
        request = admin_pb2.ListTrajectoriesRequest(env="irreversible", page_size=1000)
        return (await vaults.admin.call(request, admin_pb2.ListTrajectoriesResponse)).trajectories

    earlier = len(await episodes())
    # Elsewhere, the first would get a head start. The second gets Contracts here too.
    runs = [
        await rig_vault(vaults, policy, tmp_path / policy, env="irreversible", task_ids=tasks)
        for policy, tasks in [("Stubborn", FAR[:2]), ("Trusting", ["2"])]
    ]
    variants = [variant for run in runs for record in run.records for variant in record.variants]
    assert {variant.candidate.has("stage") for variant in variants} == {False}
    assert len(await episodes()) - earlier == sum(run.rollouts for run in runs)


async def test_faults_are_paid_for_but_are_no_failures(vaults, tmp_path):
    chosen = {"task_ids": [*"567", "broken"], "allow_held_out": True}
    results = await rig_vault(vaults, "Dawdler", tmp_path, env="flaky", **chosen)
    *sound, broken = results.records
    assert all(record.bare.tally.losses == 0 < record.bare.tally.wins for record in sound)
    assert (broken.bare.tally.total, broken.variants) == (0, [])
    assert "environment fault" in broken.dropped
    assert set(results.faults) == {"environment", "verifier"}
    assert results.rollouts == sum(record.rollouts for record in results.records)
    assert results.harnesses


async def test_it_warns_of_a_policy_that_never_varies(vaults, tmp_path):
    results = await rig_vault(vaults, "Robot", tmp_path, task_ids=["2", "3"])
    assert "same way each time" in results.warnings[0]
    assert results.summary()["accepted"] == []


@pytest.mark.parametrize("budget", [1, 30])
async def test_it_stops_at_its_budget_and_goes_on_with_a_larger_one(
    vaults, tmp_path, monkeypatch, budget
):
    monkeypatch.setenv("VAULT_LOG", str(log := tmp_path / "log"))
    for allowed in (budget, budget, 500):
        results = await rig_vault(vaults, "Stubborn", tmp_path, task_ids=FAR, budget=allowed)
        seeds = log.read_text().split()
        assert results.rollouts == len(seeds) == len(set(seeds)) <= allowed
        assert (results.rollouts == budget) == (allowed == budget)
    assert not any("budget" in record.dropped for record in results.records)


async def test_the_results_do_not_depend_on_concurrency(vaults, tmp_path):
    one, many = [
        await rig_vault(vaults, "Stubborn", tmp_path / str(n), task_ids=FAR[:2], concurrency=n)
        for n in (3, 64)
    ]
    assert one.summary() == many.summary()


@pytest.mark.parametrize("chosen", [{"split": "test"}, {"task_ids": ["2", "secret"]}])
async def test_held_out_tasks_are_refused_unless_allowed(vaults, tmp_path, chosen):
    with pytest.raises(envrig.SetupError, match=r"held-out split 'test'.*--allow-held-out"):
        await rig_vault(vaults, "Moody", tmp_path, **chosen)
    assert not list(tmp_path.iterdir())
    results = await rig_vault(vaults, "Moody", tmp_path, **chosen, allow_held_out=True, budget=50)
    assert results.records[-1].task == "secret"
    everything = await rig_vault(vaults, "Moody", tmp_path / "all", task_count=99, budget=1)
    assert len(everything.records) == 14


async def test_another_runs_folder_is_left_alone(vaults, tmp_path):
    await rig_vault(vaults, "Trusting", tmp_path, task_ids=["2"])
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    with pytest.raises(envrig.SetupError, match="differs in: --seed, --policy"):
        await rig_vault(vaults, "Moody", tmp_path, task_ids=["2"], seed=1)
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    (tmp_path / "journal.jsonl").unlink()
    with pytest.raises(envrig.SetupError, match=r"has a summary\.json already"):
        await rig_vault(vaults, "Trusting", tmp_path, task_ids=["2"])


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda text: text[:-9], None),
        (lambda text: text.replace('"version":2', '"version":3'), "upgrade envrig"),
        (lambda text: text.replace("\n", "\nnonsense\n", 1), r"journal\.jsonl:2 is damaged"),
    ],
)
async def test_a_torn_journal_resumes_and_a_damaged_one_says_so(vaults, tmp_path, spoil, error):
    first = await rig_vault(vaults, "Trusting", tmp_path, task_ids=["2"])
    journal = tmp_path / "journal.jsonl"
    journal.write_text(spoil(journal.read_text()))
    if error:
        with pytest.raises(envrig.SetupError, match=error):
            await rig_vault(vaults, "Trusting", tmp_path, task_ids=["2"])
    else:
        for _ in range(2):
            again = await rig_vault(vaults, "Trusting", tmp_path, task_ids=["2"])
            assert again.summary() == first.summary()


def killed_and_resumed(out, log, started):
    tasks = ["--split", "train", "--tasks", "4", "--concurrency", "4"]
    rig = ["rig", vault("Vault"), "--policy", vault("Dawdler"), *tasks, "--json", "--out", str(out)]
    log.touch()
    with subprocess.Popen(["env", f"VAULT_LOG={log}", *ENVRIG, *rig]) as process:
        while len(log.read_text().split()) < started and process.poll() is None:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    return json.loads(command(*rig, env={"VAULT_LOG": str(log)}).stdout)


async def test_a_killed_run_resumes_to_the_same_result_and_repeats_nothing(vaults, tmp_path):
    out, log = tmp_path / "killed", tmp_path / "log"
    resumed, undisturbed = await asyncio.gather(
        asyncio.to_thread(killed_and_resumed, out, log, started=20),
        rig_vault(vaults, "Dawdler", tmp_path / "whole", split="train", task_count=4),
    )
    assert resumed == undisturbed.summary() == json.loads((out / "summary.json").read_text())
    # The kill may have cut four rollouts short.
    assert 0 <= len(log.read_text().split()) - resumed["rollouts"] <= 4


def test_it_rigs_through_a_running_proxy_which_then_loads_the_output(tmp_path):
    rig = ["rig", "--policy", vault("Trusting"), "--tasks", "3", "--split", "train", "--out", "out"]
    with serving("up", vault("Vault"), *FREE_PORTS, cwd=tmp_path, forked=True) as up:
        refused = command(*rig, "--proxy", up.listen, cwd=tmp_path)
        assert (refused.returncode, "pass --admin" in refused.stderr) == (1, True)
        shown = command(*rig, "--proxy", up.listen, "--admin", up.admin, cwd=tmp_path).stdout
    accepted = json.loads((tmp_path / "out/summary.json").read_text())["accepted"][0]
    assert list(accepted) == ["env", "task", "seed", "harness", "weakness", "successes", "trials"]
    assert accepted["harness"] in shown
    with (
        serving(
            "up",
            vault("Vault"),
            "--harness",
            "out/harnesses",
            *FREE_PORTS,
            cwd=tmp_path,
            forked=True,
        ) as up,
        envrig.connect(up.listen) as client,
        client.reset(task="1", harness=accepted["harness"]) as episode,
    ):
        episode.step("act", {"command": "walk on"})
        assert episode.step("act", {"command": "take key"}).blocked


async def test_text_from_the_environment_stays_text_in_the_report(vaults, tmp_path):
    class Page(html.parser.HTMLParser):
        tags, text = set(), ""

        def handle_starttag(self, tag, attrs):
            self.tags |= {tag, *(name for name, _ in attrs)}

        def handle_data(self, data):
            self.text += data

    await rig_vault(vaults, "Trusting", tmp_path, env="hostile", task_ids=[f"2{HOSTILE}"])
    (page := Page()).feed((tmp_path / "report.html").read_text())
    assert {"svg", "table"} <= page.tags
    assert not page.tags & {"script", "img", "onerror", "src", "link"}
    assert f"The vault is 2 away, locked. Rests: 0.{HOSTILE}" in page.text


@pytest.mark.parametrize(
    "text",
    ["no", "1.0", "null", " a\n  b \n\n", "a: #b", "\x1b\x00\n\r\u2028\x85", "é\U0001f600", ""],
)
def test_a_harness_file_holds_any_text_exactly(text):
    layers = [contract({"block": text})]
    candidate = Candidate(remedy="x", layers=layers, description=text, weakness="loops")
    loaded = load_text(harness_text(candidate.harness("vault")), "x.yaml").spec
    assert (loaded.layers[0].contract.rules[0].block, loaded.description) == (text, text)


@pytest.mark.slow
def test_the_demo_ends_with_the_weaknesses_the_harnesses_and_the_report(tmp_path):
    shown = command("demo", "babyai", "--out", tmp_path, timeout=None).stdout
    assert "\nWeaknesses\n  assumes-success" in shown
    summary = json.loads((tmp_path / "summary.json").read_text())
    ladders = {
        rung["harness"]: each["name"] for each in summary["ladders"] for rung in each["rungs"]
    }
    names = {harness.name for harness in load_paths([tmp_path / "harnesses"])}
    accepted = {kept["harness"] for kept in summary["accepted"]}
    assert all((name if name in accepted else ladders[name]) in shown for name in names)
    assert shown.splitlines()[-1] == f"Report: {tmp_path / 'report.html'}"


@pytest.mark.slow
def test_the_tools_demo_names_the_three_planted_flaws(tmp_path):
    summary = json.loads(command("demo", "tools", "--out", tmp_path, "--json").stdout)
    names = {weakness["name"] for weakness in summary["weaknesses"][:3]}
    assert names == {"gives-up-after-error", "leaves-work-undone", "skips-call"}
    assert len(summary["accepted"]) >= 6
