"""Prints the tables of the runs that have finished, in Markdown.

PYTHONPATH=benchmarks python -m learning.tables
"""

import argparse
import statistics
from collections.abc import Mapping
from pathlib import Path

from envrig_rigger.experiment.results import Estimate, ExperimentResults
from envrig_rigger.experiment.tables import Table, all_tables, caption, spelled_difference
from learning.experiments import FOLDER, LEVELS, results_so_far

ALTERNATIVES = ("static", "filtered", "sampled", "prefix")


def leads(results: ExperimentResults) -> tuple[str, list[float]] | None:
    """The best alternative, and by how much `rigged` leads it with each seed.

    It is chosen by its held-out mean, which favours it. None until all these arms have every seed.
    """
    arms = [results.arms.get(name) for name in ("untrained", "rigged", *ALTERNATIVES)]
    if len({frozenset(arm.seeds if arm else ()) for arm in arms}) > 1:
        return None
    best = max(ALTERNATIVES, key=lambda name: results.arms[name].success.mean or 0)
    (pair,) = (d for d in results.differences if (d.arm, d.minus) == ("rigged", best))
    values = [value for value in pair.success.values if value is not None]
    return (best, values) if len(values) == len(pair.success.values) else None


def lead_table(results: Mapping[str, ExperimentResults]) -> Table:
    known = {name: lead for name, own in results.items() if (lead := leads(own))}
    rows = [
        [name, best, spelled_difference(Estimate.of(values))]
        for name, (best, values) in known.items()
    ]
    if known.keys() >= set(LEVELS):
        by_seed = zip(*(known[level][1] for level in LEVELS), strict=True)
        mean = Estimate.of(map(statistics.fmean, by_seed))
        rows.append(["The mean of BabyAI's levels", "", spelled_difference(mean)])
    return [["Experiment", "The best alternative", "The lead of rigged, in points"], *rows]


def markdown(table: Table) -> str:
    headings, *rows = (f"| {' | '.join(row)} |" for row in table)
    return "\n".join([headings, "|---" * len(table[0]) + "|", *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=FOLDER / "results")
    results = results_so_far(parser.parse_args().results)
    print(markdown(lead_table(results)))
    for name, own in results.items():
        print(f"\n### {name}", caption(own), *map(markdown, all_tables(own)), sep="\n\n")


if __name__ == "__main__":
    main()
