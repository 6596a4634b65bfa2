"""A family of candidates, and the layers that remedies build theirs from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from envrig import Action
from envrig_rigger.diagnose.catalog import CATALOG, PROBED
from envrig_rigger.observe.routes import Route
from envrig_rigger.records import Candidate
from envrig_rigger.solutions.solution import Solution

SCAFFOLDED = tuple(name for name in CATALOG if name not in (*PROBED, "wastes-steps"))
"""The weaknesses that show on bare tasks, at which any scaffold can be aimed."""


@dataclass(frozen=True)
class Family:
    """One remedy applied to one task, as candidates from the easiest to the hardest."""

    candidates: list[Candidate]
    start: float
    """The difficulty to try first, when there are no results to go by."""
    chance: float
    """The chance that such a harness is accepted, when there are no results to go by."""
    provokes: tuple[str, ...] = ()
    """The weaknesses that it can be aimed at, beside its own."""
    concerns: Route | None = None
    """The one kind of action that it is about, if there is one."""

    @property
    def name(self) -> str:
        return self.candidates[0].family


def stage(actions: Iterable[Action]) -> dict[str, Any]:
    """It is shown, since an agent that takes over needs what the calls returned."""
    listed = [{"tool": action.tool, "args": action.args} for action in actions]
    return {"stage": {"shown": True, "actions": listed}}


def stageable(solution: Solution) -> int:
    """How many of its first steps a Stage can play. An invalid one would be a fault there."""
    turns = solution.trace.turns
    return next((step for step, turn in enumerate(turns) if not turn.acted), len(turns))


def blocks_at_first(
    remedy: str,
    kind: Route,
    difficulty: float,
    text: str,
    solution: Sequence[Action],
    hint: str,
    **about: Any,
) -> Candidate:
    """Answers this kind of action with the text, as many times as the difficulty, or once.

    Any `hint` follows each such answer.
    """
    times, actions = max(1, int(difficulty)), list(solution)
    uses = (
        n
        for n, action in enumerate(actions)
        if kind in (Route.of_choice(action), Route(action.tool))
    )
    if (first := next(uses, None)) is not None:
        actions[first:first] = [actions[first]] * times
    dose = {"when": kind.when, "times": times}
    return Candidate(
        remedy=remedy,
        family=f"{remedy} {kind}",
        difficulty=difficulty,
        layers=[rules(dose | {"block": text}, *[dose | {"hint": hint}] * bool(hint))],
        solution=actions,
        **about,
    )


def rules(*listed: dict[str, Any]) -> dict[str, Any]:
    return {"contract": {"rules": list(listed)}}


def step_limit(steps: int) -> dict[str, Any]:
    return {"contract": {"max_steps": steps}}


def spaced(most: int) -> list[int]:
    """The numbers from 1 to `most`, in growing strides, since one step matters less among many."""
    difficulties = [1]
    while difficulties[-1] < most:
        difficulties.append(min(most, difficulties[-1] + max(1, difficulties[-1] // 4)))
    return difficulties if most > 0 else []
