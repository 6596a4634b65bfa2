"""Whether a rate has changed between the earlier and the recent uniform draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

from envrig_common.intervals import ClusteredRate
from envrig_server.service.draws import is_uniform
from envrig_server.store.stats import BareDraw, EpisodeStats

T = TypeVar("T")
FEWEST_DRAWS = 20
# The operator looks again and again, so the usual 95% would often show a trend by chance.
CONFIDENCE = 0.99


@dataclass(frozen=True)
class Trend:
    """Each draw is one cluster, since its episodes share a task and a seed."""

    earlier: ClusteredRate
    recent: ClusteredRate

    @classmethod
    def of(cls, clusters: Sequence[tuple[int, int]]) -> "Trend":
        return cls(*map(ClusteredRate, halves(clusters)))

    @property
    def change(self) -> float:
        return self.recent.rate - self.earlier.rate

    @property
    def interval(self) -> tuple[float, float]:
        return self.recent.change_from(self.earlier, CONFIDENCE)

    @property
    def direction(self) -> Literal["up", "down"] | None:
        low, high = self.interval
        return "up" if low > 0 else "down" if high < 0 else None


def uniform_draws(stats: EpisodeStats) -> list[BareDraw]:
    """Only these measure the agent. The rigger picks the other tasks for how the agent does."""
    return [draw for draw in stats.bare_draws() if is_uniform(draw.name, draw.seed)]


def halves(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]
