"""How each ladder's strength, and the agent's success under it, have gone over the run.

The two must be read together. Level success at a rising strength means that the agent is improving.
At strength 1, the gap to bare success is what the perturbation still costs.
"""

import bisect
import itertools
import operator
import statistics
from collections.abc import Collection, Iterable, Sequence

from envrig_common.intervals import ClusteredRate
from envrig_common.pages.chart import Point, legend, plot
from envrig_common.pages.markup import Markup
from envrig_server.dashboard.parts import moment, percent, strength
from envrig_server.dashboard.progress import time_ticks
from envrig_server.dashboard.rungs import Ladder
from envrig_server.store.stats import Draw, EpisodeStats

_MOST_PERIODS = 10
_FEWEST_DRAWS_IN_A_PERIOD = 20
_LATEST_DRAWS = 20
_OPENED_AT = operator.attrgetter("opened_at")
LEGEND = legend(
    {"harnessed": "success under it", "bare": "bare success", "strength": "strength, on the right"}
)


class LadderHistory:
    """The run in periods of equally many draws, so that all charts have one axis."""

    def __init__(
        self, stats: EpisodeStats, ladders: Collection[Ladder], uniform: Sequence[Draw]
    ) -> None:
        self.ladders, self._uniform = ladders, uniform
        self._draws: dict[str, list[Draw]] = {ladder.name: [] for ladder in ladders}
        of_rung: dict[str, list[list[Draw]]] = {}
        for ladder in ladders:
            for digest in ladder.rungs:
                of_rung.setdefault(digest, []).append(self._draws[ladder.name])
        harnessed = stats.draws_under(of_rung)
        for draw in harnessed:
            for own in of_rung[draw.harness_digest]:
                own.append(draw)
        every = sorted([*uniform, *harnessed], key=_OPENED_AT)
        periods = min(_MOST_PERIODS, len(every) // _FEWEST_DRAWS_IN_A_PERIOD)
        self._starts = [every[n * len(every) // periods].opened_at for n in range(periods)]
        # A small chart has room for the first time and the last.
        self._ticks = time_ticks(every)[::2] if every else []
        self._bare = self._success(self._by_period(uniform), "bare")

    def draws_of(self, ladder: Ladder) -> list[Draw]:
        return self._draws[ladder.name]

    def at_the_top(self, ladder: Ladder) -> list[Draw]:
        """The draws of its hardest strength."""
        return [
            draw
            for draw in self._draws[ladder.name]
            if ladder.rungs[draw.harness_digest].notes.strength == ladder.top.notes.strength
        ]

    def bare_beside(self, draws: Sequence[Draw]) -> Sequence[Draw]:
        """The uniform draws of the same time, with earlier ones if those are few."""
        first, last = (
            bisect.bisect(self._uniform, draws[end].opened_at, key=_OPENED_AT) for end in (0, -1)
        )
        return self._uniform[max(0, min(first, last - _LATEST_DRAWS)) : last]

    def lately(self, ladder: Ladder) -> str:
        """Its latest draws, beside the uniform ones of the same time."""
        if not (latest := self._draws[ladder.name][-_LATEST_DRAWS:]):
            return "It has not been played yet."
        bare = self.bare_beside(latest)
        beside = f", and {percent(success_rate(bare).rate)} bare" if bare else ""
        when = "its only draw" if len(latest) == 1 else f"its last {len(latest)} draws"
        when += (
            f" at {'mean ' * (len(latest) > 1)}strength {strength(_mean_strength(ladder, latest))}"
        )
        return f"Success is {percent(success_rate(latest).rate)} in {when}{beside}."

    def chart(self, ladder: Ladder) -> Markup | None:
        periods = self._by_period(self._draws[ladder.name])
        if len(self._starts) < 2 or not periods:
            return None
        strengths = []
        for across, draws in periods.items():
            mean = _mean_strength(ladder, draws)
            strengths.append(Point(across, mean, None, f"mean strength {strength(mean)}"))
        curves = {
            "bare": self._bare,
            "strength": strengths,
            "harnessed": self._success(periods, "under it"),
        }
        return plot(f"Strength and success of {ladder.name}", curves, self._ticks, "strength")

    def _by_period(self, draws: Sequence[Draw]) -> dict[float, list[Draw]]:
        """By the middle of the period, from 0 to 1. One with no draw is left out."""
        timed = sorted(draws, key=_OPENED_AT)
        edges = [bisect.bisect_left(timed, start, key=_OPENED_AT) for start in self._starts]
        return {
            (place + 0.5) / len(edges): timed[first:end]
            for place, (first, end) in enumerate(itertools.pairwise([*edges, len(timed)]))
            if first < end
        }

    @staticmethod
    def _success(periods: dict[float, list[Draw]], how: str) -> list[Point]:
        points = []
        for across, draws in periods.items():
            rate = success_rate(draws)
            label = f"{rate.successes:,} of {rate.total:,} {how}, from {moment(draws[0].opened_at)}"
            points.append(Point(across, rate.rate, rate.interval(), label))
        return points


def _mean_strength(ladder: Ladder, draws: Iterable[Draw]) -> float:
    return statistics.fmean(ladder.rungs[draw.harness_digest].notes.strength for draw in draws)


def success_rate(draws: Iterable[Draw]) -> ClusteredRate:
    return ClusteredRate((draw.successes, draw.scored) for draw in draws)
