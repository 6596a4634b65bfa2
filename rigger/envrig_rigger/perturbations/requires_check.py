"""`requires-check`: a check that the agent tends to skip matters on every task."""

import itertools
from collections.abc import Iterator
from typing import Any, ClassVar, Self

from envrig import Action
from envrig.schemas import members
from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.perturbations.hook_code import code, listed
from envrig_rigger.records import Layers

_REFUSAL = "Refused for good: this was tried without the check that it needs."
_HOOKS = """\
def on_action(action, context):
    memory = context["memory"]
    if is_among(action, CHECK):
        memory["checked"] = True
    elif is_among(action, GUARDED) and (memory.get("refused") or not memory.get("checked")):
        memory["refused"] = True
        return {"block": REFUSAL}
"""


class RequiresCheck(Perturbation):
    """Only a diagnosis tells which check is skipped, so `of` makes a subclass for each."""

    name = "requires-check"
    weaknesses = ("skips-call", "guesses-argument")
    carelessness = "skipping the check"
    check: ClassVar[Route]
    diagnosed: ClassVar[Route]
    """The call that went wrong for want of the check."""

    def __init__(self, survey: Survey, strength: float, guarded: list[Route]) -> None:
        super().__init__(survey, strength)
        self._guarded, self._named = guarded, " or ".join(route.quoted for route in guarded)
        sentence = f"{self._named} fails for good unless {self.check.quoted} came first."
        self.description = sentence  # type: ignore[misc]

    @classmethod
    def of(cls, check: Route, diagnosed: Route) -> type["RequiresCheck"]:
        return type(cls.__name__, (cls,), {"check": check, "diagnosed": diagnosed})

    @classmethod
    def variants(cls, survey: Survey, strength: float) -> Iterator[Self]:
        """A mastered task may never need the diagnosed call, but has others like it.

        Those are the changes that follow the check in a passing play, with an argument of its.
        """
        routes = [cls.diagnosed]
        for play in (play.actions for s in survey.samples for play in (s.play, *s.others)):
            check, *later = [*itertools.dropwhile(lambda a: not cls.check.has(a), play), Action("")]
            alike = (write for write in later if check.args.keys() & write.args.keys())
            routes += map(survey.route, filter(survey.writes, alike))
        yield cls(
            survey, strength, [route for route in dict.fromkeys(routes) if route != cls.check]
        )
        yield cls(survey, strength, [cls.diagnosed])

    def layers(self, sample: Sample) -> Layers:
        self.careful(sample)
        routes = {"CHECK": listed([self.check]), "GUARDED": listed(self._guarded)}
        return [{"contract": code(_HOOKS, **routes, REFUSAL=_REFUSAL)}]

    def careful(self, sample: Sample) -> Script:
        actions = sample.play.actions
        uses = (n for n, a in enumerate(actions) if any(r.has(a) for r in self._guarded))
        if (first := next(uses, None)) is None:
            raise Unfit("the passing play makes no call that it acts on")
        if any(map(self.check.has, actions[:first])):
            return actions
        return [*actions[:first], self._call_after(actions[: first + 1]), *actions[first:]]

    def careless(self, sample: Sample) -> Script:
        return [action for action in sample.play.actions if not self.check.has(action)]

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        yield {}, f"Always call {self.check.quoted} before you change anything."

    def _call_after(self, earlier: list[Action]) -> Action:
        """The check as some play has made it, but with this task's values."""
        plays = (play for s in self.survey.samples for play in (s.play, *s.others, *s.failures))
        made = (action for play in plays for action in play.actions if self.check.has(action))
        args = next(made, Action(self.check.tool)).args
        wanted = {*args, *members.required(self.survey.tool(self.check.tool).parameters)}
        used = {name: value for action in earlier for name, value in action.args.items()}
        own = {k: v for k, v in used.items() if k in wanted and k != self.check.argument}
        return Action(self.check.tool, args | own)
