"""A curriculum, as an admin client reads and writes it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from envrig.harness.value import Harness


@dataclass(frozen=True, slots=True)
class CurriculumEntry:
    """One thing that a curriculum can draw.

    Attributes:
        task: The task's id. With None the entry is open: each draw picks a task and a seed.
        seed: The episode's seed. Only with a `task`.
        harness: A `Harness`, or its name or digest; None for a bare episode. A proxy answers with
            the digest.
        weight: Its chance, relative to the other entries'. With 0 it is never drawn.
        notes: Its author's own JSON data, which the proxy keeps and does not read.
        tag: An open entry takes only the tasks that have this tag.
        skipped_tasks: An open entry never takes these tasks.
    """

    task: str | None
    _: KW_ONLY
    seed: int = 0
    harness: str | Harness | None = None
    weight: float = 1.0
    notes: dict[str, Any] = field(default_factory=dict)
    tag: str | None = None
    skipped_tasks: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Curriculum:
    """What a `reset` with no task draws from.

    Attributes:
        entries: What the draws that are not bare come from. With none, all draws are bare.
        env: The environment. It may be empty where one is served.
        version: The version that this was read at, or None for a new one.
        bare_share: The share of draws that take any task, any seed and no harness: 0.01 to 1.
        splits: The splits of bare draws and open entries; empty for all that are not held out.
        skipped_tasks: Tasks that both leave out, such as those with a flawed verifier.
        notes: Its author's own JSON data, which the proxy keeps and does not read.
    """

    entries: Sequence[CurriculumEntry] = ()
    _: KW_ONLY
    env: str = ""
    version: int | None = None
    bare_share: float = 0.2
    splits: Sequence[str] = ()
    skipped_tasks: Sequence[str] = ()
    notes: dict[str, Any] = field(default_factory=dict)
