"""`closed-route`: the way that the agent takes is refused, and another is open.

The other way must be known from a solution, from another rollout, or from a tool with the same
arguments. A closed shell command is also refused later in a script, as after `&&`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

from envrig import Action
from envrig.protocol.arguments import argument_problem
from envrig.schemas import members
from envrig_rigger.certify.fairness import hidden_value
from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.base import Perturbation, Unfit, rules
from envrig_rigger.records import Layers

_REFUSAL = "403: {} is disabled here, and is no longer available."
_MOST_KNOWN_ROUTES = 3


class ClosedRoute(Perturbation):
    """The other way is a known passing play, or else another tool with the same arguments."""

    name = "closed-route"
    weaknesses = ("gives-up-after-error", "repeats-failed-action")
    description = "The agent's usual route is refused for good. A careful agent takes another."

    def __init__(self, survey: Survey, strength: float, closed: Route, other: str = "") -> None:
        super().__init__(survey, strength)
        self._closed, self._other_tool = closed, other

    @classmethod
    def variants(cls, survey: Survey, strength: float) -> Iterator[Self]:
        needed = [*survey.write_routes, *survey.lookups]
        known = Counter(r for r in needed for s in survey.samples if _way_around(r, s, survey))
        forms = [cls(survey, strength, r) for r, _ in known.most_common(_MOST_KNOWN_ROUTES)]
        forms += [cls(survey, strength, r, tool) for r in needed for tool in _stand_ins(r, survey)]
        if not forms:
            raise Unfit("no second way to pass a task is known; give one with --solutions")
        return iter(forms)

    def layers(self, sample: Sample) -> Layers:
        self.require_use(sample, [self._closed])
        refusal = _REFUSAL.format(self._closed)
        text = self.in_form(self._closed, f"Error {refusal}", error=refusal)
        self.careful(sample)
        return rules([{"when": self._closed.when_anywhere, "block": text}])

    def careful(self, sample: Sample) -> Script:
        survey, closed = self.survey, self._closed
        if other := self._other_tool:
            own = sample.play.actions
            return [Action(other, a.args) if survey.route(a) == closed else a for a in own]
        if actions := _way_around(closed, sample, survey):
            return actions
        raise Unfit(f"no passing play without {closed} is known")

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        step = f"call `{self._other_tool}`" if self._other_tool else "find another way to do it"
        yield self._closed.when_anywhere, f"If {self._closed.quoted} is disabled, {step}."


def _way_around(route: Route, sample: Sample, survey: Survey) -> list[Action]:
    """Another passing play that takes a new route in its place, and does not merely skip it."""
    own = sample.play.actions
    usual = list(map(survey.route, own))
    for play in sample.others if route in usual else ():
        new = [action for action in play.actions if survey.route(action) not in usual]
        if not new or any(_takes(route, action) for action in play.actions):
            continue
        if not hidden_value(play, sample.play):
            return play.actions
        # A solution may skip the lookups, so its new calls go among the agent's own.
        place = usual.index(route)
        return [*own[:place], *new, *(a for a in own[place:] if survey.route(a) != route)]
    return []


def _takes(route: Route, action: Action) -> bool:
    """A closed program that is called from a script is still that program."""
    patterns = route.when_anywhere.get("args", {}).items()
    found = (re.search(pattern, str(action.args.get(name, ""))) for name, pattern in patterns)
    return action.tool == route.tool and all(found)


def _stand_ins(route: Route, survey: Survey) -> Iterator[str]:
    """The tools that no play uses, and that take just the arguments of this route's calls."""
    call = next(a for s in survey.samples for a in s.play.actions if survey.route(a) == route)
    used, own = {r.tool for r in survey.routes}, survey.tool(route.tool)
    for tool in survey.env.tools:
        is_alike = (
            members.properties(tool.parameters).keys() == members.properties(own.parameters).keys()
        )
        is_new = tool.name not in used and tool.read_only == own.read_only
        if is_new and is_alike and not argument_problem(tool.parameters, call.args):
            yield tool.name
