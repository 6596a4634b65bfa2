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
    return tag(
        "div.card",
        tag("h3", title),
        legend({name: name for name in curves}) if len(curves) > 1 else None,
        plot(title, curves, ticks),
        tag("p.axis", axis),
    )


def plot(
    title: str,
    curves: Mapping[str, Sequence[Point]],
    ticks: Sequence[str],
    right_axis: str = "",
) -> Markup:
    """A chart without its card. `right_axis` names a curve that is read from 0 to 1 there."""
    heights = {n / 4: f"{_y(n / 4)}%" for n in range(5)}
    on_the_right = (
        tag("text", f"{share:g}", x="100%", y=y, dx=6, dy=4) for share, y in heights.items()
    )
    svg = tag(
        "svg.chart",
        (tag("line.rule", x1=0, x2="100%", y1=y, y2=y) for y in heights.values()),
        (tag("text", f"{share:.0%}", x=-6, y=y, dy=4) for share, y in heights.items()),
        tag(f"g.right.{_classes(right_axis)}", on_the_right) if right_axis else None,
        (_curve(name, points) for name, points in curves.items()),
        role="img",
        aria_label=title,
    )
    return tag("div.frame", svg, tag("p.ticks", (tag("span", text) for text in ticks)))


def legend(labels: Mapping[str, str]) -> Markup:
    """Takes each curve's name, and the words for it."""
    return tag("p.legend", (tag(f"b.{_classes(n)}", f"● {text}") for n, text in labels.items()))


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
