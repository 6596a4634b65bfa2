"""Intervals for success rates, and for means over seeds."""

import functools
import math
import statistics
from collections.abc import Iterable, Sequence

Interval = tuple[float, float]
Cluster = tuple[int, int]
"""Its successes and its rollouts."""
_Z_95 = statistics.NormalDist().inv_cdf(0.975)
_MADE_UP_CLUSTERS = 2


def wilson_interval(successes: float, total: float) -> Interval:
    """The 95% Wilson score interval. Its continuity correction keeps it honest on few trials."""

    def end(count: float, sign: int) -> float:
        half = _Z_95 * math.sqrt(count * (total - count) / total + _Z_95**2 / 4)
        return (count + _Z_95**2 / 2 + sign * half) / (total + _Z_95**2)

    low = end(successes - 0.5, -1) if successes > 0.5 else 0.0
    return low, end(successes + 0.5, 1) if successes < total - 0.5 else 1.0


class ClusteredRate:
    """A success rate over clusters of alike rollouts, such as those of one task or one group."""

    def __init__(self, clusters: Iterable[Cluster]) -> None:
        """There must be a rollout. With one cluster, the rate is that cluster's own."""
        listed = list(clusters)
        self.clusters = len(listed)
        self.successes, self.total = map(sum, zip(*listed, strict=True))
        self.rate: float = self.successes / self.total
        self.effective_total = _effective_total(listed, self.rate, self.total)
        """How many independent rollouts would give the same variance."""

    def interval(self) -> Interval:
        return wilson_interval(self.rate * self.effective_total, self.effective_total)

    def change_from(self, earlier: "ClusteredRate") -> Interval:
        """Newcombe's 95% interval for this rate less an independent one."""
        (low, high), (then_low, then_high) = self.interval(), earlier.interval()
        change = self.rate - earlier.rate
        below = math.hypot(self.rate - low, then_high - earlier.rate)
        above = math.hypot(high - self.rate, earlier.rate - then_low)
        return change - below, change + above


def _effective_total(clusters: Sequence[Cluster], rate: float, total: int) -> float:
    """A few clusters can agree by chance, so made-up ones that pass or fail whole are added."""
    if (count := len(clusters)) in (1, total):
        return total
    fewest = total**2 / sum(size**2 for _, size in clusters)
    if rate in (0, 1):
        return fewest
    # In these units, a cluster that passes or fails whole has a variance of 1.
    squares = sum((wins - rate * size) ** 2 for wins, size in clusters) * (count / total) ** 2
    variance = (squares / (rate * (1 - rate)) + _MADE_UP_CLUSTERS) / (count - 1 + _MADE_UP_CLUSTERS)
    return max(fewest, min(total, count / variance))


def t_interval(values: Sequence[float]) -> Interval | None:
    """Student's 95% interval for the mean of the values, or None if there are fewer than two."""
    if len(values) < 2:
        return None
    half = _t_95(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    mean = statistics.fmean(values)
    return mean - half, mean + half


@functools.cache
def _t_95(freedom: int) -> float:
    """Student's two-sided 95% quantile."""
    # Imported here, since most commands need no such interval.
    import mpmath

    def coverage(t: float) -> float:
        return float(mpmath.betainc(0.5, freedom / 2, 0, t**2 / (freedom + t**2), regularized=True))

    # The quantile lies above the normal one, and the search cannot overshoot it from there.
    return float(mpmath.findroot(lambda t: coverage(t) - 0.95, _Z_95, tol=1e-18))
