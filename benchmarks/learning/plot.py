"""Draws the learning curves of the runs that have finished. It needs matplotlib.

PYTHONPATH=benchmarks python -m learning.plot benchmarks/results/curves.png
"""

import argparse
import math
from collections.abc import Mapping
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from envrig_rigger.experiment.results import ExperimentResults
from learning.experiments import FOLDER, results_so_far

_COLUMNS = 3
# Okabe and Ito's colours, which people with colour blindness can tell apart.
_COLOURS = {
    "static": "#000000",
    "filtered": "#e69f00",
    "sampled": "#009e73",
    "prefix": "#cc79a7",
    "imitated": "#d55e00",
    "rigged": "#0072b2",
    "imitated+rigged": "#56b4e9",
}


def plot(results: Mapping[str, ExperimentResults]) -> Figure:
    rows = math.ceil(len(results) / _COLUMNS)
    figure = Figure(figsize=(3.2 * _COLUMNS, 2.5 * rows + 0.8), layout="constrained")
    for number, (name, own) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, _COLUMNS, number, title=name, ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        for arm in own.arms:
            if arm in _COLOURS:
                _draw(axes, own, arm)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=lines.values(), loc="outside upper center", ncols=7, frameon=False)
    figure.supxlabel("Rollouts in training. A shade is the 95% interval over seeds.", size=10)
    figure.supylabel("Held-out success", size=10)
    return figure


def _draw(axes: Axes, results: ExperimentResults, arm: str) -> None:
    points = [
        (point.rollouts, mean, *(point.success.interval or (mean, mean)))
        for point in results.whole_curve(arm)
        if (mean := point.success.mean) is not None
    ]
    rollouts, means, lows, highs = zip(*points, strict=True)
    axes.plot(rollouts, means, color=_COLOURS[arm], label=arm)
    axes.fill_between(rollouts, lows, highs, color=_COLOURS[arm], alpha=0.12, linewidth=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--results", type=Path, default=FOLDER / "results")
    args = parser.parse_args()
    plot(results_so_far(args.results)).savefig(args.out, dpi=130)


if __name__ == "__main__":
    main()
