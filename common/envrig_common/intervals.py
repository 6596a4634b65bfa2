"""Intervals for success rates, and for means over seeds."""

import functools
import math
import statistics
from bisect import bisect
from collections.abc import Iterable, Sequence
from itertools import accumulate

Interval = tuple[float, float]


def wilson_interval(successes: float, total: float, confidence: float = 0.95) -> Interval:
    """The Wilson score interval, which holds up at 0 or all successes, and on few trials."""
    if total == 0:
        return 0.0, 1.0
    z = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    centre = (successes + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(successes * (total - successes) / total + z**2 / 4) / (total + z**2)
    return (centre - half if successes else 0.0), (centre + half if successes < total else 1.0)


class ClusteredRate:
    """A success rate over clusters of alike rollouts, such as those of one task or one group."""

    def __init__(self, clusters: Iterable[tuple[int, int]]) -> None:
        """Each cluster is its successes and its rollouts. There must be a rollout."""
        listed = list(clusters)
        self.clusters = len(listed)
        self.successes, self.total = map(sum, zip(*listed, strict=True))
        self.rate: float = self.successes / self.total
        self._effective_total = _effective_total(listed, self.rate, self.total)

    def interval(self, confidence: float = 0.95) -> Interval:
        total = self._effective_total
        return wilson_interval(self.rate * total, total, confidence)

    def change_from(self, earlier: "ClusteredRate", confidence: float) -> Interval:
        """Newcombe's interval for this rate less an independent one."""
        (low, high), (then_low, then_high) = self.interval(confidence), earlier.interval(confidence)
        change = self.rate - earlier.rate
        below = math.hypot(self.rate - low, then_high - earlier.rate)
        above = math.hypot(high - self.rate, earlier.rate - then_low)
        return change - below, change + above


def _effective_total(clusters: Sequence[tuple[int, int]], rate: float, total: int) -> float:
    """How many independent rollouts would give the same variance."""
    if len(clusters) in (1, total):
        return total
    if rate in (0, 1):
        return len(clusters)
    variance = sum((wins - rate * size) ** 2 for wins, size in clusters) / total**2
    return min(total, rate * (1 - rate) / variance) if variance else total


def t_interval(values: Sequence[float]) -> Interval | None:
    """Student's 95% interval for the mean of the values, or None if there are fewer than two."""
    if len(values) < 2:
        return None
    half = _t_95(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    mean = statistics.fmean(values)
    return mean - half, mean + half


@functools.cache
def _t_95(freedom: int) -> float:
    """Student's two-sided 95% quantile, by numerical integration.

    With t = sqrt(freedom) * tan(x), the density of x is proportional to a power of cos(x).
    """
    slices = 20_000
    width = math.pi / 2 / slices
    areas = list(accumulate(math.cos((n + 0.5) * width) ** (freedom - 1) for n in range(slices)))
    return math.sqrt(freedom) * math.tan((bisect(areas, 0.95 * areas[-1]) + 0.5) * width)
