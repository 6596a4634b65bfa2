"""`bad-start`: the agent takes over from one of its own failures."""

import math

from envrig_rigger.certify.plays import Call, Play
from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.survey import Sample
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.records import Layers

_NO_FAILURE = "the agent has no failure with a write in it"


class BadStart(Perturbation):
    """A Stage holds one task's values, so each task has a harness of its own."""

    name = "bad-start"
    weaknesses = ("recovers-poorly",)
    description = "The agent takes over within one of its own failures, which can still be mended."
    carelessness = "going on as the failure did"

    def layers(self, sample: Sample) -> Layers:
        staged = [{"tool": c.action.tool, "args": c.action.args} for c in self._staged(sample)]
        return [{"stage": {"shown": True, "allow_invalid": True, "actions": staged}}]

    def careful(self, sample: Sample) -> Script:
        """The passing play, less the writes that have had the same result already."""
        done = [(call.action, call.text) for call in self._staged(sample)]
        rest = []
        for call in sample.play.calls:
            if self.survey.writes(call.action) and (call.action, call.text) in done:
                done.remove((call.action, call.text))
            else:
                rest.append(call.action)
        return rest

    def careless(self, sample: Sample) -> Script:
        return self._failure(sample).actions[len(self._staged(sample)) :]

    def _staged(self, sample: Sample) -> tuple[Call, ...]:
        """Up to its first wrong write, and a share of what follows; or all, if it only stopped."""
        failure, writes = self._failure(sample), self.survey.writes
        calls = failure.calls[: len(failure.calls) - (failure.terminated or failure.truncated)]
        right = filter(writes, sample.play.actions)
        made = [n for n, call in enumerate(calls, 1) if writes(call.action) and not call.invalid]
        if not made:
            raise Unfit(_NO_FAILURE)
        wrong = next((n for n in made if calls[n - 1].action != next(right, None)), len(calls))
        return calls[: wrong + math.floor((len(calls) - wrong) * self.strength)]

    def _failure(self, sample: Sample) -> Play:
        if not sample.failures:
            raise Unfit(_NO_FAILURE)
        return max(sample.failures, key=lambda play: sum(map(self.survey.writes, play.actions)))
