"""An experiment's `report.html`: its tables, and its learning curves."""

from collections.abc import Callable, Sequence

from envrig_rigger.experiment import tables
from envrig_rigger.experiment.results import UNTRAINED, CurvePoint, Estimate, Results
from envrig_rigger.report.markup import Markup, document, table, tag

_WIDTH, _HEIGHT = 480, 290
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 456, 12, 244
Measure = Callable[[CurvePoint], Estimate]


def render(results: Results) -> str:
    trained = [arm for arm in results.arms if arm != UNTRAINED]
    listed = (tables.arms_table(results), tables.differences_table(results))
    return document(
        f"envrig: an experiment on {results.env}",
        tag("h1", f"Does an agent learn more from a rigged {results.env}?"),
        tag("p.quiet", " ".join([tables.caption(results), *tables.caveats(results)])),
        (tag("div.even", table(headings, rows)) for headings, *rows in listed if rows),
        tag("h2", "Learning curves"),
        tag("p.legend", (tag(f"b.{arm}", f"● {arm}") for arm in trained)),
        tag("p.quiet", "A line is the mean over seeds, and its shade the 95% interval."),
        tag(
            "div.curves",
            _chart(results, "Success, with no harness", lambda point: point.success),
            _chart(results, "Training groups with mixed outcomes", lambda point: point.mixed_share),
            _chart(results, "Training groups under a harness", lambda point: point.harnessed_share),
        ),
    )


def _chart(results: Results, title: str, measure: Measure) -> Markup:
    start = results.arms[UNTRAINED].curve if UNTRAINED in results.arms else []
    curves = {arm: start + own.curve for arm, own in results.arms.items() if arm != UNTRAINED}
    svg = tag(
        "svg.chart",
        (
            [
                tag("line.rule", x1=_LEFT, x2=_RIGHT, y1=_y(n / 4), y2=_y(n / 4)),
                tag("text.up", f"{n * 25}%", x=_LEFT - 6, y=_y(n / 4) + 4),
                tag("text.across", f"{results.rollouts * n // 4:,}", x=_x(n / 4), y=_BOTTOM + 18),
            ]
            for n in range(5)
        ),
        tag("text.across", "training rollouts", x=_x(0.5), y=_HEIGHT - 6),
        (_curve(arm, points, measure, results.rollouts) for arm, points in curves.items()),
        viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
        role="img",
        aria_label=title,
    )
    return tag("div.card", tag("h3", title), svg)


def _curve(arm: str, points: Sequence[CurvePoint], measure: Measure, budget: int) -> Markup:
    means, lows, highs, dots = [], [], [], []
    for point in points:
        if (estimate := measure(point)).mean is None:
            continue
        x, y = _x(point.rollouts / budget), _y(estimate.mean)
        low, high = estimate.interval or (estimate.mean, estimate.mean)
        means.append(f"{x},{y}")
        lows.append(f"{x},{_y(low)}")
        highs.append(f"{x},{_y(high)}")
        label = tag("title", f"{arm}, at {point.rollouts:,} rollouts: {estimate.mean:.1%}")
        dots.append(tag("circle.dot", label, cx=x, cy=y, r=3))
    spread = tag("polygon.spread", points=" ".join(lows + highs[::-1]))
    return tag(f"g.{arm}", spread, tag("polyline.mean", points=" ".join(means)), dots)


def _x(share: float) -> int:
    return round(_LEFT + share * (_RIGHT - _LEFT))


def _y(share: float) -> int:
    return round(_BOTTOM - min(1, max(0, share)) * (_BOTTOM - _TOP))
