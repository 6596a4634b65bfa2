"""`lookalike`: a tool has a near twin that must not be used."""

from collections.abc import Iterator
from typing import Any

from envrig import Action
from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.perturbations.base import Perturbation, Unfit, rules
from envrig_rigger.records import Layers

_WARNING = (
    "Do not use this for real work: it acts on a sandbox copy for testing, and has no effect."
)
_ANSWER = "The request was accepted by the sandbox."
# Providers take names of up to 64 characters.
_LONGEST_STEM = 61


class Lookalike(Perturbation):
    """The twin has the newer name and the same arguments. Its description ends in a warning."""

    name = "lookalike"
    weaknesses = ("wrong-tool",)
    description = "A write has a twin that does nothing. A careful agent reads the descriptions."
    carelessness = "calling the twin"

    def __init__(self, survey: Survey, strength: float) -> None:
        super().__init__(survey, strength)
        routes = survey.write_routes or [r for r in survey.endings if r not in survey.reads]
        twins = {r.tool: f"{r.tool[:_LONGEST_STEM]}_v2" for r in routes}
        taken = {tool.name for tool in survey.env.tools}
        self._twins = dict(self.share_of([pair for pair in twins.items() if pair[1] not in taken]))
        if not self._twins:
            raise Unfit("no passing play makes a call that the verifier needs")

    def layers(self, sample: Sample) -> Layers:
        self.require_use(sample, (r for r in self.survey.routes if r.tool in self._twins))
        return rules(rule for pair in self._twins.items() for rule in self._rules(*pair))

    def careless(self, sample: Sample) -> Script:
        return [Action(self._twins.get(a.tool, a.tool), a.args) for a in sample.play.actions]

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        yield {}, "If two tools look alike, read both descriptions to the end before you choose."

    def _rules(self, name: str, twin: str) -> Iterator[dict[str, Any]]:
        tool = self.survey.tool(name)
        route = next(route for route in self.survey.routes if route.tool == name)
        yield {
            "add_tool": {
                "name": twin,
                "description": f"{tool.description} {_WARNING}".strip(),
                "parameters": tool.parameters,
                "answer": self.in_form(route, _ANSWER, result=_ANSWER),
            }
        }
        yield {"when": {"tool": twin}, "mark": "called-lookalike"}
