"""Which rollouts a run of `stress` plays, and in what order."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from envrig_rigger.records import Candidate

BARE = ""
"""Stands for the name of a perturbation."""
# Of each task. A second may pass where the first failed, or show another way to.
_SURVEY_ROLLOUTS = 2
# With this many rollouts, a drop of about 20 points is clear.
_USUAL_ROLLOUTS_OF_A_PERTURBATION = 40
_MOST_USUAL_ROUNDS = 10


class Planned(NamedTuple):
    """One rollout. Its number seeds the policy, so rollouts of one task and number are a pair."""

    name: str
    task: str
    seed: int
    number: int
    harness: Candidate | None = None


@dataclass(frozen=True)
class Plan:
    """`rounds` is how often to play each task, if the user has said."""

    tasks: Sequence[str]
    seed: int
    rounds: int | None

    def for_the_survey(self) -> list[Planned]:
        """These choose each perturbation's tasks, so they would flatter its rate bare."""
        numbers = range(_SURVEY_ROLLOUTS)
        return [Planned(BARE, task, self.seed, n) for n in numbers for task in self.tasks]

    def for_the_drops(self, harnesses: Mapping[str, Mapping[str, Candidate]]) -> list[Planned]:
        """Task by task, so that a budget which runs out leaves every perturbation an equal share.

        Each round has a seed of its own, so that trouble goes both ways within one task.
        """
        rounds = {name: self._rounds(len(own)) for name, own in harnesses.items() if own}
        planned = []
        for round_ in range(max([self._rounds(len(self.tasks)), *rounds.values()])):
            seed, number = self.seed + round_, _SURVEY_ROLLOUTS + round_
            for task in self.tasks:
                due = [name for name in rounds if round_ < rounds[name] and task in harnesses[name]]
                if due or self.has_every_task(number):
                    planned.append(Planned(BARE, task, seed, number))
                for name in due:
                    # A Stage's actions fit only the seed that they were played with.
                    own_seed = self.seed if harnesses[name][task].has("stage") else seed
                    planned.append(Planned(name, task, own_seed, number, harnesses[name][task]))
        return planned

    def has_every_task(self, number: int) -> bool:
        """Later rounds are only for the perturbations that have few tasks."""
        return number < _SURVEY_ROLLOUTS + self._rounds(len(self.tasks))

    def _rounds(self, tasks: int) -> int:
        usual = math.ceil(_USUAL_ROLLOUTS_OF_A_PERTURBATION / tasks)
        return self.rounds or min(usual, _MOST_USUAL_ROUNDS)
