"""The one interface of all perturbations, envrig's and yours."""

import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self, TypeVar

from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.routes import Route, literal

T = TypeVar("T")

SENTENCES_IN_A_LESSON = 2
_LONGEST_PATTERN = 80


class Unfit(Exception):
    """Raise it from any method of a `Perturbation` that cannot apply. Its text says why."""


class Perturbation(ABC):
    """Trouble that real tools cause. Name your subclass as `--perturbation file.py:Class`.

    It gives a harness, a play that copes with it, and one that does not. envrig replays both on
    each task, and uses the harness only where the first passes and the second fails.

    Args:
        survey: What is known of the environment.
        strength: From just above 0, the mildest, to 1.

    Attributes:
        name: What reports call it: letters, digits and hyphens.
        description: What happens to the agent, in a sentence.
        carelessness: What an agent does in the careless play, such as "giving up".
        weaknesses: The names of the weaknesses that it trains, the closest first.
        survey: As given.
        strength: As given.
    """

    name: ClassVar[str]
    description: ClassVar[str] = ""
    carelessness: ClassVar[str] = "going on as if nothing had happened"
    weaknesses: ClassVar[Sequence[str]] = ()

    def __init__(self, survey: Survey, strength: float) -> None:
        self.survey = survey
        self.strength = strength

    @classmethod
    def variants(cls, survey: Survey, strength: float) -> Iterator[Self]:
        """The forms that it can take, the best first. The one that most tasks allow is used.

        Args:
            survey: What is known of the environment.
            strength: What the user asked for.

        Yields:
            By default that strength, and then a milder one for tasks with few steps to spare.
        """
        yield cls(survey, strength)
        yield cls(survey, strength / 4)

    @abstractmethod
    def layers(self, sample: Sample) -> list[dict[str, Any]]:
        """The layers of its harness, as in a file.

        Args:
            sample: A task. Give the same layers for all, so that the harness fits other tasks too.
        """

    def careful(self, sample: Sample) -> Script:
        """The sample's passing play, mended to cope by what an agent can see. By default, as it is.

        Args:
            sample: The task.

        Returns:
            A list of actions, or a generator of them: `step = yield action`.
        """
        return sample.play.actions

    def careless(self, sample: Sample) -> Script:
        """A play that must fail under the harness, as `careful` gives one. By default, unmended.

        A play also fails if it uses a value that the harness has kept from it.

        Args:
            sample: The task.
        """
        return sample.play.actions

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        """The hints that the rigger adds while an agent seldom copes. By default there is none.

        Yields:
            A rule's `when` for the moment of the trouble, or an empty one; and a sentence of a
            condition and a step, which names no value.
        """
        yield from ()

    def lessons(self) -> Iterator[str]:
        """The drafts that `envrig lessons` tests, until one helps. By default, of the advice.

        Yields:
            One or two sentences that will hold on tasks without this harness too.
        """
        if sentences := list(dict.fromkeys(sentence for _, sentence in self.advice())):
            yield " ".join(sentences[:SENTENCES_IN_A_LESSON])

    def share_of(self, things: Sequence[T]) -> list[T]:
        """The first of the `things`: all at full strength, and at least one."""
        return list(things[: math.ceil(len(things) * self.strength)])

    def require_use(self, sample: Sample, routes: Iterable[Route]) -> list[Route]:
        """The `routes` that the `sample`'s play takes. Raises `Unfit` if there are none."""
        taken = set(map(self.survey.route, sample.play.actions))
        if used := [route for route in routes if route in taken]:
            return used
        raise Unfit("the passing play makes no call that it acts on")

    def in_form(self, route: Route, text: str, **as_json: str) -> str:
        """The `text`; or where the `route` answers in JSON, an object of the keys in `as_json`."""
        model = self.survey.own_error or self.survey.usual_result(route)
        is_json = "".join(model[:20].split()).startswith(('{"', "{}", "[{", '["', "[]"))
        return json.dumps(as_json) if is_json else text


def answered(route: Route, text: str) -> dict[str, Any]:
    """A rule's condition that holds when such a call gets this text."""
    return route.when | {"observation": f"^{literal(text[:_LONGEST_PATTERN])}"}


def rules(listed: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """The layers of a harness that has only these rules."""
    return [{"contract": {"rules": list(listed)}}]
