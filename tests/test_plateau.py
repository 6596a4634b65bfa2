"""The plateau benchmark's environments and learners are as it says. No server runs here."""

import sys
from pathlib import Path

import pytest

from envrig import Observation, Outcome, Turn
from envrig.text.history import transcript

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from plateau import learner as learner_module
from plateau.registry import LEARNERS
from plateau.training import Setting
from plateau.workplace import COMMON, numbered_task

each_learner = pytest.mark.parametrize("learner", LEARNERS.values(), ids=LEARNERS)
TROUBLED = [numbered_task("troubled", number) for number in range(100)]


@pytest.fixture
def no_slips(monkeypatch):
    monkeypatch.setattr(learner_module, "SLIP_RATE", 0)


def careful(learner):
    return dict.fromkeys(learner.habits, 100.0)


async def play(learner, task, weights, staged=()):
    """Plays after a shown Stage of `staged`. Gives the success, the new actions and decisions."""
    env = learner.environment()

    def step(action):
        result = getattr(env, action.tool)(**action.args)
        return result if isinstance(result, Outcome) else Outcome(result)

    text = env.reset(task, 0)
    if staged:
        turns = [Turn(action, Observation(step(action).observation)) for action in staged]
        text = transcript([Turn(None, Observation(text)), *turns])
    agent = learner(env.tools(), 0, weights)
    actions = [await agent.act(Observation(text))]
    while not (outcome := step(actions[-1])).terminated:
        assert not outcome.invalid
        actions.append(await agent.act(Observation(outcome.observation)))
    return env.verify().success, actions, agent.decisions


@each_learner
async def test_plain_tasks_are_short_and_need_no_habit(learner, no_slips):
    for number in range(50):
        success, actions, decisions = await play(learner, numbered_task("train", number), None)
        assert success
        assert 4 <= len(actions) <= 8
        assert not decisions


@each_learner
@pytest.mark.parametrize("trouble", [0, 1 / 6])
def test_the_option_sets_the_share_of_training_tasks_with_trouble(learner, trouble):
    env = learner.environment(tasks=600, trouble=trouble)
    has_trouble = {"train": [], "plain": [], "troubled": []}
    for task in env.tasks():
        env.reset(task, 0)
        has_trouble[task.split].append(bool(env.troubles))
    shares = [sum(each) / len(each) for each in has_trouble.values()]
    assert shares == pytest.approx([trouble, 0, COMMON], rel=0.25)


@each_learner
async def test_care_passes_every_task_and_each_habit_matters(learner, no_slips):
    assert all([(await play(learner, task, careful(learner)))[0] for task in TROUBLED])
    for habit in learner.habits:
        weights = careful(learner) | {habit: -100.0}
        assert not all([(await play(learner, task, weights))[0] for task in TROUBLED]), habit


@each_learner
async def test_a_learner_takes_over_after_any_part_of_a_careful_play(learner, no_slips):
    for task in TROUBLED[:40]:
        _, whole, _ = await play(learner, task, careful(learner))
        for cut in range(1, len(whole)):
            success, rest, decisions = await play(learner, task, careful(learner), whole[:cut])
            assert (success, rest) == (True, whole[cut:])
        assert {decision.habit for decision in decisions} <= {"ignores-orders"}


@each_learner
async def test_bare_training_teaches_only_where_there_is_trouble(learner):
    assert (await Setting(learner).train_bare(0, 256))[0] == learner.untrained()
    weights, _ = await Setting(learner, trouble=COMMON).train_bare(0, 1024)
    assert all(weights[habit] > weight for habit, weight in learner.untrained().items())
