"""Prints the table, in Markdown."""

import argparse
import functools
import os
from collections.abc import Awaitable, Callable

import uvloop

from envrig_common.process import GRPC_SETTINGS
from speed import measures, trouble

PARTS = [
    "openenv",
    "perturbations",
    "pictures",
    "slow",
    "rigger",
    "many",
    "scale",
    "other",
    "group",
    "profile",
]


async def main(openenv_python: str, parts: list[str]) -> None:
    known: dict[str, Callable[[], Awaitable[list[measures.Row]]]] = {
        "openenv": functools.partial(measures.beside_openenv, openenv_python),
        "perturbations": trouble.under_perturbations,
        "pictures": measures.with_pictures,
        "slow": trouble.beside_slow_work,
        "rigger": trouble.beside_the_rigger,
        "many": measures.many_open_episodes,
        "scale": measures.ten_times_as_much,
        "other": measures.other_ways,
        "group": measures.opening_a_group,
        "profile": measures.where_the_time_goes,
    }
    print("| Measure | Figure | Ratio | Target |\n|---|---|---|---|")
    for part in parts:
        for measure, figure, ratio, target in await known[part]():
            times = "" if ratio is None else f"{ratio:.2f}"
            print(f"| {measure} | {figure} | {times} | {target} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("openenv_python", help="the Python of a venv that has openenv and uvloop")
    parser.add_argument("--only", choices=PARTS, action="append", help="one part; repeatable")
    arguments = parser.parse_args()
    os.environ.update(GRPC_SETTINGS)
    uvloop.run(main(arguments.openenv_python, arguments.only or PARTS))
