"""Decides whether what the tests say is the agent's doing, by running them on a control.

The control is the task's own solution, or else a container that nobody has touched.
"""

import re
import threading
import time
from dataclasses import dataclass, field

from envrig import Error
from envrig_adapters.harbor.containers import Host
from envrig_adapters.harbor.tasks import HarborTask
from envrig_adapters.harbor.trial import Trial
from envrig_adapters.harbor.verifier import Rewards, TestRun

_TAMPERED = "they give more than they give the task's solution, with the working folder emptied"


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
    """The tests' run on a control, when that began, and their total without its work if asked."""

    run: TestRun
    began: float
    without_the_work: float | None


class Judge:
    """Serves all the episodes of one task, which share its controls."""

    def __init__(self, task: HarborTask, host: Host, protects: bool) -> None:
        self._task, self._host, self._protects = task, host, protects
        self._lock = threading.Lock()
        self._controls: dict[int, _Control] = {}
        # By step, once its tests have given a reward: the programs that they then did without.
        self._not_needed: dict[int, frozenset[str]] = {}

    def judge(self, trial: Trial) -> Judgement:
        """Runs the current step's tests. Raises BrokenTestsError."""
        number, began = trial.number, time.monotonic()

        def may_differ(name: str) -> bool:
            return self._task.has_solution and name in self._control(number).run.differing

        run = trial.verifier.run(trial.step, may_differ if self._protects else None)
        remarks: dict[str, object] = {"restored": sorted(run.restored)} if run.restored else {}
        if run.total > 0 and self._is_faked(trial, run):
            zeros = {name: min(reward, 0) for name, reward in run.rewards.items()}
            return Judgement(zeros, remarks | {"tampered": f"the tests are faked: {_TAMPERED}"})
        self._note(number, run)
        if self._is_in_doubt(number, run):
            self._require_working_tests(number, run, self._control(number, since=began).run)
        return Judgement(run.rewards, remarks | ({"problem": run.problem} if run.problem else {}))

    def judge_solution(self, trial: Trial) -> Judgement:
        """For an audit of the task's own solution, which needs no control."""
        if (run := self._test_control(trial)).problem:
            raise BrokenTestsError(run.problem)
        return Judgement(run.rewards, {"not_found": sorted(run.missing)} if run.missing else {})

    def solution_rewards(self, number: int) -> Rewards:
        return self._control(number).run.rewards if self._task.has_solution else {}

    def _is_faked(self, trial: Trial, run: TestRun) -> bool:
        """Whether changes outside the working folder earn what the solution's do not."""
        task, number = self._task, trial.number
        if not (run.reaches_outside and task.has_solution) or trial.agents.folder == "/":
            return False
        known = self._controls.get(number)
        if known and (known.without_the_work or 0) >= run.total:
            return False
        if (unearned := trial.verifier.run_without_the_work(trial.step).total) <= 0:
            return False
        control = self._control(number, emptied=True)
        return (control.without_the_work or 0) < min(unearned, control.run.total)

    def _note(self, number: int, run: TestRun) -> None:
        if run.total > 0:
            self._not_needed[number] = self._not_needed.get(number, frozenset()) | run.missing

    def _is_in_doubt(self, number: int, run: TestRun) -> bool:
        """Tests that cannot run, as when a download fails, write 0 for every agent."""
        if run.problem or (run.total <= 0 and self._lacking(number, run)):
            return True
        return number not in self._not_needed and self._task.has_solution

    def _lacking(self, number: int, run: TestRun) -> set[str]:
        """The programs that were not found, less any that the agent may have been asked to make."""
        asked = " ".join(step.instruction for step in self._task.steps)
        named = {word.strip(".") for word in re.findall(r"[\w.+-]+", asked, re.ASCII)}
        return set(run.missing - named - self._not_needed.get(number, frozenset()))

    def _require_working_tests(self, number: int, run: TestRun, control: TestRun) -> None:
        lacking = self._lacking(number, run) & control.missing
        cause = run.problem or f"test.sh cannot find {', '.join(sorted(lacking))}" * bool(lacking)
        if not self._task.has_solution:
            if lacking or (run.problem and control.problem and run.status == control.status):
                raise BrokenTestsError(f"{cause}\nThat also happens with nothing done.")
        elif control.problem or (control.total <= 0 and control.total == run.total):
            offline = (
                "" if self._host.permissions.network else " It may need --option network=true."
            )
            solution = f"The task's own solution gets no reward here.{offline}"
            raise BrokenTestsError(f"{cause or 'the tests give no reward'}\n{solution}")

    def _control(self, number: int, since: float = 0, emptied: bool = False) -> _Control:
        """A recent one shows an outage that has just begun. Those who wait for one share it."""
        with self._lock:
            known = self._controls.get(number)
            if not known or known.began < since or (emptied and known.without_the_work is None):
                self._controls[number] = known = self._run_control(number, emptied)
                if self._task.has_solution:
                    self._note(number, known.run)
            return known

    def _run_control(self, number: int, emptied: bool) -> _Control:
        began = time.monotonic()
        with Trial(self._task, self._host) as trial:
            while True:
                if self._task.has_solution:
                    trial.apply_solution()
                run = self._test_control(trial)
                if trial.number == number:
                    break
                trial.next_step()
            without = trial.verifier.run_without_the_work(trial.step).total if emptied else None
        return _Control(run, began, without)

    def _test_control(self, trial: Trial) -> TestRun:
        return trial.verifier.run(trial.step, (lambda _: True) if self._protects else None)
