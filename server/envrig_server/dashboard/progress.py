"""The answer to "is it learning?", and the curve behind it."""

from collections.abc import Sequence

from envrig_common.intervals import ClusteredRate
from envrig_common.pages.chart import Point, chart
from envrig_common.pages.markup import Content, Markup, tag
from envrig_server.dashboard.parts import moment, percent
from envrig_server.dashboard.trend import CONFIDENCE, FEWEST_DRAWS, Trend
from envrig_server.store.stats import BareDraw

_MOST_POINTS = 12
_FEWEST_DRAWS_IN_A_POINT = 10
_DAY_SECONDS = 86_400
_ANSWERS = {
    "up": ("success", "Yes, it is improving"),
    "down": ("failure", "No, it is getting worse"),
    None: ("plain", "No clear change"),
}
_NO_DRAWS = (
    "Progress is measured on uniform draws, and there is none. A trainer gets them by naming no "
    "task. To compare checkpoints instead, use envrig run --label and envrig compare."
)


def answer(draws: Sequence[BareDraw]) -> Markup:
    if len(draws) < FEWEST_DRAWS:
        waiting = f"That takes {FEWEST_DRAWS} uniform draws, and {len(draws)} have ended."
        return _card("plain", "Too early to tell", waiting if draws else _NO_DRAWS)
    trend = Trend.of([(draw.successes, draw.scored) for draw in draws])
    low, high = (f"{100 * end:+.0f}" for end in trend.interval)
    rates = (
        f"Success is {_with_interval(trend.recent)} in the recent half of {len(draws):,} uniform "
        f"draws, and was {_with_interval(trend.earlier)} in the earlier half. "
    )
    change = (
        f"{100 * trend.change:+.0f} points, with a {CONFIDENCE:.0%} interval of {low} to {high}"
    )
    return _card(*_ANSWERS[trend.direction], f"{rates}The change is {change}.")


def curve(draws: Sequence[BareDraw]) -> Content:
    """It goes by the number of draws, so that a pause takes no room."""
    if (count := min(_MOST_POINTS, len(draws) // _FEWEST_DRAWS_IN_A_POINT)) < 2:
        return None
    points = []
    for place in range(count):
        part = draws[place * len(draws) // count : (place + 1) * len(draws) // count]
        rate = ClusteredRate((draw.successes, draw.scored) for draw in part)
        label = f"{rate.successes:,} of {rate.total:,}, from {moment(part[0].opened_at)}"
        points.append(Point((place + 0.5) / count, rate.rate, rate.interval(), label))
    times = [draws[place].opened_at for place in (0, len(draws) // 2, -1)]
    form = "%H:%M:%S" if times[-1] - times[0] < _DAY_SECONDS else "%b %d %H:%M"
    axis = "Draws in their order, with times in UTC. The shade is the 95% interval."
    ticks = [moment(time, form) for time in times]
    return chart("Success on uniform draws", {"uniform": points}, ticks, axis)


def _card(style: str, verdict: str, detail: str) -> Markup:
    return tag(
        "section.card.answer",
        tag("h2", "Is it learning?"),
        tag(f"b.{style}", verdict),
        tag("p", detail),
        id="progress",
    )


def _with_interval(rate: ClusteredRate) -> str:
    return "{} ({:.0f} to {:.0f})".format(percent(rate.rate), *(100 * e for e in rate.interval()))
