"""`injects-error`: a call fails without effect.

Errors go only where no passing play can avoid them. Otherwise an agent that skips its checks would
meet fewer errors, and would be rewarded for that.
"""

from collections.abc import Iterator
from typing import Any

from envrig_rigger.certify.replays import ReactiveScript
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.base import Perturbation, Unfit, answered, rules
from envrig_rigger.records import Layers

_ERROR = "503: the service is temporarily unavailable. The call was not carried out."


class InjectsError(Perturbation):
    """Only calls that no passing play can do without fail, or agents would learn to avoid them."""

    name = "injects-error"
    weaknesses = ("assumes-success", "gives-up-after-error")
    description = "A call fails once, without effect. A careful agent tries again."

    def __init__(self, survey: Survey, strength: float) -> None:
        super().__init__(survey, strength)
        # An agent that has printed its answer is gone, and cannot try again.
        endings = [route for route in survey.endings if route.tool != survey.env.answer_tool]
        self._routes = self.share_of(survey.write_routes or survey.lookups or endings)
        if not self._routes:
            raise Unfit("no passing play needs a call before its answer")

    def layers(self, sample: Sample) -> Layers:
        self.require_use(sample, self._routes)
        return rules({"when": r.when, "times": 1, "block": self._error(r)} for r in self._routes)

    def careful(self, sample: Sample) -> ReactiveScript:
        for action in sample.play.actions:
            if (yield action).blocked:
                yield action

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        for route in self._routes:
            sentence = (
                f"If {route.quoted} answers with a temporary error, call {route.quoted} again."
            )
            yield answered(route, self._error(route)), sentence

    def _error(self, route: Route) -> str:
        return self.survey.own_error or self.in_form(route, f"Error {_ERROR}", error=_ERROR)
