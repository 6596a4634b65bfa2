"""The SpreadsheetBench environment."""

import concurrent.futures
from pathlib import Path
from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt

from envrig import Outcome, SetupError, Task, Verdict
from envrig_adapters.sandbox import CommandLimits, PythonSandboxes, Runtime, Sandbox, runtime_need
from envrig_adapters.shared.needs import Need, extra, require
from envrig_adapters.shared.splits import TEST_PERCENT, Percent, split_of, without_overlap, wording
from envrig_adapters.spreadsheetbench import problems
from envrig_adapters.spreadsheetbench.grading import WorkbookGrader
from envrig_adapters.spreadsheetbench.office import office_need
from envrig_adapters.spreadsheetbench.problems import SpreadsheetProblem, WorkbookPair
from envrig_adapters.spreadsheetbench.screening import is_flawed
from envrig_server import Environment, tool

_WORKBOOK = "workbook.xlsx"


class SpreadsheetBench(Environment):
    """Carry out a user's request in the Excel workbook /work/workbook.xlsx, and then submit.

    Save your changes to that same file. Only the values of the cells at the answer position count,
    and you may write values or formulas. Python has openpyxl and pandas. Files last from one step
    to the next, and variables do not. There is no network.
    """

    replay = "outcome"
    max_episodes = 64
    timeout = 900.0

    _sets: ClassVar[list[Path]]
    _sandboxes: ClassVar[PythonSandboxes]
    _grader: ClassVar[WorkbookGrader]

    def __init__(self, max_steps: PositiveInt = 30, test_percent: Percent = TEST_PERCENT) -> None:
        """Takes the options of an episode.

        Args:
            max_steps: The step limit of an episode.
            test_percent: The share of the tasks that is held out, chosen by a hash of the id.
        """
        self.max_steps = max_steps
        self._test_percent = test_percent
        self._sandbox: Sandbox | None = None
        self._program = ""
        self._is_reference = False

    @classmethod
    def needs(cls, data: Path | None = None, runtime: Runtime = "bubblewrap") -> list[Need]:
        return [
            extra("spreadsheetbench", "openpyxl", "pandas"),
            # The verifier always runs under bubblewrap, whichever runtime the agent has.
            *map(runtime_need, dict.fromkeys(("bubblewrap", runtime))),
            office_need(),
            Need("its data", bool(problems.find_sets(data)), problems.FIX),
        ]

    @classmethod
    def setup(
        cls,
        data: Path | None = None,
        grader: Path | None = None,
        always_recalculate: bool = False,
        runtime: Runtime = "bubblewrap",
        image: str | None = None,
        seconds: PositiveFloat = CommandLimits.seconds,
        memory_mib: PositiveInt = CommandLimits.memory_mib,
    ) -> None:
        """Takes the options that all episodes share.

        Args:
            data: An unpacked set, which holds `dataset.json`, or a folder of sets. Sets share ids,
                so beside the Verified set another set's tasks are named `SET/ID`.
            grader: Your copy of the official `evaluation.py`, whose `compare_workbooks` then
                decides. By default envrig's version of it does.
            always_recalculate: Has LibreOffice recalculate every workbook, and not only one that
                lacks a formula's value or asks for it. With this, an audit also finds reference
                workbooks whose stored values are stale.
            runtime: What runs the agent's sandbox.
            image: The sandbox's image, for Docker or Podman.
            seconds: The time limit of each of the agent's commands.
            memory_mib: The memory limit of each of the agent's commands.
        """
        require(cls.needs(data, runtime))
        if seconds > cls.timeout / 3:
            raise SetupError(f"the option seconds is at most {cls.timeout / 3:g}")
        cls._sets = problems.find_sets(data)
        limits = CommandLimits(seconds, memory_mib)
        cls._sandboxes = PythonSandboxes(runtime, image, limits, hidden=cls._sets)
        cls._sandboxes.check("openpyxl")
        cls._grader = WorkbookGrader(grader, always_recalculate, limits)

    def tasks(self) -> list[Task]:
        def split(problem: SpreadsheetProblem) -> str:
            if is_flawed(problem, self._grader):
                return "flawed"
            return split_of(problem.id, self._test_percent)

        found = problems.read_problems(self._sets)
        tasks = [Task(name, split(p), p, tags=(p.kind,)) for name, p in found.items()]
        tasks = without_overlap(tasks, lambda task: wording(task.data.instruction))
        # The Verified set rewords some problems of the full one.
        return without_overlap(tasks, lambda task: task.data.id)

    def reset(self, task: Task, seed: int) -> str:
        self._problem: SpreadsheetProblem = task.data
        self._sandbox = self._sandboxes.open()
        _copy_input(self._problem.cases[0], self._sandbox)
        paragraphs = [
            self._problem.instruction,
            f"Type: {self._problem.kind}\nAnswer position: {self._problem.position}",
        ]
        if (count := len(self._problem.cases)) > 1:
            paragraphs.append(
                f"Submit a program. It will be run on {count} workbooks like yours, with other "
                "values, and must be right for each."
            )
        return "\n\n".join(paragraphs)

    @tool
    def python(self, code: str) -> str:
        """Run a Python program in /work, and get what it prints."""
        return self._agent_sandbox.python(code).text

    @tool
    def shell(self, command: str) -> str:
        """Run a Bash command in /work, and get what it prints."""
        return self._agent_sandbox.shell(command).text

    @tool
    def submit(self, program: str = "") -> Outcome:
        """Finish. With no `program`, the workbook is judged as you left it.

        A `program` is Python that edits an untouched workbook.xlsx. It has none of your files.
        """
        self._program = program.strip() and program
        return Outcome("Submitted.", terminated=True)

    def verify(self) -> Verdict:
        cases = self._problem.cases
        with concurrent.futures.ThreadPoolExecutor(len(cases)) as threads:
            failures = list(threads.map(self._failure, cases))
        passed, details = failures.count(None), {**self._grader.details, "failures": failures}
        return Verdict(passed == len(cases), passed / len(cases), details)

    def apply_reference(self) -> None:
        self._is_reference = True

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()

    @property
    def _agent_sandbox(self) -> Sandbox:
        assert self._sandbox is not None
        return self._sandbox

    def _failure(self, case: WorkbookPair) -> str | None:
        return self._grader.failure(self._answer(case), self._problem, case)

    def _answer(self, case: WorkbookPair) -> bytes | None:
        if self._is_reference:
            return case.golden.read_bytes()
        if self._program:
            with self._sandboxes.open() as fresh:
                _copy_input(case, fresh)
                fresh.python(self._program)
                return fresh.read(_WORKBOOK)
        is_own = case is self._problem.cases[0]
        return self._agent_sandbox.read(_WORKBOOK) if is_own else case.input.read_bytes()


def _copy_input(case: WorkbookPair, sandbox: Sandbox) -> None:
    if not (written := sandbox.write(_WORKBOOK, case.input.read_bytes())).ok:
        raise OSError(f"cannot copy {case.input} into the sandbox: {written.text}")
