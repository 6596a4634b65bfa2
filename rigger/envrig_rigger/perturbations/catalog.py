"""Lists the built-in perturbations, and loads those that a user names."""

import inspect
import re
from collections.abc import Sequence
from pathlib import Path

from envrig import SetupError
from envrig.errors import suggest
from envrig_common.plugins import load_class
from envrig_rigger.perturbations.bad_start import BadStart
from envrig_rigger.perturbations.base import Perturbation
from envrig_rigger.perturbations.closed_route import ClosedRoute
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.perturbations.dropped_write import DroppedWrite
from envrig_rigger.perturbations.injects_error import InjectsError
from envrig_rigger.perturbations.ladder_file import load_ladders, names_ladders
from envrig_rigger.perturbations.lookalike import Lookalike
from envrig_rigger.perturbations.lost_reply import LostReply
from envrig_rigger.perturbations.more_tasks import MoreTasks
from envrig_rigger.perturbations.pages import Pages
from envrig_rigger.perturbations.planted_order import PlantedOrder
from envrig_rigger.perturbations.renamed import Renamed
from envrig_rigger.perturbations.stale_read import StaleRead
from envrig_rigger.perturbations.tight_budget import TightBudget

BUILT_IN: dict[str, type[Perturbation]] = {
    kind.name: kind
    for kind in (
        *(InjectsError, LostReply, DroppedWrite, StaleRead, Pages, PlantedOrder),
        *(ClosedRoute, Renamed, Lookalike, MoreTasks, TightBudget, BadStart),
    )
}


def load_perturbations(specs: Sequence[str]) -> list[type[Perturbation]]:
    """Each is a name, `all`, `file.py:Class`, or ladder files. With none, all that are built in."""
    found: dict[str, type[Perturbation]] = {}
    for spec in specs or ["all"]:
        for kind in _load_all(spec):
            if found.setdefault(kind.name, kind) is not kind:
                raise SetupError(f"two perturbations are named {kind.name!r}; rename {spec}")
    return list(found.values())


def _load_all(spec: str) -> list[type[Perturbation]]:
    if spec == "all" or spec in BUILT_IN:
        return [kind for name, kind in BUILT_IN.items() if spec in ("all", name)]
    if names_ladders(spec):
        return [Designed.of(ladder) for ladder in load_ladders(Path(spec))]
    return [_load_class(spec)]


def _load_class(spec: str) -> type[Perturbation]:
    if ":" not in spec:
        known = [*BUILT_IN, "all"]
        raise SetupError(f"there is no perturbation {spec!r}; {suggest(spec, known)}")
    kind = load_class(spec)
    if not issubclass(kind, Perturbation) or inspect.isabstract(kind):
        raise SetupError(f"{spec} must be an envrig_rigger.Perturbation that defines layers()")
    if not re.fullmatch(r"[\w-]{1,60}", str(getattr(kind, "name", "")), re.ASCII):
        raise SetupError(f"{spec} must have a `name` of up to 60 letters, digits and hyphens")
    return kind
