"""Grades an agent's workbook against the golden one. The server itself never parses it."""

import json
from pathlib import Path
from typing import Any

from envrig import Error
from envrig_adapters.sandbox import CommandLimits, PythonSandboxes
from envrig_adapters.shared.graders import load_grader
from envrig_adapters.spreadsheetbench.helpers import sandboxed_pool
from envrig_adapters.spreadsheetbench.office import start_office
from envrig_adapters.spreadsheetbench.problems import SpreadsheetProblem, WorkbookPair

_HERE = Path(__file__).parent
_BUILT_IN = {"grader": "envrig's SpreadsheetBench rule", "version": "1"}


class WorkbookGrader:
    """Recalculates a workbook if need be, and compares it with the golden, in sandboxes."""

    def __init__(
        self, grader: Path | None, always_recalculate: bool, limits: CommandLimits
    ) -> None:
        named = load_grader(grader, "compare_workbooks", 4).details if grader else _BUILT_IN
        sources = _HERE / "grader_driver.py", grader or _HERE / "builtin_grader.py"
        argv = ["python3", "-c", *(file.read_text("utf-8-sig") for file in sources)]
        self._grader = sandboxed_pool("the grader", PythonSandboxes(limits=limits).bubblewrap, argv)
        self._office = start_office()
        self._always_recalculate = always_recalculate
        self.details = named | {"office": " ".join(self._office.greeting().split()[:2])}

    def failure(
        self,
        workbook: bytes | None,
        problem: SpreadsheetProblem,
        case: WorkbookPair,
        recalculate: bool = False,
    ) -> str | None:
        """Why the workbook fails, or None if it passes."""
        golden = case.golden.read_bytes()

        def grade(given: bytes, recalculated: bool) -> dict[str, Any]:
            settings = json.dumps([problem.kind, problem.position, recalculated]).encode()
            if answer := self._grader.ask(settings, golden, given):
                return dict(json.loads(answer))
            if not self._grader.ask(settings, golden, golden):
                raise Error(f"the grader runs out of time or memory on {case.golden}")
            return {"failure": "the workbook is too large to grade"}

        if not workbook:
            return "there is no workbook"
        if recalculate or self._always_recalculate or "stale" in (result := grade(workbook, False)):
            if not (workbook := self._office.ask(workbook)):
                return "LibreOffice cannot recalculate the workbook"
            result = grade(workbook, True)
        return result["failure"] and str(result["failure"])
