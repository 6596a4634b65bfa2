"""What the rigger's hints may say, and what it does where none helps."""

import contextlib
import json
import re

import pytest

from envrig_common.rigger_output import read_rigger_output
from envrig_rigger.live.rigger import CurriculumBounds
from in_memory import proxy, server
from lending import Deaf
from rigger_support import rig_vault, rigger_of, train
from support import ROOT

pytestmark = pytest.mark.integration
LENDING = f"{ROOT}/tests/lending.py"


@contextlib.asynccontextmanager
async def library(**options):
    given = {name: str(value) for name, value in options.items()}
    async with server(f"{LENDING}:Lending", options=given) as backend, proxy(backend) as front:
        yield front


async def rigged(agent, out, **options):
    async with library(**options) as front:
        return await rig_vault(front, f"{LENDING}:{agent}", out, "lending", task_count=6)


def hint_rules(results):
    tried = (variant.candidate for record in results.records for variant in record.variants)
    contracts = (layer.get("contract", {}) for each in tried for layer in each.layers)
    return [rule for contract in contracts for rule in contract.get("rules", ()) if "hint" in rule]


def kept_hints(results):
    kept = (record.kept.candidate for record in results.records if record.kept)
    return [each for each in kept if each and each.remedy == "hint"]


@pytest.mark.parametrize(("agent", "quirk"), [("Innumerate", ""), ("Hasty", "fresh")])
async def test_no_hint_holds_an_answer_or_an_id(tmp_path, agent, quirk):
    rules = hint_rules(await rigged(agent, tmp_path, quirk=quirk, owing=2))
    assert rules
    assert not re.search(r"\d\d", json.dumps(rules))


@pytest.mark.parametrize("quirk", ["", "fresh"])
async def test_a_skipped_check_is_named_and_never_the_step_that_it_leads_to(tmp_path, quirk):
    results = await rigged("Hasty", tmp_path, quirk=quirk, owing=2)
    assert not any("`remind`" in rule["hint"] for rule in hint_rules(results))
    # With fresh ids nothing can be replayed, and no hint need be kept.
    assert quirk or any("`check_fines`" in json.dumps(hint.layers) for hint in kept_hints(results))


@pytest.mark.parametrize("quirk", ["", "stamps"])
async def test_a_change_is_named_only_after_the_check_and_only_once(tmp_path, quirk):
    results = await rigged("Lenient", tmp_path, quirk=quirk)
    assert len(kept_hints(results)) >= 4
    for hint in kept_hints(results):
        ((rule,),) = (layer["contract"]["rules"] for layer in hint.layers)
        assert (rule["when"]["tool"], "`remind`" in rule["hint"]) == ("check_fines", True)


async def test_a_task_whose_best_scores_are_the_quitters_gets_help(tmp_path):
    results = await rigged("Quitting", tmp_path, quirk="costly")
    assert len(kept_hints(results)) >= 3
    assert all(entry["successes"] for entry in results.summary()["accepted"])


async def test_a_habit_that_no_hint_moves_is_drawn_from_its_decisive_step(tmp_path):
    results = await rigged("Deaf", tmp_path)
    output = read_rigger_output(tmp_path)
    starts = [harness.spec.layers[0].stage for harness in output.harnesses]
    assert len(results.summary()["rare"]) == len(starts) == 6
    assert {action.tool for start in starts for action in start.actions} == {"check_fines"}
    assert {(entry.weight, bool(entry.harness)) for entry in output.curriculum.entries} == {
        (2, True)
    }


async def test_live_such_a_start_stays_though_it_is_too_hard():
    async with library(tasks=3) as front:
        rigger, played = await rigger_of(front, CurriculumBounds()), []
        for _ in range(10):
            played = await train(front, Deaf) + played
            await rigger.round()
    assert any((draw.harness or "").startswith("drill") for draw, _ in played[:16])
    assert [e.harness[:5] for e in rigger.pool.entries.values()] == ["drill"] * 3
    assert all(entry.stays for entry in rigger.pool.entries.values())
