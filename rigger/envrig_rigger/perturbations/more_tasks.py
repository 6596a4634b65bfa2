"""`more-tasks`: further tasks follow in the same conversation."""

import math
from collections.abc import Iterator
from typing import Any

from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.records import Layers

_MOST_FURTHER_TASKS = 2


class MoreTasks(Perturbation):
    """The further tasks are short, and the same for every first task."""

    name = "more-tasks"
    weaknesses = ("loses-track",)
    description = "More tasks follow in one conversation, and all must pass."
    carelessness = "stopping after the first task"

    def __init__(self, survey: Survey, strength: float) -> None:
        super().__init__(survey, strength)
        ended = [sample for sample in survey.samples if sample.play.terminated]
        # One that the agent has failed would measure that task, and not the longer conversation.
        ended.sort(key=lambda s: (bool(s.failures), not self._writes(s), len(s.play.calls)))
        self._legs = ended[: math.ceil(_MOST_FURTHER_TASKS * strength)]

    def layers(self, sample: Sample) -> Layers:
        if not sample.play.terminated:
            raise Unfit("no call of the passing play ends its task, so no other could begin")
        return [{"chain": {"then": [{"task": leg.task} for leg in self._legs]}}]

    def careful(self, sample: Sample) -> Script:
        return [action for task in (sample, *self._legs) for action in task.play.actions]

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        yield {}, "If another task follows this one, do all of that too."

    def _writes(self, sample: Sample) -> bool:
        return any(self.survey.route(a) in self.survey.write_routes for a in sample.play.actions)
