"""Runs the hidden tests on a fresh copy, and tells the agent's failure from a broken testbed.

The agent fails, with a `problem` in the verdict's details, if the tests pass a limit, their output
breaks the parser, or the changed files pass 64 MiB. It is a fault if the sandbox does not start, if
the hidden tests do not apply, or if the gold patch does not resolve the task here either. A server
checks the gold patch at a task's first failure.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from envrig import Error, Verdict
from envrig_adapters.sandbox import CommandLimits, Sandbox
from envrig_adapters.swebench.changes import Listing, UndeliverableChanges, carry_over
from envrig_adapters.swebench.grader import Grade, OfficialGrader, TestPlan
from envrig_adapters.swebench.records import Record
from envrig_adapters.swebench.testbeds import Testbed, run_or_raise

_MOST_NAMES = 50
# The official script goes on if the hidden tests do not apply, and the patch would get the blame.
_TESTS_APPLY = """
for file in "${@:2}"; do git checkout -q "$1" -- "$file" 2>/dev/null || true; done
git apply --check -
"""


@dataclass(frozen=True)
class Verifier:
    """Gives the verdict for one record."""

    record: Record
    plan: TestPlan
    testbed: Testbed
    grader: OfficialGrader
    limits: CommandLimits
    resolvable: set[str]
    """The records that a patch has resolved here, which their episodes share."""

    def verdict(self, edited: Sandbox, before: Listing) -> Verdict:
        details: dict[str, Any] = {"grader": "swebench", "version": self.grader.version}
        with self._fresh_copy() as fresh:
            try:
                changes = carry_over(edited, before, fresh, self.plan)
            except UndeliverableChanges as error:
                grade = Grade(problem=str(error))
            else:
                details["changed"] = _names(changes.written + changes.removed)
                details["left_out"] = _names(changes.left_out)
                grade, _ = self._test(fresh)
        if not (grade.resolved or self.record.instance_id in self.resolvable):
            self._require_that_gold_resolves()
        self.resolvable.add(self.record.instance_id)
        details |= {"problem": grade.problem} if grade.problem else grade.tests
        return Verdict(grade.resolved, details=details)

    def apply_gold_patch(self, sandbox: Sandbox) -> None:
        # As the official harness does, this tries `patch` with fuzz if `git apply` fails.
        script = """
            cat > /tmp/gold
            git apply /tmp/gold || patch --batch --forward --fuzz=5 -p1 -i /tmp/gold
            rm /tmp/gold
        """
        run_or_raise(sandbox, "apply the gold patch", script, stdin=self.record.patch)

    def _require_that_gold_resolves(self) -> None:
        """Otherwise a right fix would fail too, as where a test needs the network."""
        with self._fresh_copy() as fresh:
            self.apply_gold_patch(fresh)
            grade, log = self._test(fresh)
        if not grade.resolved:
            cause = grade.problem or f"the output ends: {log[-1000:]}"
            raise Error(f"the testbed is broken: the tests fail even with the gold patch; {cause}")

    @contextlib.contextmanager
    def _fresh_copy(self) -> Iterator[Sandbox]:
        with self.testbed.for_verifier(self.limits) as fresh:
            arguments = [self.record.base_commit, *self.plan.test_files]
            tests = f"{self.record.test_patch}\n"
            run_or_raise(fresh, "apply the hidden tests", _TESTS_APPLY, *arguments, stdin=tests)
            yield fresh

    def _test(self, fresh: Sandbox) -> tuple[Grade, str]:
        result = fresh.shell(self.testbed.test_script(self.plan))
        log = result.output.decode(errors="replace")
        if result.stopped:
            return Grade(problem=f"the test run was stopped: {result.stopped}"), log
        return self.grader.grade(self.record, log), log


def _names(paths: list[str]) -> list[str]:
    return [path.encode(errors="replace").decode()[:300] for path in paths[:_MOST_NAMES]]
