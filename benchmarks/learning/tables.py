"""Prints the tables of success and then those of costs, from the runs that have finished.

benchmarks/results/training.md holds the tables of success.

PYTHONPATH=benchmarks python -m learning.tables
"""

import argparse
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from envrig_rigger.experiment.results import Estimate, ExperimentResults
from envrig_rigger.experiment.tables import Table, spelled_difference, spelled_rate
from learning.experiments import FOLDER, LEVELS, results_so_far

ALTERNATIVES = ("static", "filtered", "sampled", "prefix")
BABYAI_MEAN = "BabyAI, mean"

Results = Mapping[str, ExperimentResults]
Column = Callable[[ExperimentResults], list[float | None]]
"""Gives each seed's value, or an empty list if the experiment has no such arm."""


def measure(arm: str, field: str, results: ExperimentResults) -> list[float | None]:
    return list(getattr(results.arms[arm], field).values) if arm in results.arms else []


def difference(arm: str, minus: str, results: ExperimentResults) -> list[float | None]:
    pairs = (pair for pair in results.differences if (pair.arm, pair.minus) == (arm, minus))
    return next((pair.success.values for pair in pairs), [])


def lead_over_the_best(results: ExperimentResults) -> list[float | None]:
    """The best alternative is chosen by its held-out mean, which favours it."""
    if not results.arms.keys() >= set(ALTERNATIVES):
        return []
    best = max(ALTERNATIVES, key=lambda arm: results.arms[arm].success.mean or 0)
    return difference("rigged", best, results)


def table(
    results: Results, corner: str, columns: Mapping[str, Column], spell: Callable[[Estimate], str]
) -> Table:
    """The experiments and columns that have any value, with the mean of BabyAI's levels."""
    columns = {
        name: column for name, column in columns.items() if any(map(column, results.values()))
    }
    rows: dict[str, list[list[float | None]]] = {}
    for name, own in results.items():
        rows[name] = [column(own) for column in columns.values()]
        if name == LEVELS[-1] and rows.keys() >= set(LEVELS):
            rows[BABYAI_MEAN] = list(map(_mean_by_seed, *(rows[level] for level in LEVELS)))
    spelled = (
        [name, *(spell(Estimate.of(cell)) if cell else "" for cell in cells)]
        for name, cells in rows.items()
        if any(cells)
    )
    return [[corner, *columns], *spelled]


def _mean_by_seed(*levels: list[float | None]) -> list[float | None]:
    return [Estimate.of(seed).mean for seed in zip(*levels, strict=True)] if all(levels) else []


def all_tables(results: Results) -> list[Table]:
    def measures(field: str, *arms: str) -> dict[str, Column]:
        return {f"`{arm}`": partial(measure, arm, field) for arm in arms}

    def leads(arm: str, *others: str) -> dict[str, Column]:
        return {f"`{other}`": partial(difference, arm, other) for other in others}

    cold = measures("success", "untrained", *ALTERNATIVES, "rigged")
    cold_leads = leads("rigged", *ALTERNATIVES) | {"The best of the four": lead_over_the_best}
    warm = measures("success", "warm-start", "imitated", "imitated+rigged")
    warm_leads: dict[str, Column] = {
        "`rigged` less `imitated`": partial(difference, "rigged", "imitated"),
        "`imitated+rigged` less `imitated`": partial(difference, "imitated+rigged", "imitated"),
        "`imitated+rigged` less `warm-start`": partial(difference, "imitated+rigged", "warm-start"),
    }
    trained = (*ALTERNATIVES, "rigged", "imitated", "imitated+rigged")
    checking = measures("check_steps", "rigged", "warm-start", "imitated+rigged")
    return [
        table(results, "Success, %", cold, spelled_rate),
        table(results, "`rigged` less, in points", cold_leads, spelled_difference),
        table(results, "Success, %", warm, spelled_rate),
        table(results, "In points", warm_leads, spelled_difference),
        table(results, "Mixed groups, %", measures("mixed_share", *trained), _percent),
        table(results, "Policy steps, thousands", measures("steps", *trained), _thousands),
        table(results, "Steps of replays and searches, thousands", checking, _thousands),
    ]


def _percent(estimate: Estimate) -> str:
    return f"{100 * (estimate.mean or 0):.0f}"


def _thousands(estimate: Estimate) -> str:
    return f"{(estimate.mean or 0) / 1000:.1f}"


def markdown(table: Table) -> str:
    headings, *rows = (f"| {' | '.join(row)} |" for row in table)
    return "\n".join([headings, "|---" * len(table[0]) + "|", *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=FOLDER / "results")
    print(*map(markdown, all_tables(results_so_far(parser.parse_args().results))), sep="\n\n")


if __name__ == "__main__":
    main()
