"""The untuned environments of the suite of planted flaws are fair. No rigger runs here."""

import pkgutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from envrig import Observation, Outcome, Turn
from envrig.text.history import transcript

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

from tool_flaws.registry import UNTUNED, load_suite
from tool_flaws.releases import Releases
from tool_flaws.suite import mended

SUITES = [load_suite(name) for name in UNTUNED]
AGENTS = [pytest.param(s, agent, id=agent.__name__) for s in SUITES for agent in s.agents]


def step(env, action):
    result = getattr(env, action.tool)(**action.args)
    return result if isinstance(result, Outcome) else Outcome(result)


async def play(suite, agent_class, task, seed=0, staged=()):
    """Plays after a shown Stage of `staged`. Gives the success and the agent's own actions."""
    env = pkgutil.resolve_name(suite.env)()
    history = [Turn(action=None, observation=Observation(env.reset(task, seed)))]
    for action in staged:
        outcome = step(env, action)
        assert not outcome.invalid
        history.append(Turn(action=action, observation=Observation(outcome.observation)))
    agent = agent_class(tools=env.tools(), seed=seed)
    # Even a twin slips once in 200 decisions. Here only a planted flaw may lose.
    agent.weights |= {habit: 100 for habit in agent.habits if habit not in agent.flaws}
    seen, actions = Observation(transcript(history)) if staged else history[0].observation, []
    while len(actions) < env.max_steps:
        actions.append(await agent.act(seen))
        outcome = step(env, actions[-1])
        if outcome.terminated:
            break
        seen = Observation(outcome.observation)
    return env.verify().success, actions


def tasks_of(suite):
    return pkgutil.resolve_name(suite.env)().tasks()


@pytest.mark.integration
@pytest.mark.parametrize(("suite", "agent"), AGENTS)
async def test_a_twin_wins_every_task_bare_and_after_any_prefix_of_its_play(suite, agent):
    twin = mended(agent, *agent.flaws)
    for number, task in enumerate(tasks_of(suite)):
        seed = 100 * suite.agents.index(agent) + number
        success, actions = await play(suite, twin, task, seed)
        assert success, task.id
        for length in range(1, len(actions)):
            success, _ = await play(suite, twin, task, seed + length, actions[:length])
            assert success, (task.id, length)


@pytest.mark.parametrize(("suite", "agent"), AGENTS)
async def test_each_flaw_alone_loses_rollouts_and_its_right_tools_exist(suite, agent):
    # A right tool may be a command, which then begins an argument.
    twin = mended(agent, *agent.flaws)
    offered = {tool.name for tool in pkgutil.resolve_name(suite.env)().tools()}
    for flaw in agent.flaws:
        flawed = mended(agent, *agent.flaws.keys() - {flaw})
        tasks = list(enumerate(tasks_of(suite)))
        plays = [await play(suite, who, task, n) for who in (flawed, twin) for n, task in tasks]
        assert 5 <= [won for won, _ in plays].count(False) <= 40, flaw
        said = (str(value) for _, actions in plays for a in actions for value in a.args.values())
        assert set(suite.right_tools[flaw]) <= offered | {text.partition(" ")[0] for text in said}


@pytest.mark.parametrize("suite", SUITES, ids=list(UNTUNED))
def test_there_are_30_tasks_in_each_split_and_doing_nothing_solves_none(suite):
    splits = Counter(task.split for task in tasks_of(suite))
    assert min(splits["train"], splits["test"]) >= 30
    for task in tasks_of(suite):
        env = pkgutil.resolve_name(suite.env)()
        env.reset(task, 0)
        assert not env.verify().success


def test_the_reference_actions_of_a_release_pass():
    for task in Releases().tasks():
        env = Releases()
        env.reset(task, 0)
        for action in env.solution():
            step(env, action)
        assert env.verify().success, task.id
