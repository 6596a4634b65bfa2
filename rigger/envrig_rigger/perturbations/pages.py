"""`pages`: a result comes in parts."""

import math
import statistics
from collections.abc import Iterator
from typing import Any, Self

from envrig import READ_MORE, Action
from envrig_rigger.certify.replays import ReactiveScript
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.provenance import OPENING
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.base import Perturbation, Unfit, rules
from envrig_rigger.records import Layers

_MOST_PARTS = 4


class Pages(Perturbation):
    """Cuts only reads from which a value is needed, so that the first part is not enough."""

    name = "pages"
    weaknesses = ("stops-reading",)
    description = "A result comes in parts, and the first is not enough. A careful agent reads on."
    carelessness = "reading only the first part"

    def __init__(self, survey: Survey, strength: float, parts: int) -> None:
        super().__init__(survey, strength)
        lengths: dict[Route, list[int]] = {}
        for call in (call for sample in survey.samples for call in sample.play.final_tries):
            lengths.setdefault(survey.route(call.action), []).append(len(call.text))
        sizes = {r: max(1, math.ceil(statistics.median(own) / parts)) for r, own in lengths.items()}
        needed = {r for s in survey.samples for r, end in self._needs(s) if end > sizes.get(r, end)}
        self._sizes = {
            r: sizes[r] for r in self.share_of([r for r in survey.routes if r in needed])
        }

    @classmethod
    def variants(cls, survey: Survey, strength: float) -> Iterator[Self]:
        if any(tool.name == READ_MORE.name for tool in survey.env.tools):
            raise Unfit(f"the environment has a tool {READ_MORE.name} of its own")
        # More parts hide more, and fewer leave more steps.
        forms = [cls(survey, strength, parts) for parts in range(2, _MOST_PARTS + 1)]
        forms.append(cls(survey, strength / 4, 2))
        yield from sorted(forms, key=lambda form: -sum(map(form._hides_a_value, survey.samples)))

    def layers(self, sample: Sample) -> Layers:
        if not self._hides_a_value(sample):
            raise Unfit("the passing play needs no value that lies past the start of a result")
        return rules({"when": route.when, "paginate": size} for route, size in self._sizes.items())

    def careful(self, sample: Sample) -> ReactiveScript:
        for action in sample.play.actions:
            step = yield action
            while step.observation.text.endswith(f"Call {READ_MORE.name} for the next.]"):
                step = yield Action(READ_MORE.name)

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        cut = " or ".join(route.quoted for route in self._sizes)
        sentence = (
            f"If a result of {cut} comes in parts, call `{READ_MORE.name}` until you have read "
            "every page, before you act."
        )
        yield {"observation": rf"Call {READ_MORE.name} for the next\.\]$"}, sentence

    def lessons(self) -> Iterator[str]:
        cut = " or ".join(route.quoted for route in self._sizes)
        yield (
            f"If a result of {cut} comes in parts, read every page before you act, with "
            f"`{READ_MORE.name}` or whichever call the result names."
        )

    def _hides_a_value(self, sample: Sample) -> bool:
        return any(end > self._sizes.get(route, end) for route, end in self._needs(sample))

    def _needs(self, sample: Sample) -> Iterator[tuple[Route, int]]:
        """Each lookup that gave a value, with how far into its result that lay."""
        for source in filter(None, sample.play.sources.values()):
            if source.turn == OPENING:
                continue
            # A lookup that the environment insists on counts as a write.
            route = self.survey.route(sample.play.calls[source.turn].action)
            if route in self.survey.lookups or not self.survey.lookups:
                yield route, source.end
