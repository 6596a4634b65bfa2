"""Finds the problems whose verdict says nothing of an agent's work."""

import contextlib
import hashlib
import warnings
from collections.abc import Iterator
from itertools import chain, zip_longest
from typing import Any

from envrig_adapters.shared.disk_cache import DiskEntry
from envrig_adapters.spreadsheetbench.grading import WorkbookGrader
from envrig_adapters.spreadsheetbench.problems import SpreadsheetProblem, WorkbookPair


def is_flawed(problem: SpreadsheetProblem, grader: WorkbookGrader) -> bool:
    """Whether its authors exclude it, its input passes untouched, or no answer can be read."""
    if problem.is_excluded:
        return True
    files = (file for case in problem.cases for file in (case.input, case.golden))
    digests = [hashlib.sha256(file.read_bytes()).digest() for file in files]
    entry = DiskEntry("spreadsheetbench", "openpyxl", (digests, problem.position, grader.details))
    if (flawed := entry.read()) is None:
        # Grading every problem would take minutes, and a first look clears most.
        is_cleared = any(_needs_an_edit(case, problem.position) for case in problem.cases)
        entry.write(flawed := not is_cleared and _is_misgraded(problem, grader))
    return bool(flawed)


def _is_misgraded(problem: SpreadsheetProblem, grader: WorkbookGrader) -> bool:
    def passes_untouched(case: WorkbookPair) -> bool:
        # An agent that only opens and saves a workbook has it recalculated.
        given = case.input.read_bytes()
        return not (
            grader.failure(given, problem, case)
            and grader.failure(given, problem, case, recalculate=True)
        )

    return all(map(passes_untouched, problem.cases)) or any(
        grader.failure(case.golden.read_bytes(), problem, case) for case in problem.cases
    )


def _needs_an_edit(case: WorkbookPair, position: str) -> bool:
    """Whether a cell of the answer holds a wrong value, and no formula that could put it right."""
    from envrig_adapters.spreadsheetbench.builtin_grader import comparable

    # The grader decides on whatever cannot be read here.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        return any(
            given.data_type != "f" and comparable(given.value) != comparable(golden.value)
            for given, golden in _answer_cells(case, position)
        )
    return False


def _answer_cells(case: WorkbookPair, position: str) -> Iterator[tuple[Any, Any]]:
    """Each cell of the input beside the golden's. The sheets are read only as far as is needed."""
    import openpyxl
    from openpyxl.cell.read_only import EMPTY_CELL
    from openpyxl.worksheet.cell_range import CellRange

    from envrig_adapters.spreadsheetbench.builtin_grader import areas

    with case.input.open("rb") as input_file, case.golden.open("rb") as golden_file:
        given = openpyxl.load_workbook(input_file, read_only=True, keep_links=False)
        golden = openpyxl.load_workbook(golden_file, True, data_only=True, keep_links=False)
        listed = areas(position, golden.sheetnames[0])
        for sheet, area in [(golden[name], CellRange(cells)) for name, cells in listed]:
            bounds = area.min_row, area.max_row, area.min_col, area.max_col
            ours = chain.from_iterable(sheet.iter_rows(*bounds))
            rows = given[sheet.title].iter_rows(*bounds) if sheet.title in given else ()
            yield from zip_longest(chain.from_iterable(rows), ours, fillvalue=EMPTY_CELL)
