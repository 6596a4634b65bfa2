"""How a rate has gone over a run: the levels that it had, found by binary segmentation."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from envrig_common.intervals import Cluster, ClusteredRate
from envrig_server.service.draws import is_uniform
from envrig_server.store.stats import Draw, EpisodeStats

FEWEST_DRAWS = 20
_FEWEST_IN_A_LEVEL = 3
# The operator looks again and again, so the usual 5% would often show a trend by chance.
_FALSE_ALARMS = 0.01

Course = Literal["unchanged", "rising", "risen", "fallen", "recovered"]


@dataclass(frozen=True)
class Trend:
    """Each draw is one cluster, since its episodes share a task and a seed.

    Attributes:
        course: "risen" is level since its rise. "fallen" is below its best level, and "recovered"
            is back at it.
        earlier: The first level, or the best one before a fall, or the worst before a recovery.
        recent: The last level. If there is only one, these two are its halves.
    """

    course: Course
    earlier: ClusteredRate
    recent: ClusteredRate

    @classmethod
    def of(cls, clusters: Sequence[Cluster]) -> "Trend":
        *before, last = _levels(clusters)
        if before:
            first, best, worst = before[0], max(before, key=_rate), min(before, key=_rate)
            if _is_above(best, last):
                return cls("fallen", ClusteredRate(best), ClusteredRate(last))
            if _is_above(last, first):
                is_level = _has_levelled(first, last, len(clusters))
                return cls("risen" if is_level else "rising", *map(ClusteredRate, (first, last)))
            if _is_above(last, worst):
                return cls("recovered", ClusteredRate(worst), ClusteredRate(last))
        return cls("unchanged", *_halves(clusters))


def uniform_draws(stats: EpisodeStats) -> list[Draw]:
    """Only these measure the agent. The rigger picks the other tasks for how the agent does.

    It has no say in a task that the trainer names, so a bare draw of one counts too.
    """
    return [draw for draw in stats.bare_draws() if draw.rigged or is_uniform(draw.name, draw.seed)]


def _levels(clusters: Sequence[Cluster]) -> list[Sequence[Cluster]]:
    """Splits them where the two sides differ most, for as long as chance cannot explain that."""
    if not (places := _places(len(clusters))):
        return [clusters]
    # A gradual change shows best in the middle, so that place alone gets half of the false alarms.
    for tried in places, {len(clusters) // 2}:
        evidence, place = _clearest_change(clusters, tried)
        if evidence >= _threshold(2 * len(tried)):
            return _levels(clusters[:place]) + _levels(clusters[place:])
    return [clusters]


def _places(count: int) -> set[int]:
    """They lie closer toward both ends, so that an early rise or a late fall shows."""
    lengths, length = {count // 2}, float(_FEWEST_IN_A_LEVEL)
    while length < count / 2:
        lengths.add(round(length))
        length *= math.sqrt(2)
    return {place for n in lengths if n >= _FEWEST_IN_A_LEVEL for place in (n, count - n)}


def _clearest_change(clusters: Sequence[Cluster], places: set[int]) -> tuple[float, int]:
    """The largest G statistic, scaled down by how alike a cluster's episodes are, and its place."""
    whole = ClusteredRate(clusters)
    wins, totals = ([0, *accumulate(column)] for column in zip(*clusters, strict=True))

    def gain(place: int) -> float:
        early = _log_likelihood(wins[place], totals[place])
        late = _log_likelihood(whole.successes - wins[place], whole.total - totals[place])
        return early + late - _log_likelihood(whole.successes, whole.total)

    place = max(sorted(places), key=gain)
    return 2 * gain(place) * whole.effective_total / whole.total, place


def _log_likelihood(successes: int, total: int) -> float:
    return sum(n * math.log(n / total) for n in (successes, total - successes) if n)


def _threshold(tests: int) -> float:
    """The chi-squared quantile, with Bonferroni's correction."""
    return statistics.NormalDist().inv_cdf(_FALSE_ALARMS / tests / 2) ** 2


def _is_above(high: Sequence[Cluster], low: Sequence[Cluster]) -> bool:
    evidence, _ = _clearest_change([*high, *low], {len(high)})
    return _rate(high) > _rate(low) and evidence >= _threshold(1)


def _has_levelled(first: Sequence[Cluster], last: Sequence[Cluster], count: int) -> bool:
    """Whether the rate surely rises more slowly within the last level than it did to get there."""
    pace = (_rate(last) - _rate(first)) / (count - (len(first) + len(last)) / 2)
    earlier, later = _halves(last)
    most = min(later.change_from(earlier)[1], 1 - earlier.rate)
    return len(last) >= FEWEST_DRAWS and most < pace * len(last) / 2


def _rate(clusters: Sequence[Cluster]) -> float:
    return sum(wins for wins, _ in clusters) / sum(total for _, total in clusters)


def _halves(clusters: Sequence[Cluster]) -> tuple[ClusteredRate, ClusteredRate]:
    middle = len(clusters) // 2
    return ClusteredRate(clusters[:middle]), ClusteredRate(clusters[middle:])
