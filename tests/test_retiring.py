"""The test that retires a harness, on simulated groups."""

import random

import pytest

from envrig import Action
from envrig_rigger.loop.retiring import CareTest
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn

CHECKS = [Route(f"check_{n}") for n in range(6)]
TURNS = [TracedTurn(Action(check.tool), TracedObservation()) for check in CHECKS]


def groups_until_retired(chance, most, with_care, without, size=8):
    """The first check decides the chance of success, and the other five are irrelevant."""
    test = CareTest()
    for number in range(1, most + 1):
        # Tasks differ in how hard they are, and in how often the agent checks.
        ease, care = chance.uniform(0.6, 1.1), chance.uniform(0.3, 0.7)
        traces = []
        for _ in range(size):
            turns = [turn for turn in TURNS if chance.random() < care]
            rate = ease * (with_care if TURNS[0] in turns else without)
            traces.append(Trace(success=chance.random() < rate, turns=turns))
        test.add(traces, CHECKS, lambda action: Route(action.tool))
        if test.punished:
            return number, test.punished
    return None, None


@pytest.mark.integration
@pytest.mark.parametrize(("with_care", "without"), [(0.5, 0.5), (0.8, 0.3)])
def test_at_most_one_sound_harness_in_twenty_is_ever_retired(with_care, without):
    chance = random.Random(0)
    runs = [groups_until_retired(chance, 60, with_care, without)[0] for _ in range(300)]
    assert sum(run is not None for run in runs) <= 0.05 * len(runs)


@pytest.mark.parametrize(("with_care", "without", "share"), [(0, 0.9, 1), (0.1, 0.9, 0.95)])
def test_one_that_rewards_carelessness_goes_within_ten_groups(with_care, without, share):
    chance = random.Random(0)
    runs = [groups_until_retired(chance, 10, with_care, without)[1] for _ in range(200)]
    assert runs.count(CHECKS[0]) >= share * len(runs)
