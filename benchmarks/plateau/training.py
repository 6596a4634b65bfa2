"""REINFORCE within groups, and the bare training and evaluation that need no server."""

import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from envrig import Observation, Outcome, Task
from plateau.learner import Decision, Learner, Weights, known_tools
from plateau.workplace import HELD_OUT_TASKS, numbered_task

GROUP, GROUPS_IN_A_BATCH = 8, 4
BATCH = GROUP * GROUPS_IN_A_BATCH
LEARNING_RATE = 8.0
"""Set by `--measure common` alone: there, bare training reaches about 94% of what is possible."""
# This gives a standard error of at most one point.
_EVALUATION_ROLLOUTS = 3 * HELD_OUT_TASKS


@dataclass(frozen=True)
class Experience:
    """A rollout's result, and the decisions that the learner drew in it. A Stage draws none."""

    success: bool
    score: float
    decisions: Sequence[Decision]


Group = Sequence[Experience]


@dataclass(frozen=True)
class Setting:
    """A learner, and the options of the environment in which it trains."""

    learner: type[Learner]
    tasks: int = 200
    trouble: float = 0

    async def play(self, task: Task, seed: int, weights: Weights, policy_seed: int) -> Experience:
        """Plays a bare task with no server."""
        env = self.learner.environment(self.tasks, self.trouble)
        agent = self.learner(list(known_tools(type(env)).values()), policy_seed, weights)
        text = env.reset(task, seed)
        for _ in range(env.max_steps or 0):
            action = await agent.act(Observation(text))
            result = getattr(env, action.tool)(**action.args)
            outcome = result if isinstance(result, Outcome) else Outcome(result)
            if outcome.terminated:
                break
            text = str(outcome.observation)
        verdict = env.verify()
        return Experience(verdict.success, verdict.score, agent.decisions)  # type: ignore[union-attr]

    async def play_group(self, task: Task, weights: Weights, chance: random.Random) -> Group:
        seed = chance.getrandbits(31)
        return [await self.play(task, seed, weights, chance.getrandbits(31)) for _ in range(GROUP)]

    async def held_out_success(self, split: str, weights: Weights) -> float:
        """All weights meet the same tasks and luck, so that differences have little noise."""
        wins = 0
        for n in range(_EVALUATION_ROLLOUTS):
            task = numbered_task(split, n % HELD_OUT_TASKS)
            wins += (await self.play(task, n, weights, n)).success
        return wins / _EVALUATION_ROLLOUTS

    async def train_bare(self, seed: int, rollouts: int) -> tuple[Weights, list[Group]]:
        """The weights after training on uniform draws, and the groups that were played."""
        weights, chance = self.learner.untrained(), random.Random(seed)
        groups: list[Group] = []
        for _ in range(rollouts // BATCH):
            for number in chance.choices(range(self.tasks), k=GROUPS_IN_A_BATCH):
                groups.append(
                    await self.play_group(numbered_task("train", number), weights, chance)
                )
            learn(weights, groups[-GROUPS_IN_A_BATCH:])
        return weights, groups


def learn(weights: Weights, groups: Sequence[Group]) -> None:
    """One step up the gradient, with each group's mean score as its baseline."""
    for group in filter(None, groups):
        baseline = statistics.fmean(rollout.score for rollout in group)
        for rollout in group:
            for decision in rollout.decisions:
                # This is the derivative of the decision's log-probability by the weight.
                slope = decision.was_careful - decision.chance
                weights[decision.habit] += (
                    LEARNING_RATE / BATCH * (rollout.score - baseline) * slope
                )


def successes(group: Group) -> int:
    return sum(rollout.success for rollout in group)


def is_mixed(group: Group) -> bool:
    return 0 < successes(group) < len(group)


def teaches(group: Group) -> bool:
    """Whether it is mixed, and some habit went both ways in it. Slips alone can mix a group."""
    drawn = {(d.habit, d.was_careful) for rollout in group for d in rollout.decisions}
    return is_mixed(group) and len(drawn) > len({habit for habit, _ in drawn})
