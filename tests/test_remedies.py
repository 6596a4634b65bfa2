"""Remedies and the certificate, on a desk with free-form tools, no expert and no choices."""

import json
import re
from typing import ClassVar

import pytest

from envrig import Harness
from envrig_adapters.desk import CarefulClerk
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.plugin import PluginPolicy
from in_memory import proxy, server
from rigger_support import rig_vault
from support import contract, described

DESK = "envrig_adapters.desk"


class Quitter(CarefulClerk):
    flaws: ClassVar = {"retries": 0.03}


class Guesser(CarefulClerk):
    flaws: ClassVar = {"looks_up_user": 0.02}


class Careless(CarefulClerk):
    flaws: ClassVar = {"checks_order": 0.5, "retries": 0.03}


class Given:
    """A designer that offers one harness."""

    layers: ClassVar = []

    def propose(self, brief):
        return None if brief.tried else Harness({"name": "given", "layers": self.layers})


class FlakyCheck(Given):
    layers: ClassVar = [contract({"when": {"tool": "get_order"}, "times": 1, "block": "Error."})]


class Hurry(Given):
    layers: ClassVar = [contract(max_steps=2)]


class Redact(Given):
    layers: ClassVar = [contract({"replace": {"pattern": r"U\d+", "with": "?"}})]


@pytest.fixture(scope="module")
async def desks():
    async with (
        server(f"{DESK}:Desk") as desk,
        server(f"{DESK}:Desk", options={"solutions": "false"}) as unsolved,
        proxy(desk, f"unsolved={unsolved.listen}") as running,
    ):
        yield running


async def rig(desks, agent, out, *numbers, env="desk", **settings):
    tasks = [f"ticket-{number}" for number in numbers]
    return await rig_vault(desks, f"{__file__}:{agent}", out, env, task_ids=tasks, **settings)


async def twin_always_passes(desks, results):
    runner = EpisodeRunner(desks.client, desks.admin, await described(desks, results.env), 8)
    twin = PluginPolicy.load(f"{DESK}:CarefulClerk", 1)
    for record in filter(lambda record: record.kept, results.records):
        for attempt in range(3):
            rollout = await runner.play(twin, record.task, 0, record.kept.candidate, attempt)
            assert rollout.success, record.kept.candidate
    return True


def kept(results):
    return {r.task: r.kept and r.kept.candidate for r in results.records}


@pytest.mark.integration
async def test_an_error_that_is_given_up_on_gets_a_hint_and_is_made_common(desks, tmp_path):
    results = await rig(desks, "Quitter", tmp_path, 1, 11, 0, 10)
    hint, injected = kept(results)["ticket-1"], kept(results)["ticket-0"]
    (rule,) = hint.layers[0]["contract"]["rules"]
    assert (hint.remedy, rule["hint"]) == (
        "hint",
        "If `add_credit` answers with an error, call `add_credit` again.",
    )
    assert re.search(rule["when"]["observation"], "Error 429: too many requests. Try again.")
    trouble, advice = (layer["contract"]["rules"] for layer in injected.layers)
    assert {rule["block"] for rule in trouble} == {"Error 429: too many requests. Try again."}
    assert "call `set_address` again" in json.dumps(advice)
    assert results.records[0].kept.lesson.startswith('Its winners tried "add_credit" again')
    assert await twin_always_passes(desks, results)


@pytest.mark.integration
@pytest.mark.parametrize("env", ["desk", "unsolved"])
async def test_a_lookup_that_is_never_made_is_hinted_at_and_no_id_is_given_away(
    desks, tmp_path, env
):
    results = await rig(desks, "Guesser", tmp_path, 0, 10, env=env)
    tried = [variant.candidate for record in results.records for variant in record.variants]
    hints = json.dumps([c.layers for c in tried if c.remedy == "hint"])
    assert "call `find_user`" in hints
    seen = (
        t.observation
        for r in results.records
        for v in r.variants
        for s in v.traces
        for t in s.turns
    )
    assert [result.text for result in seen if "`find_user`" in result.text] == []
    assert any(variant.tally.wins for r in results.records for variant in r.variants)
    assert '\\"user_id\\"' not in hints


@pytest.mark.integration
async def test_a_check_that_happens_not_to_matter_is_required(desks, tmp_path):
    weakness = "trusts the order id without confirming it"
    results = await rig(desks, "Careless", tmp_path, 3, 13, 7, 2, 5, weakness=weakness)
    guards = [kept(results)[task] for task in ("ticket-2", "ticket-5")]
    assert {guard.remedy for guard in guards if guard} == {"requires-check"}
    assert any('called "get_order"' in r.kept.lesson for r in results.records[3:] if r.kept)
    assert await twin_always_passes(desks, results)


@pytest.mark.parametrize(
    ("designer", "reason"),
    [
        ("FlakyCheck", "not the same play without its checks"),
        ("Hurry", "not the same play without its checks"),
        ("Redact", "which is untrue, and nothing says so"),
    ],
)
async def test_replays_reject_what_rewards_carelessness(desks, tmp_path, designer, reason):
    results = await rig(desks, "Quitter", tmp_path, 2, designer=f"{__file__}:{designer}")
    (variant,) = results.records[0].variants
    assert (variant.finding, variant.traces) == ("unsound", [])
    assert reason in variant.reason
    assert "rewarded carelessness" in results.summary()["tasks"][0]["advice"]


@pytest.mark.integration
async def test_a_loaded_curriculum_has_rare_tasks_and_harnesses_by_name(desks, tmp_path):
    await rig(desks, "Quitter", tmp_path, 1)
    summary = json.loads((tmp_path / "summary.json").read_text())
    summary["rare"] = [{"task": "ticket-6", "seed": 0, "successes": 1, "trials": 9}]
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    async with server(f"{DESK}:Desk") as desk, proxy(desk, curricula=[str(tmp_path)]) as front:
        entries = (await front.admin.curriculum()).entries
        assert [(entry.task, entry.weight) for entry in entries] == [
            ("ticket-1", 1),
            ("ticket-6", 2),
        ]
        await front.client.reset(task="ticket-1", harness=summary["accepted"][0]["harness"])


async def test_a_careful_clerk_settles_and_closes_every_short_ticket_within_four_steps():
    async with server(f"{DESK}:Desk", options={"short": "true"}) as desk:
        tasks = await desk.client.tasks(split="train")
        assert len(tasks) == 120
        for task in tasks[:6]:
            async with await desk.client.reset(task=task) as episode:
                clerk = CarefulClerk(episode.tools, 0)
                clerk.extra_lookups = list
                while not episode.done:
                    step = await episode.step(await clerk.act(episode.observation))
                assert (episode.max_steps, step.terminated) == (4, True)
                assert (await episode.verify()).success
