"""An experiment's `report.html`: its tables, and its learning curves."""

from collections.abc import Callable

from envrig_common.pages.chart import Point, chart
from envrig_common.pages.markup import Markup, document, table, tag
from envrig_rigger.experiment import tables
from envrig_rigger.experiment.arm_names import UNTRAINED, WARM_START
from envrig_rigger.experiment.results import CurvePoint, Estimate, ExperimentResults

Measure = Callable[[CurvePoint], Estimate]


def render(results: ExperimentResults) -> str:
    return document(
        f"envrig: an experiment on {results.env}",
        tag("h1", f"Does an agent learn more from a rigged {results.env}?"),
        tag("p.quiet", " ".join([tables.caption(results), *tables.caveats(results)])),
        (table(headings, rows) for headings, *rows in tables.all_tables(results)),
        tag("h2", "Learning curves"),
        tag("p.quiet", "A line is the mean over seeds, and its shade the 95% interval."),
        tag(
            "div.curves",
            _chart(results, "Success, with no harness", lambda point: point.success),
            _chart(results, "Training groups with mixed outcomes", lambda point: point.mixed_share),
            _chart(results, "Training groups under a harness", lambda point: point.harnessed_share),
        ),
    )


def _chart(results: ExperimentResults, title: str, measure: Measure) -> Markup:
    def curve(arm: str) -> list[Point]:
        points = []
        for point in results.whole_curve(arm):
            spent, estimate = point.rollouts if results.rollouts else point.steps, measure(point)
            if spent is not None and estimate.mean is not None:
                label = f"{arm}, at {spent:,} {results.unit}: {estimate.mean:.1%}"
                across = min(spent / results.budget, 1)
                points.append(Point(across, estimate.mean, estimate.interval, label))
        return points

    curves = {arm: curve(arm) for arm in results.arms if arm not in (UNTRAINED, WARM_START)}
    ticks = [f"{results.budget * n // 4:,}" for n in range(5)]
    return chart(title, curves, ticks, f"{results.unit} in training")
