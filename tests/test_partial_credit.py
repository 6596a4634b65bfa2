"""Trainers learn from scores, so the rigger takes a group whose scores differ to be mixed."""

import pytest

from envrig import Action, Verdict
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn
from envrig_rigger.observe.winners import winners
from in_memory import proxy, server
from rigger_support import rig_vault, rigger_of, train
from vault import Robot, Sound, act


class Graded(Sound):
    """Each rest is worth a little, with or without success."""

    def verify(self):
        return Verdict(self.unlocked, score=self.unlocked + self.rests / 10)


class Idler(Robot):
    """Never succeeds, and rests first about half of the time."""

    def choose(self, distance, state):
        return act("rest now") if self.chance.random() < 0.5 else Action("submit")


class EndlessExpert(Sound):
    def expert(self):
        return act("rest now")


@pytest.fixture(scope="module")
async def graded():
    async with server(f"{__file__}:Graded") as backend, proxy(backend) as running:
        yield running


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([(True, 1), (False, 0), (False, 0)], [True, False, False]),
        ([(False, -2), (False, -0.5)], [False, True]),
        ([(True, 0.9), (True, 0.4)], [True, False]),
        ([(False, 0.1 + 0.2), (False, 0.3)], [False, False]),
        ([(True, 1), (True, 1), (False, 1)], [True, True, True]),
    ],
)
def test_winners_are_those_above_the_mean_score(outcomes, expected):
    assert winners([Trace(success=passed, score=score) for passed, score in outcomes]) == expected


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        ([(False, 1), (False, 2), (False, 5)], [False] * 3),
        ([(True, 2), (True, 4)], [True] * 2),
        ([(True, 1), (False, 4)], [True, False]),
    ],
)
def test_a_group_whose_winners_merely_quit_sooner_is_not_mixed(outcomes, expected):
    turn = TracedTurn(Action("wait"), TracedObservation())
    traces = [Trace(success=ok, score=ok - n / 100, turns=[turn] * n) for ok, n in outcomes]
    assert winners(traces) == expected


async def test_a_task_that_is_never_solved_is_kept_bare_if_its_scores_vary(graded, tmp_path):
    results = await rig_vault(
        graded, f"{__file__}:Idler", tmp_path, "graded", task_ids=["10", "11"]
    )
    accepted = results.summary()["accepted"]
    assert accepted
    assert {(entry["harness"], entry["successes"]) for entry in accepted} == {(None, 0)}


async def test_the_live_rigger_draws_such_a_task_as_it_is(graded):
    rigger = await rigger_of(graded)
    await train(graded, Idler, groups=1, size=16, task="12")
    await rigger.round()
    entry = rigger.pool.entries["12"]
    assert (entry.harness, entry.variant.finding, entry.tally.wins) == ("", "in-band", 0)
    assert rigger.mixed[-1]
    await rigger.aclose()


async def test_an_expert_that_never_ends_is_warned_of(tmp_path):
    async with server(f"{__file__}:EndlessExpert") as backend, proxy(backend) as running:
        (info,) = await running.client.describe()
        results = await rig_vault(
            running, f"{__file__}:Idler", tmp_path, info.name, task_ids=["10"]
        )
    assert any("had not ended after 24 steps" in text for text in results.summary()["warnings"])
