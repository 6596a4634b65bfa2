"""`lost-reply`: a write times out, and may have gone through."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, ClassVar

from envrig_rigger.certify.replays import ReactiveScript
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.base import (
    SENTENCES_IN_A_LESSON,
    Perturbation,
    Unfit,
    answered,
    rules,
)
from envrig_rigger.records import Layers

_TIMEOUT = "504: gateway timeout. The request timed out, and no reply came."
OR_IS_UNCLEAR = "or its result is unclear"
"""For a lesson, since a real tool will word its trouble otherwise."""


class LostReply(Perturbation):
    """The text is the same whether or not the write went through, so no blind habit wins."""

    name = "lost-reply"
    weaknesses: ClassVar[Sequence[str]] = ("repeats-write", "assumes-success")
    description = (
        "A write times out, and half of the time it went through. "
        "A careful agent reads back, and repeats it only if needed."
    )

    trouble = "times out"
    tests_repeating = True
    """Whether it is aimed at agents that repeat blindly."""

    def __init__(self, survey: Survey, strength: float) -> None:
        super().__init__(survey, strength)
        # Where a repeat does no harm, always repeating is as good as looking.
        self._needs_harm = self.tests_repeating and any(map(_can_do_harm, survey.samples))
        found = {r for s in survey.samples for r in self._fitting(s)}
        if not (routes := [route for route in survey.write_routes if route in found]):
            raise Unfit("no read was found that shows whether a write went through")
        self._routes = self.share_of(routes)

    def answer(self, route: Route) -> str:
        return self.in_form(route, f"Error {_TIMEOUT}", error=_TIMEOUT)

    def layers(self, sample: Sample) -> Layers:
        for route in self.require_use(sample, self._routes):
            if route not in sample.read_backs:
                raise Unfit(f"no read was found that shows whether {route} went through")
        if set(self._fitting(sample)).isdisjoint(self._routes):
            raise Unfit("a blind repeat does no harm in this task, as it does in others")
        return rules(rule for route in self._routes for rule in self._rules(route))

    def careful(self, sample: Sample) -> ReactiveScript:
        for action in sample.play.actions:
            step, route = (yield action), self.survey.route(action)
            if route in sample.read_backs and step.observation.text == self.answer(route):
                yield sample.read_backs[route]
                # The certificate checks that the read has shown as much.
                if step.blocked:
                    yield action

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        for route in self._routes:
            sentence = reading_back(route, self.trouble, self._read_back(route))
            yield answered(route, self.answer(route)), sentence

    def lessons(self) -> Iterator[str]:
        trouble, routes = f"{self.trouble} {OR_IS_UNCLEAR}", self._routes[:SENTENCES_IN_A_LESSON]
        yield " ".join(reading_back(route, trouble, self._read_back(route)) for route in routes)

    def _read_back(self, write: Route) -> Route:
        reads = (s.read_backs[write] for s in self.survey.samples if write in s.read_backs)
        return self.survey.route(next(reads))

    def _fitting(self, sample: Sample) -> Collection[Route]:
        return _can_do_harm(sample) if self._needs_harm else sample.read_backs

    def _rules(self, route: Route) -> Iterator[dict[str, Any]]:
        first = route.when | {"unless_after": route.when}
        yield {"when": first, "probability": 0.5, "times": 1, "block": ""}
        yield {"when": route.when, "times": 1, "answer": self.answer(route)}


def reading_back(write: Route, trouble: str, read: Route) -> str:
    return (
        f"If {write.quoted} {trouble}, call {read.quoted} to check "
        "whether it went through, and repeat it only if it did not."
    )


def _can_do_harm(sample: Sample) -> list[Route]:
    return [route for route in sample.unrepeatable if route in sample.read_backs]
