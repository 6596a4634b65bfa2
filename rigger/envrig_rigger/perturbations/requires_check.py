"""`requires-check`: a check that the agent tends to skip matters on every task."""

from collections.abc import Iterator
from typing import Any, ClassVar

from envrig import Action
from envrig.schemas import members
from envrig_rigger.certify.replays import Script
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.perturbations.hook_code import code, listed
from envrig_rigger.perturbations.survey import Sample
from envrig_rigger.records import Layers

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
    guarded: ClassVar[Route]

    @classmethod
    def of(cls, check: Route, guarded: Route) -> type["RequiresCheck"]:
        description = f"{guarded.quoted} fails for good unless {check.quoted} came first."
        fields = {"check": check, "guarded": guarded, "description": description}
        return type(cls.__name__, (cls,), fields | {"__module__": __name__})

    def layers(self, sample: Sample) -> Layers:
        self.careful(sample)
        refusal = f"Refused for good: {self.guarded} was tried without the check that it needs."
        routes = {"CHECK": listed([self.check]), "GUARDED": listed([self.guarded])}
        return [{"contract": code(_HOOKS, **routes, REFUSAL=refusal)}]

    def careful(self, sample: Sample) -> Script:
        actions = sample.play.actions
        if (first := next((n for n, a in enumerate(actions) if self.guarded.has(a)), None)) is None:
            raise Unfit(f"the passing play does not call {self.guarded}")
        if any(map(self.check.has, actions[:first])):
            return actions
        return [*actions[:first], self._call_after(actions[: first + 1]), *actions[first:]]

    def careless(self, sample: Sample) -> Script:
        return [action for action in sample.play.actions if not self.check.has(action)]

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        yield {}, f"Always call {self.check.quoted} first, if the task needs {self.guarded.quoted}."

    def _call_after(self, earlier: list[Action]) -> Action:
        """The check as some play has made it, but with this task's values."""
        plays = (play for s in self.survey.samples for play in (s.play, *s.others, *s.failures))
        made = (action for play in plays for action in play.actions if self.check.has(action))
        args = next(made, Action(self.check.tool)).args
        wanted = {*args, *members.required(self.survey.tool(self.check.tool).parameters)}
        used = {name: value for action in earlier for name, value in action.args.items()}
        own = {k: v for k, v in used.items() if k in wanted and k != self.check.argument}
        return Action(self.check.tool, args | own)
