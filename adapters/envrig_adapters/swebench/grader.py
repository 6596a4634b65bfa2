"""The `swebench` package's test scripts and grading, in a process of their own.

There a log that stalls a parser can be interrupted, and the package's imports, which are large and
configure logging, stay out of the server.
"""

import json
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from subprocess import PIPE, Popen
from typing import Any

from envrig import Error, SetupError
from envrig_adapters.shared.helper_process import HelperProcess
from envrig_adapters.swebench.records import Record


@dataclass(frozen=True)
class TestPlan:
    """How the package tests one record."""

    image: str
    script: str
    script_after_install: str
    """The part of `script` that adds the hidden tests and runs them."""
    test_files: list[str]
    gold_files: list[str]


@dataclass(frozen=True)
class Grade:
    """What the package makes of one test run's log."""

    resolved: bool = False
    tests: dict[str, dict[str, int]] = field(default_factory=dict)
    """How many `passed` and `failed`, of FAIL_TO_PASS and of PASS_TO_PASS."""
    problem: str = ""
    """Why there are no results, if there are none."""


class OfficialGrader:
    """Asks the `swebench` package, in a helper process, for test scripts and grades."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._helper = _start_driver()
        try:
            about = self._ask("about")
        except Error:
            raise SetupError("swebench 4.1 does not load; run: pip install '.[swebench]'") from None
        self.version: str = about["version"]
        self._known: dict[str, list[str]] = about["known"]

    def require_known(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.version not in self._known.get(record.repo, ()):
                raise SetupError(
                    f"{record.instance_id}: swebench {self.version} has no test command for"
                    f" {record.repo} at version {record.version!r}"
                )

    def plan(self, record: Record, namespace: str) -> TestPlan:
        return TestPlan(**self._ask("plan", record=record.model_dump(), namespace=namespace))

    def grade(self, record: Record, log: str) -> Grade:
        return Grade(**self._ask("grade", record=record.model_dump(), log=log))

    def _ask(self, name: str, **arguments: object) -> Any:
        with self._lock:
            if self._helper.child.poll() is not None:
                self._helper = _start_driver()
            if (answer := self._helper.ask(json.dumps([name, arguments]).encode())) is None:
                self._helper.child.wait()
                raise Error(f"the swebench package failed in {name}; see the server's output")
        return json.loads(answer)


def _start_driver() -> HelperProcess:
    """The driver ends when its input closes, so it never outlives this process."""
    # It answers on descriptor 3, so that nothing that the package prints can mix with the answers.
    argv = ["/bin/sh", "-c", 'exec "$@" 3>&1 >/dev/null', "sh", sys.executable, "-P", "-Xutf8"]
    argv += ["-m", f"{__package__}.grader_driver"]
    return HelperProcess(Popen(argv, stdin=PIPE, stdout=PIPE, start_new_session=True))
