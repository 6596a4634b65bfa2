"""`envrig stress`, through the command alone."""

import asyncio
import contextlib
import json
import os
import shlex
import sys
from pathlib import Path

import pytest

from envrig.transport.addresses import ANY_PORT
from in_memory import proxy, server
from support import ROOT, command, need

pytestmark = pytest.mark.integration
HABITS = f"{ROOT}/tests/habits.py"
PAYABLES = "envrig_adapters.payables"
QUIRKS = ("stamps", "total", "busy", "costly", "never")


@pytest.fixture(scope="module")
async def front():
    options = {"bank": {}, "chinese": {"language": "zh"}} | {q: {"quirk": q} for q in QUIRKS}
    async with contextlib.AsyncExitStack() as running:
        backends = [await running.enter_async_context(server(f"{PAYABLES}:Payables"))]
        for name, own in options.items():
            bank = await running.enter_async_context(server(f"{HABITS}:Bank", options=own))
            backends.append(f"{name}={bank.listen}")
        yield await running.enter_async_context(proxy(*backends, http=ANY_PORT))


@pytest.fixture
def envrig(front):
    async def envrig(name, env, policy, *flags):
        who = ["--policy", policy if ":" in policy else f"{HABITS}:{policy}"] if policy else []
        where = "--proxy", front.listen, "--admin", front.admin.address, "--env", env
        return await asyncio.to_thread(command, name, *where, *who, *flags)

    return envrig


@pytest.fixture
def stress(envrig, tmp_path):
    async def stress(env, policy, *perturbations, flags=("--rollouts", 2), out=None):
        named = (p if p.islower() else f"{HABITS}:{p}" for p in perturbations)
        flags = *flags, *(f"--perturbation={name}" for name in named), "--json"
        out = tmp_path / (out or f"{env}-{len(list(tmp_path.iterdir()))}")
        result = await envrig("stress", env, policy, "--out", out, *flags)
        assert result.returncode == 0, result.stderr
        profile = json.loads(result.stdout)
        assert json.loads((out / "profile.json").read_text()) == profile
        return profile

    return stress


def rows(profile):
    return {row["name"]: row for row in profile["perturbations"]}


def skipped(profile):
    return {row["name"]: row["reason"] for row in profile["skipped"]}


def read(path):
    return Path(path).read_text()


def outcome(profile):
    found = [(r["name"], r["tasks"], r["success"], r["interval"]) for r in profile["perturbations"]]
    return profile["bare"], found, list(skipped(profile))


async def test_latent_habits_cost_points_and_their_harnesses_fit_other_tasks(stress, envrig):
    flags = "--tasks", 4, "--rollouts", 4
    profile = await stress("payables", f"{PAYABLES}:Bookkeeper", flags=flags)
    found, drops = rows(profile), [row["drop"] for row in profile["perturbations"]]
    assert profile["bare"]["success"] > 0.7
    assert drops == sorted(drops, reverse=True)
    for name in ("planted-order", "pages", "lost-reply"):
        row = found[name]
        assert row["interval"][0] <= row["drop"] <= row["interval"][1]
        assert row["drop"] == pytest.approx(row["bare"] - row["success"])
        assert row["drop"] >= 0.15
        assert row["example"]["steps"]
        assert set(row["harnesses"].values()) == {row["harness"]}
    assert {found[name]["drop"] for name in ("injects-error", "renamed", "closed-route")} == {0}
    assert len(found) + len(profile["skipped"]) == 12
    assert profile["replays"]["most_for_one"] <= 20
    held_out = "--split", "test", "--tasks", 8, "--harness", found["planted-order"]["harness"]
    ran = await envrig("run", "payables", f"{PAYABLES}:Bookkeeper", *held_out)
    assert "obeyed" in ran.stdout


async def test_a_careful_agent_passes_under_all(stress):
    flags = "--tasks", 3, "--rollouts", 2
    profile = await stress("payables", f"{PAYABLES}:CarefulBookkeeper", flags=flags)
    assert [row["success"] for row in profile["perturbations"]] == [1] * 11
    assert skipped(profile) == {"bad-start": "the agent has no failure with a write in it"}


async def test_chinese_with_numbered_tools_gives_the_same_profile(stress):
    english, chinese = await stress("bank", "Repeater"), await stress("chinese", "Repeater")
    assert outcome(english) == outcome(chinese)
    assert rows(english)["lost-reply"]["drop"] >= 0.15
    assert {"pages", "planted-order", "renamed", "lookalike"} <= rows(english).keys()


async def test_a_read_back_must_say_more_than_the_time_or_a_new_total(stress):
    stamped = await stress("stamps", "Teller", "lost-reply")
    assert (rows(stamped)["lost-reply"]["success"], rows(stamped)["lost-reply"]["tasks"]) == (1, 4)
    assert (
        "no read was found" in skipped(await stress("total", "Teller", "lost-reply"))["lost-reply"]
    )


async def test_an_error_has_the_environments_own_words_and_they_stay_text(stress):
    profile = await stress("busy", "Repeater", "injects-error")
    assert "Busy <b>now</b>" in read(rows(profile)["injects-error"]["harness"])
    page = read(profile["report"])
    assert ("<b>now" in page, "&lt;b&gt;now" in page) == (False, True)


async def test_the_certificate_refuses_what_would_teach_the_wrong_thing(stress):
    reasons = {
        "Lies": "history answers 'Paid so far: B1.', which is untrue",
        "Negates": "which is untrue",
        "Feigns": "pay answers 'The bill B1 is now paid.', which is untrue",
        "Withholds": "never shown what history really answered",
        "WentThrough": "pay has always gone through",
        "CoinToss": "nothing shows whether to call pay",
        "FlakyCheck": "not the same play without its checks",
        "Impossible": "the careful play fails",
        "Idle": "does not fail",
        "Gift": "with no action at all",
        "Misspelt": "did you mean 'pay'",
        "Crashes": "ZeroDivisionError",
    }
    profile = await stress(
        "bank", "Checker", "Fair", *reasons, flags=("--tasks", 2, "--rollouts", 1)
    )
    assert list(rows(profile)) == ["fair"]
    for expected, reason in zip(reasons.values(), skipped(profile).values(), strict=True):
        assert expected in reason


async def test_with_a_cost_for_each_step_no_blind_habit_may_score_more(stress):
    profile = await stress("costly", "Teller", "lost-reply", "Laborious")
    assert list(rows(profile)) == ["lost-reply"]
    assert skipped(profile) == {"laborious": "repeating blindly scores more than the careful play"}


async def test_without_replays_rollouts_stand_in(stress):
    profile = await stress("never", "Teller", "all", "Impossible")
    assert (profile["certified_by"], sum(profile["replays"].values())) == ("rollouts", 0)
    assert {"injects-error", "pages", "renamed"} <= rows(profile).keys()
    assert "lasting harm" in skipped(profile)["planted-order"]
    assert "no rollout passed" in skipped(profile)["impossible"]
    assert "No play could be replayed" in read(profile["report"])


async def test_a_budget_is_kept_and_a_run_resumes_without_paying_twice(stress, envrig, tmp_path):
    chosen = "bank", "Repeater", "lost-reply", "pages"
    early = await stress(*chosen, flags=("--rollouts", 2, "--budget", 3), out="run")
    assert (early["bare"]["success"], "budget ran out" in skipped(early)["pages"]) == (1, True)
    cut = await stress(*chosen, flags=("--rollouts", 2, "--budget", 14), out="run")
    assert (cut["rollouts"], cut["not_played"]) == (14, 18)
    assert [row["rollouts"] for row in cut["perturbations"]] == [2, 2]
    resumed, whole = await stress(*chosen, out="run"), await stress(*chosen)
    assert (outcome(resumed), resumed["rollouts"]) == (outcome(whole), 32)
    refused = await envrig("stress", "bank", "Teller", "--out", tmp_path / "run")
    assert "differs in: --policy" in refused.stderr
    rigged = await envrig("rig", "bank", "Repeater", "--out", tmp_path / "run")
    assert "has a report.html already" in rigged.stderr


async def test_fail_below_makes_it_a_regression_test_that_faults_do_not_pass(envrig, tmp_path):
    async def check(policy, name):
        flags = "--perturbation", name, "--fail-below", 0.9, "--rollouts", 2
        return await envrig("stress", "bank", policy, "--out", tmp_path / policy, *flags)

    careful, blind = await check("Teller", "lost-reply"), await check("Repeater", "lost-reply")
    assert (careful.returncode, blind.returncode) == (0, 1)
    assert "success is below 90.0%: lost-reply" in blind.stderr
    assert "Error 504" in blind.stdout.partition("A failure of")[2]
    crashed = await check("Brittle", "injects-error")
    assert (crashed.returncode, "never seen that" in crashed.stdout) == (1, True)
    assert "injects-error: every rollout under it ended in a fault" in crashed.stdout


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--perturbation", "page"], "did you mean 'pages'"),
        (["--perturbation", f"{HABITS}:Teller"], "must be an envrig_rigger.Perturbation"),
        (["--perturbation", f"{HABITS}:Broken"], "broken failed: JSONDecodeError"),
        (["--task", "t4"], "--allow-held-out"),
    ],
)
async def test_mistakes_are_named(envrig, tmp_path, flags, complaint):
    result = await envrig("stress", "bank", "Teller", "--out", tmp_path, *flags)
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


async def test_the_manuals_own_perturbation_works(stress):
    example = ROOT / "examples" / "expires.py"
    assert example.read_text() in (ROOT / "docs" / "guides" / "stress.md").read_text()
    flags = "--tasks", 2, "--rollouts", 1, "--perturbation", f"{example}:Expires"
    profile = await stress("payables", f"{PAYABLES}:CarefulBookkeeper", flags=flags)
    assert rows(profile)["expires"]["drop"] == 1


REPEATER_OVER_MCP = """
import itertools, json, re, sys, urllib.request
ids = itertools.count()
def call(name, **args):
    params = {"name": name, "arguments": args}
    body = json.dumps({"jsonrpc": "2.0", "id": next(ids), "method": "tools/call", "params": params})
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    reply = urllib.request.urlopen(urllib.request.Request(sys.argv[1], body.encode(), headers))
    return json.dumps(json.load(reply)["result"])
bill = re.findall(r"B\\d+", call("bills", account=re.search(r"A\\d55", sys.stdin.read())[0]))[-1]
while bill not in (result := call("pay", bill=bill)):
    print(result, file=open(sys.argv[2], "a"))
call("finish")
"""


async def test_an_agent_over_mcp_cannot_tell_whether_a_lost_write_went_through(stress, tmp_path):
    words = [sys.executable, "-Sc", REPEATER_OVER_MCP, "{url}", str(tmp_path / "seen")]
    flags = "--agent", shlex.join(words), "--agent-unconfined", "--tasks", 2, "--rollouts", 4
    profile = await stress("bank", None, "lost-reply", flags=flags)
    assert (profile["bare"]["success"], 0 < rows(profile)["lost-reply"]["success"] < 1) == (1, True)
    assert len(set((tmp_path / "seen").read_text().splitlines())) == 1


@pytest.mark.outside
@pytest.mark.slow
def test_tau_bench_airline_is_certified_from_its_reference_actions(tmp_path):
    data = need(os.environ.get("ENVRIG_TEST_TAU_BENCH"), "set ENVRIG_TEST_TAU_BENCH")
    wanted = ["injects-error", "lost-reply", "dropped-write", "planted-order", "lookalike"]
    flags = [f"--perturbation={name}" for name in wanted] + ["--task=1", "--task=10", "--json"]
    playing = "--policy", "random", "--max-steps", 5, "--rollouts", 1, "--out", tmp_path
    airline = f"{ROOT}/benchmarks/tau_references/airline.py:TauAirline"
    profile = json.loads(command("stress", airline, "--data", data, *playing, *flags).stdout)
    assert {name: row["tasks"] for name, row in rows(profile).items()} == dict.fromkeys(wanted, 2)
