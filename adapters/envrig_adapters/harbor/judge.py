"""Decides whether what the tests say is the agent's doing, by running them on a control.

The control is the task's own solution, or else a container that nobody has touched.

Tests that could not download their tools write 0 for every agent, and an agent's program can hang
them before they write anything. To tell these apart, the control is run when the tests write no
reward, when they write 0 and have given no reward for ten minutes, and when `test.sh` cannot find a
program that the instruction does not name. If the solution earns a reward, the agent has failed,
and otherwise the episode is a fault. With no solution, it is a fault if the tests end in the same
way in the untouched container.
"""

import math
import re
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from envrig import Error
from envrig_adapters.harbor.containers import Host
from envrig_adapters.harbor.tasks import HarborTask
from envrig_adapters.harbor.trial import Trial
from envrig_adapters.harbor.verifier import Result, Rewards, Tests

_TAMPERED = "tests that were made to fail still gave a reward"
# Tests that have given a reward may since have lost their downloads.
_TRUSTED_SECONDS = 600


class BrokenTestsError(Error):
    """The tests did not judge the episode."""


@dataclass(frozen=True)
class Judgement:
    """A step's rewards. There are none where the agent's work kept the tests from giving any.

    Attributes:
        remarks: What envrig did or found, for the verdict's details.
    """

    rewards: Rewards
    remarks: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class _Control:
    """The tests' result on a control, and when it began.

    Attributes:
        differing: The image's programs that it had changed.
        unearned: Its score from tests that were made to fail. None if they were not run.
    """

    result: Result
    began: float
    differing: set[str]
    unearned: float | None


@dataclass
class _Known:
    """What earlier runs have shown of one step's tests.

    Attributes:
        rewarded_at: When they last gave a reward.
        not_needed: The programs that they could not find, and gave a reward without.
    """

    control: _Control | None = None
    rewarded_at: float = -math.inf
    not_needed: set[str] = field(default_factory=set)


class Judge:
    """Serves all the episodes of one task, which share its controls."""

    def __init__(self, task: HarborTask, host: Host, reward: str, protects: bool) -> None:
        self._task, self._host, self._reward, self._protects = task, host, reward, protects
        self._lock = threading.Lock()
        self._known = [_Known() for _ in task.steps]

    def judge(self, trial: Trial) -> Judgement:
        """Runs the current step's tests. Raises BrokenTestsError."""
        number, began, remarks = trial.number, time.monotonic(), dict[str, object]()

        def may_differ(name: str) -> bool:
            return self._task.has_solution and name in self._control(number).differing

        with self._prepare(trial, may_differ) as tests:
            result = tests.run()
            if tests.programs and tests.programs.restored:
                remarks["restored"] = sorted(tests.programs.restored)
            if self._is_faked(trial, tests, result):
                return Judgement(
                    dict.fromkeys(result.rewards, 0), remarks | {"tampered": _TAMPERED}
                )
        self._note(number, result)
        if self._is_in_doubt(number, result):
            self._require_working_tests(number, result, self._control(number, since=began).result)
        if result.problem:
            remarks["problem"] = result.problem
        return Judgement(result.rewards, remarks)

    def judge_solution(self, trial: Trial) -> Judgement:
        """For an audit of the task's own solution, which needs no control."""
        with self._prepare(trial) as tests:
            result = tests.run()
        if result.problem:
            raise BrokenTestsError(result.problem)
        remarks: dict[str, object] = {"not_found": sorted(result.missing)}
        return Judgement(result.rewards, remarks if result.missing else {})

    def solution_rewards(self, number: int) -> Rewards:
        return self._control(number).result.rewards if self._task.has_solution else {}

    def _prepare(
        self, trial: Trial, may_differ: Callable[[str], bool] = lambda _: True
    ) -> AbstractContextManager[Tests]:
        return trial.verifier.prepare(trial.step, may_differ if self._protects else None)

    def _score(self, result: Result | None) -> float:
        rewards = result.rewards if result else {}
        return rewards.get(self._reward, min(rewards.values(), default=0))

    def _is_faked(self, trial: Trial, tests: Tests, result: Result) -> bool:
        """Whether tests that were made to fail give the same score, and none to the solution.

        No honest work can cause that. A second run could disturb a further step.
        """
        score = self._score(result)
        if score <= 0 or not (self._protects and self._task.has_solution) or trial.has_next_step:
            return False
        # Some tests do all their checking in `test.sh`, and the other files make no difference.
        if (known := self._known[trial.number].control) and (known.unearned or 0) > 0:
            return False
        if self._score(tests.run_failing_tests(result)) < score:
            return False
        control = self._control(trial.number, with_failing_tests=True)
        return (control.unearned or 0) <= 0 < self._score(control.result)

    def _note(self, number: int, result: Result) -> None:
        if self._score(result) > 0:
            self._known[number].rewarded_at = time.monotonic()
            self._known[number].not_needed |= result.missing

    def _is_in_doubt(self, number: int, result: Result) -> bool:
        """Tests that cannot run, as when a download fails, write 0 for every agent."""
        is_trusted = time.monotonic() - self._known[number].rewarded_at < _TRUSTED_SECONDS
        is_unproven = self._task.has_solution and not is_trusted
        return bool(result.problem or self._lacking(number, result) or is_unproven)

    def _lacking(self, number: int, result: Result) -> set[str]:
        """The programs that were not found, less any that the agent may have been asked to make."""
        asked = " ".join(step.instruction for step in self._task.steps)
        named = {word.strip(".") for word in re.findall(r"[\w.+-]+", asked, re.ASCII)}
        names = result.missing - self._known[number].not_needed
        return {name for name in names if name.rpartition("/")[2] not in named}

    def _require_working_tests(self, number: int, result: Result, control: Result) -> None:
        lacking = sorted(self._lacking(number, result) & control.missing)
        cause = result.problem or f"test.sh cannot find {', '.join(lacking)}" * bool(lacking)
        if not self._task.has_solution:
            if lacking or (result.problem and control.problem and result.status == control.status):
                raise BrokenTestsError(f"{cause}; it does so with nothing done too")
        elif control.problem or self._score(result) == self._score(control) <= 0:
            solution = "the task's own solution gets no reward here"
            offline = (
                "" if self._host.permissions.network else ", and may need --option network=true"
            )
            raise BrokenTestsError("; ".join(filter(None, [solution + offline, cause])))

    def _control(self, number: int, since: float = 0, with_failing_tests: bool = False) -> _Control:
        """A recent one shows an outage that has just begun. Those who wait for one share it."""
        known = self._known[number]
        with self._lock:
            last = known.control
            if not last or last.began < since or (with_failing_tests and last.unearned is None):
                known.control = last = self._run_control(number, with_failing_tests)
                if self._task.has_solution:
                    self._note(number, last.result)
            return last

    def _run_control(self, number: int, with_failing_tests: bool) -> _Control:
        began = time.monotonic()
        with Trial(self._task, self._host) as trial:
            while trial.number < number:
                with self._solved(trial) as tests:
                    tests.run()
                trial.next_step()
            with self._solved(trial) as tests:
                result, unearned = tests.run(), None
                if with_failing_tests:
                    unearned = self._score(tests.run_failing_tests(result))
        differing = tests.programs.differing if tests.programs else set()
        return _Control(result, began, differing, unearned)

    def _solved(self, trial: Trial) -> AbstractContextManager[Tests]:
        if self._task.has_solution:
            trial.apply_solution()
        return self._prepare(trial)
