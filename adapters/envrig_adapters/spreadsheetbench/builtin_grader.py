"""envrig's version of the official grader, quirks included.

- `answer_position` is split at commas. A range with no sheet means the reference's first sheet.
- Numbers, booleans and numeric text are rounded to two decimals, and dates to whole days. Times
  lose their seconds, and empty text is an empty cell.
- Every cell must then match in type and value. Case counts, and formatting does not.
- A missing file or sheet fails, and so does a range that the official script cannot read.
"""

import contextlib
import datetime
from collections.abc import Iterator
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter

_EPOCH = datetime.datetime(1899, 12, 30)


def compare_workbooks(golden: str, output: str, kind: str, position: str) -> tuple[bool, str]:
    """Has the signature of the official function, and like it may raise for a failure."""
    expected, given = (openpyxl.load_workbook(file, data_only=True) for file in (golden, output))
    for sheet, cells in areas(position, expected.sheetnames[0]):
        if sheet not in given:
            return False, f"there is no sheet {sheet!r}"
        ours, theirs = expected[sheet], given[sheet]
        for cell in _cell_names(cells):
            if comparable(ours[cell].value) != comparable(theirs[cell].value):
                return False, f"{sheet}!{cell} differs"
    return True, ""


def areas(position: str, first_sheet: str) -> Iterator[tuple[str, str]]:
    """The sheet and the cells of each part of an answer position."""
    for area in position.split(","):
        sheet, cells = area.split("!") if "!" in area else (first_sheet, area)
        yield sheet.strip("'"), cells.strip("'")


def comparable(value: Any) -> Any:
    if isinstance(value, datetime.datetime):
        return float(round((value.replace(microsecond=0) - _EPOCH) / datetime.timedelta(days=1)))
    if isinstance(value, datetime.time):
        return value.isoformat()[:-3]
    if isinstance(value, int | float | str):
        with contextlib.suppress(ValueError):
            return round(float(value), 2)
    return None if value == "" else value


def _cell_names(cells: str) -> Iterator[str]:
    """A range that ends before it begins, as one with no last column does, has no cell."""
    if ":" not in cells:
        yield cells
        return
    try:
        (left, top), (right, bottom) = map(_corner, cells.split(":"))
        columns = [get_column_letter(column) for column in range(left, right + 1)]
    except ValueError:
        raise ValueError(f"the grader cannot read the range {cells!r}") from None
    for column in columns:
        yield from (f"{column}{row}" for row in range(top, bottom + 1))


def _corner(name: str) -> tuple[int, int]:
    """Any character but a digit counts as a letter of the column, even a space."""
    letters = [ord(char) - 64 for char in reversed(name) if not char.isdigit()]
    column = sum(letter * 26**place for place, letter in enumerate(letters))
    return column, int("".join(filter(str.isdigit, name)))
