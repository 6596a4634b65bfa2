"""The answer to "is it learning?", and the curve behind it."""

from collections.abc import Sequence
from dataclasses import dataclass

from envrig_common.intervals import ClusteredRate
from envrig_common.pages.chart import Point, chart
from envrig_common.pages.markup import Content, Markup, tag
from envrig_server.dashboard.parts import moment, percent
from envrig_server.dashboard.trend import FEWEST_DRAWS, Trend
from envrig_server.store.stats import Draw, EpisodeStats

_MOST_POINTS = 12
_FEWEST_DRAWS_IN_A_POINT = 10
_DAY_SECONDS = 86_400
_ANSWERS = {
    "rising": ("success", "Yes, it is improving", "the first {}"),
    "risen": ("success", "Improved, and now level", "the first {}"),
    "fallen": ("failure", "No, it has fallen", "{} at its best"),
    "recovered": ("plain", "It fell, and has recovered", "{} at its worst"),
    "unchanged": ("plain", "No clear change", "the first {}"),
}
_NO_DRAWS = (
    "Progress is measured on draws, and there is none. A trainer gets them by naming no task, or "
    "with rigged=True. To compare checkpoints instead, use envrig run --label and envrig compare."
)
_UNDER_HARNESSES = (
    "There are too few uniform draws, so this counts all draws of the curriculum in force, with "
    "its harnesses. To measure the agent without them, use envrig run --label and envrig compare."
)


@dataclass(frozen=True)
class Series:
    """Draws that were all made alike, so that a change in their results is the agent's."""

    name: str
    draws: Sequence[Draw]
    remark: str = ""

    @classmethod
    def of(cls, uniform: Sequence[Draw], stats: EpisodeStats) -> "Series":
        """One version of a curriculum is fixed too, but a live rigger soon replaces it."""
        if len(uniform) < FEWEST_DRAWS and len(own := stats.latest_versions_draws()) > len(uniform):
            return cls("draws", own, _UNDER_HARNESSES)
        return cls("uniform draws", uniform)


def answer(series: Series, more: Content = None) -> Markup:
    if len(draws := series.draws) < FEWEST_DRAWS:
        waiting = f"That takes {FEWEST_DRAWS} {series.name}, and {len(draws)} have ended."
        return _card("plain", "Too early to tell", waiting if draws else _NO_DRAWS, more)
    trend = Trend.of([(draw.successes, draw.scored) for draw in draws])
    style, verdict, when = _ANSWERS[trend.course]
    earlier, recent = trend.earlier, trend.recent
    detail = (
        f"Success is {_with_interval(recent)} in the last {recent.clusters:,} of {len(draws):,} "
        f"{series.name}, and was {_with_interval(earlier)} in "
        f"{when.format(f'{earlier.clusters:,}')}. {series.remark}"
    )
    return _card(style, verdict, detail.strip(), more)


def curve(series: Series) -> Content:
    """It goes by the number of draws, so that a pause takes no room."""
    draws = series.draws
    if (count := min(_MOST_POINTS, len(draws) // _FEWEST_DRAWS_IN_A_POINT)) < 2:
        return None
    points = []
    for place in range(count):
        part = draws[place * len(draws) // count : (place + 1) * len(draws) // count]
        rate = ClusteredRate((draw.successes, draw.scored) for draw in part)
        label = f"{rate.successes:,} of {rate.total:,}, from {moment(part[0].opened_at)}"
        points.append(Point((place + 0.5) / count, rate.rate, rate.interval(), label))
    axis = "Draws in their order, with times in UTC. The shade is the 95% interval."
    return chart(f"Success on {series.name}", {"uniform": points}, time_ticks(draws), axis)


def time_ticks(draws: Sequence[Draw]) -> list[str]:
    times = [draws[place].opened_at for place in (0, len(draws) // 2, -1)]
    form = "%H:%M:%S" if times[-1] - times[0] < _DAY_SECONDS else "%b %d %H:%M"
    return [moment(time, form) for time in times]


def _card(style: str, verdict: str, detail: str, more: Content) -> Markup:
    return tag(
        "section.card.answer",
        tag("h2", "Is it learning?"),
        tag(f"b.{style}", verdict),
        tag("p", detail),
        more,
        id="progress",
    )


def _with_interval(rate: ClusteredRate) -> str:
    return "{} ({:.0f} to {:.0f})".format(percent(rate.rate), *(100 * e for e in rate.interval()))
