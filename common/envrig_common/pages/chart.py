"""A line chart of shares. It is laid out in percentages, so its text is never scaled."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from envrig_common.pages.markup import Markup, tag


class Point(NamedTuple):
    """One point of a curve. All but its label are from 0 to 1."""

    across: float
    share: float
    interval: tuple[float, float] | None
    label: str


def chart(
    title: str, curves: Mapping[str, Sequence[Point]], ticks: Sequence[str], axis: str
) -> Markup:
    """A curve's name holds its classes in the style sheet, as "a+b". Ticks are spread evenly."""
    heights = [f"{_y(n / 4)}%" for n in range(5)]
    svg = tag(
        "svg.chart",
        (tag("line.rule", x1=0, x2="100%", y1=y, y2=y) for y in heights),
        (tag("text", f"{n * 25}%", x=-6, y=y, dy=4) for n, y in enumerate(heights)),
        (_curve(name, points) for name, points in curves.items()),
        role="img",
        aria_label=title,
    )
    legend = tag("p.legend", (tag(f"b.{_classes(name)}", f"● {name}") for name in curves))
    return tag(
        "div.card",
        tag("h3", title),
        legend if len(curves) > 1 else None,
        tag("div.frame", svg, tag("p.ticks", (tag("span", text) for text in ticks))),
        tag("p.axis", axis),
    )


def _curve(name: str, points: Sequence[Point]) -> Markup:
    ends = [(_x(p.across), p.interval or (p.share, p.share)) for p in points]
    lows, highs = ([f"{x},{_y(pair[end])}" for x, pair in ends] for end in (0, 1))
    lines = tag(
        "svg",
        tag("polygon.spread", points=" ".join(lows + highs[::-1])),
        tag("polyline.mean", points=" ".join(f"{_x(p.across)},{_y(p.share)}" for p in points)),
        viewBox="0 0 100 100",
        preserveAspectRatio="none",
    )
    dots = (
        tag("circle.dot", tag("title", p.label), cx=f"{_x(p.across)}%", cy=f"{_y(p.share)}%", r=3)
        for p in points
    )
    return tag(f"g.{_classes(name)}", lines, dots)


def _classes(name: str) -> str:
    return name.replace("+", ".")


def _x(share: float) -> float:
    return round(100 * share, 1)


def _y(share: float) -> float:
    return round(100 - 100 * min(1, max(0, share)), 1)
