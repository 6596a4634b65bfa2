"""Which groups are mixed, and so give a trainer something to learn."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence

from envrig_server.store.stats import EpisodeStats, Rollout


def is_mixed(group: Sequence[Rollout], steps_taken: Callable[[Rollout], int]) -> bool:
    """Whether its scores differ, and not merely because its winners ended sooner."""
    scores = [rollout.score for rollout in group]
    if not scores or math.isclose(min(scores), max(scores), abs_tol=1e-9):
        return False
    if len({rollout.success for rollout in group}) > 1:
        return True
    mean = statistics.fmean(scores)
    slowest_winner = max(steps_taken(rollout) for rollout in group if rollout.score > mean)
    return any(steps_taken(r) <= slowest_winner for r in group if r.score <= mean)


def mixed_among(stats: EpisodeStats, names: Iterable[str]) -> set[str]:
    """Each group is judged on all of its verdicts, whichever of them a page lists."""
    groups = stats.groups(set(names) - {""})
    return {name for name, group in groups.items() if is_mixed(group, stats.steps_taken)}
