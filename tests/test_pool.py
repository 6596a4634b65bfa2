"""Ladders that fit any task: their strengths, their shares of the draws, and their retirement."""

import asyncio
import contextlib
import json
import random
from collections import Counter

import pytest

import envrig
from envrig_adapters.payables import CarefulBookkeeper, Payables
from envrig_common.curriculum_notes import EntryNotes
from envrig_common.rigger_output import read_rigger_output
from envrig_rigger.live.operator import OperatorLink
from envrig_rigger.live.rigger import CurriculumBounds
from envrig_rigger.loop.groups import Group, GroupCounts
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.observe.band import Band
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import Candidate
from in_memory import proxy, server
from lending import Halfhearted
from rigger_support import restart_groups, rig_vault, rigger_of, rounds, train
from support import ROOT, contract

pytestmark = pytest.mark.integration
MANY = 5000


class Office(Payables):
    """So many tasks that no rigger could keep an entry for each."""

    def tasks(self):
        return [envrig.Task(f"bill-{n}", data=n) for n in range(MANY)]


def clerk(habit, unadvised, advised=0.5):
    """Has the habit with one chance, or with the other if the task comes with any advice."""

    class Clerk(CarefulBookkeeper):
        async def act(self, observation):
            if not self.habits:
                self.habits = {habit: advised if "If " in observation.text else unadvised}
            return await super().act(observation)

    return Clerk


Skimmer, Quitter = clerk("reads-one-page", 0.5), clerk("gives-up", 1)


@pytest.fixture(scope="module")
async def backend():
    async with server(f"{__file__}:Office") as running:
        yield running


@contextlib.asynccontextmanager
async def rigging(backend, folder=None, steering=None, **options):
    restart_groups()
    if steering:
        (folder / "steer.json").write_text(json.dumps({"environments": steering}))
    settings = {"steering": str(folder / "steer.json")} if steering else {}
    async with proxy(backend, **settings) as front:
        rigger = await rigger_of(front, CurriculumBounds(), **options)
        await OperatorLink(rigger).take_steering()
        yield front, rigger


def remedy(draw):
    return (draw.harness or "bare-").rpartition("-")[0]


def own_candidate(folder, *layers, **more):
    (folder / "mine.json").write_text(json.dumps({"layers": layers}))
    return {"candidates": [{"harness": "mine.json", **more}]}


def group(wins):
    return Group("task", 0, "", [Trace(success=n < wins) for n in range(8)])


def test_easier_rungs_are_drawn_only_while_the_hardest_defeats_the_agent():
    top, hinted = (
        Candidate(
            remedy="r", layers=[contract(max_steps=n)], description="", weakness="", strength=s
        )
        for n, s in ((1, 1), (2, 0.5))
    )
    ladder, bare = OpenLadder(name="r", rungs=[top, hinted]), GroupCounts()
    bare.add(group(8), Band())

    def after(*results):
        for rung, wins in results:
            ladder.add(rung, group(wins), Band())
        return ladder.weights(bare)

    assert after().keys() == {top.name}
    weights = after((top, 0), (top, 0), (hinted, 4), (hinted, 5))
    assert weights[hinted.name] > 3 * weights[top.name] > 0
    assert after(*[(top, 4)] * 3).keys() == {top.name}
    assert after(*[(top, 8)] * 40)[top.name] < weights[hinted.name] / 100
    # One defeat, as by bad luck, does not keep an agent that copes on hints.
    assert after((top, 0), *[(top, 8)] * 4).keys() == {top.name}


async def test_the_trouble_that_teaches_takes_most_draws_and_nearly_all_are_new_tasks(backend):
    async with rigging(backend) as (front, rigger):
        played = await rounds(front, rigger, Skimmer, 24)
        decisions = rigger.pool.decisions.take()
    late = played[-24:]
    assert Counter(remedy(draw) for draw, _ in late)["pages"] >= len(late) / 2
    assert len({draw.task for draw, _ in played}) >= 0.9 * len(played)
    changes = [(d.harness.name, d.replaced.name) for d in decisions if d.kind == "retuned"]
    assert all(new != old for new, old in changes)
    assert ("promoted", "pages") in {(d.kind, d.harness and d.harness.ladder) for d in decisions}


async def test_a_trainer_that_names_its_tasks_gets_hints_that_fade_and_few_checks(backend):
    async def walk(policy, tasks):
        played = []
        for first in tasks[::4]:
            named = (f"bill-{n}" for n in range(first, first + 4))
            groups = (train(front, policy, groups=1, task=task, rigged=True) for task in named)
            played += [each for (each,) in await asyncio.gather(*groups)]
            await rigger.round()
        return played

    async with rigging(backend, perturbations=["injects-error"]) as (front, rigger):
        played = await walk(Quitter, range(40))
        ladder = rigger.pool.ladders["injects-error"]
        assert sum(0 < wins < 8 for _, wins in played[-12:]) >= 5
        assert len(ladder.rungs_in_use) > 1
        await walk(clerk("gives-up", 0.4, 0), range(40, 88))
        assert ladder.rungs_in_use == ladder.rungs[:1]
        assert not rigger.pool.entries
        # Each of the trainer's episodes has at least two steps.
        assert rigger.pool.runner.check_steps < 2 * rigger.feed.episodes / 2


async def test_a_new_rigger_goes_on_with_the_ladders_and_their_rungs(backend):
    async with rigging(backend, perturbations=["injects-error", "pages"]) as (front, rigger):
        await rounds(front, rigger, Quitter, 3)
        second = await rigger_of(front, CurriculumBounds())
        notes = [EntryNotes.of(entry) for entry in (await front.admin.curriculum()).entries]

    def rungs(pool):
        return {name: [r.name for r in ladder.rungs] for name, ladder in pool.ladders.items()}

    assert rungs(second.pool) == rungs(rigger.pool)
    assert {n.strength for n in notes if n.ladder == "injects-error"} == {1, 0.5, 0.25}


async def test_your_own_candidate_is_pooled_and_gets_easier_rungs(backend, tmp_path):
    flaky = {"when": {"tool": "pay_by_card"}, "times": 2, "block": "The bank is unavailable."}
    steering = {"office": own_candidate(tmp_path, contract(flaky))}
    async with rigging(backend, tmp_path, steering, perturbations=["pages"]) as (front, rigger):
        played = await rounds(front, rigger, Quitter, 8)
    (ladder,) = (each for each in rigger.pool.ladders.values() if each.is_own)
    assert [rung.strength for rung in ladder.rungs] == [1, 0.75, 0.5, 0.25]
    assert "call `pay_by_card` again" in json.dumps(ladder.rungs[-1].layers)
    assert len({draw.task for draw, wins in played if remedy(draw) == "mine" and wins}) >= 3


async def test_a_harness_under_which_the_careful_lose_is_retired_within_ten_groups(tmp_path):
    sabotage = {"when": {"tool": "check_fines"}, "follow_with": [{"tool": "give_up"}]}
    steering = {"lending": own_candidate(tmp_path, contract(sabotage))}
    options = {"tasks": str(MANY), "owing": str(2 * MANY)}
    async with (
        server(f"{ROOT}/tests/lending.py:Lending", options=options) as library,
        rigging(library, tmp_path, steering, perturbations=["pages"]) as (front, rigger),
    ):
        played = await rounds(front, rigger, Halfhearted, 10)
        (stored,) = (e for e in (await front.admin.curriculum()).entries if "mine" in e.notes_json)
    assert 0 < sum(remedy(draw) == "mine" for draw, _ in played) <= 10
    assert (stored.weight, EntryNotes.of(stored).state) == (0, "retired")
    reasons = [d.reason for d in rigger.pool.decisions.take() if d.kind == "retired"]
    assert "Rollouts that call `check_fines` do worse under it." in reasons


async def test_an_offline_run_hardens_mastered_tasks_and_its_curriculum_serves_all(
    backend, tmp_path
):
    async with proxy(backend) as front:
        results = await rig_vault(front, f"{__file__}:Skimmer", tmp_path, "office", task_count=8)
    summary, worst = results.summary(), results.ladders[0]
    assert (worst.ladder.name, worst.costs_success) == ("pages", True)
    assert len(summary["accepted"]) >= 6
    assert "pages" in (tmp_path / "report.html").read_text().partition("Weaknesses</h2>")[0]
    assert [e for e in read_rigger_output(tmp_path).curriculum.entries if not e.task]
    async with proxy(backend, curricula=[str(tmp_path)]) as front:
        chance = random.Random(0)
        episodes = [await front.client.reset(group=str(chance.random())) for _ in range(40)]
    harnessed = {episode.task.id for episode in episodes if episode.draw.harness}
    assert len(harnessed - {task["task"] for task in summary["tasks"]}) >= 15


async def test_an_agent_that_collapses_under_trouble_is_told_so(backend, tmp_path):
    settings = {"task_count": 2, "perturbations": ["injects-error"]}
    async with proxy(backend) as front:
        results = await rig_vault(front, f"{__file__}:Hopeless", tmp_path, "office", **settings)
    assert [(each.ladder.name, each.drop) for each in results.ladders] == [("injects-error", 1)]
    assert all("collapses" in task["advice"] for task in results.summary()["tasks"])


Hopeless = clerk("gives-up", 1, 1)
