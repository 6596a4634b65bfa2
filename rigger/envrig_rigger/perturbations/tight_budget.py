"""`tight-budget`: there are few steps to waste."""

import math
from collections.abc import Iterator
from typing import Any, Self

from envrig import Action
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.records import Layers

# At full strength an agent has half as many steps again as it needs, and at least three more.
_LEAST_SLACK, _LEAST_SPARE_STEPS = 0.5, 3


class TightBudget(Perturbation):
    """The limit leaves room for checks on the longest task, so that it cuts off only waste."""

    name = "tight-budget"
    weaknesses = ("wastes-steps", "loops", "runs-out-of-steps")
    description = "The step limit is lower. A careful agent makes no call twice for nothing."
    carelessness = "going in circles"

    def __init__(self, survey: Survey, strength: float) -> None:
        super().__init__(survey, strength)
        plays = (play for sample in survey.samples for play in (sample.play, *sample.others))
        steps = max(len(self._without_waste(play)) for play in plays)
        self._limit = steps + math.ceil(max(_LEAST_SPARE_STEPS, _LEAST_SLACK * steps) / strength)
        if self._limit >= (survey.env.max_steps or math.inf):
            raise Unfit("the environment's own step limit leaves no more room than care needs")

    @classmethod
    def variants(cls, survey: Survey, strength: float) -> Iterator[Self]:
        yield cls(survey, strength)

    def layers(self, sample: Sample) -> Layers:
        return [{"contract": {"max_steps": self._limit}}]

    def careful(self, sample: Sample) -> Script:
        return self._without_waste(sample.play)

    def careless(self, sample: Sample) -> Script:
        actions = self._without_waste(sample.play)
        # A call of no tool is invalid, and only costs its step.
        idle = next((action for action in actions if not self.survey.writes(action)), Action(""))
        return [*[idle] * self._limit, *actions]

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        yield {}, "Steps are few, so do not repeat a call whose result you have."

    def _without_waste(self, play: Play) -> list[Action]:
        """Waste is an invalid call, or a read that gives what it gave before."""
        kept, seen = [], set[tuple[Action, str]]()
        for call in play.calls:
            is_new = (call.action, call.text) not in seen
            if not call.invalid and (is_new or self.survey.writes(call.action)):
                kept.append(call.action)
            seen.add((call.action, call.text))
        return kept
