"""What the user asks of the rigger, offline or live."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envrig_rigger.models.settings import ChatSettings
from envrig_rigger.observe.band import Band

LAYER_KINDS = ("stage", "contract", "chain")


@dataclass(frozen=True, kw_only=True)
class SolutionOptions:
    """The flags that say where solutions come from, and what they may cost."""

    file: Path | None = None
    teacher: str | None = None
    teacher_chat: ChatSettings = field(default_factory=ChatSettings)
    teacher_rollouts: int = 4
    """The most for one task."""
    search_steps: int = 1000
    """The most environment steps of one task's search. With 0 there is no search."""
    replays: int = 32
    """The most for each of trimming a solution, finding its needed steps, and grounding it."""


@dataclass(frozen=True, kw_only=True)
class RigOptions:
    """The flags of `envrig rig` that mean the same with and without `--live`."""

    band: Band = field(default_factory=Band)
    allow: Collection[str] = LAYER_KINDS
    weakness: str | None = None
    """The weakness to target, in the user's words."""
    perturbations: Sequence[str] = ()
    """As `--perturbation` names them. By default, all that are built in."""
    candidates: int = 10
    """The most to try on one task."""
    designer: str = "search"
    designer_chat: ChatSettings = field(default_factory=ChatSettings)
    """Its `prompt` is the user's guidance."""
    designer_rollouts: int = 400
    designer_tokens: int = 2_000_000
    """With the rollouts, the most that a model designer may spend in all."""
    expert: bool = True
    split: str | None = None
    audit: Path | None = None
    steering: Path | None = None
    solutions: SolutionOptions = field(default_factory=SolutionOptions)
