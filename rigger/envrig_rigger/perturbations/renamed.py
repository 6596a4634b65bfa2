"""`renamed`: the tools have other names."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from envrig import Action
from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.perturbations.base import Perturbation, Unfit, rules
from envrig_rigger.records import Layers

# Far from any numbering that an environment may have itself.
_FIRST_NUMBER, _STRIDE = 4127, 613


class Renamed(Perturbation):
    """A tool keeps its name if no description of its own could tell it apart."""

    name = "renamed"
    weaknesses = ("relies-on-cue", "wrong-tool", "invalid-actions")
    description = "The tools have meaningless names. A careful agent reads their descriptions."
    carelessness = "using the old names"

    def __init__(self, survey: Survey, strength: float) -> None:
        super().__init__(survey, strength)
        tools = survey.env.tools
        uses = Counter(tool.description.strip() for tool in tools)
        described = [t.name for t in tools if t.description and uses[t.description.strip()] == 1]
        ordered = dict.fromkeys([*(route.tool for route in survey.write_routes), *described])
        # envrig itself calls the answer tool for an agent that prints its answer.
        names = [name for name in ordered if name in described and name != survey.env.answer_tool]
        if not names:
            raise Unfit("no tool has a description that tells it from the others")
        places = {tool.name: place for place, tool in enumerate(tools)}
        self._names = {
            name: f"fn_{(_FIRST_NUMBER + _STRIDE * places[name]) % 10_000:04}"
            for name in self.share_of(names)
        }

    def layers(self, sample: Sample) -> Layers:
        self.require_use(sample, (r for r in self.survey.routes if r.tool in self._names))
        names = self._names.items()
        return rules({"when": {"tool": old}, "rename": {"tool": new}} for old, new in names)

    def careful(self, sample: Sample) -> Script:
        return [Action(self._names.get(a.tool, a.tool), a.args) for a in sample.play.actions]

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        yield {}, "If a tool's name means nothing, choose it by its description."
