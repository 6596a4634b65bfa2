"""A stronger policy, which plays the tasks that no other source has solved."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from envrig.chat.faults import EndpointUnavailable
from envrig_common.plugins import is_python_file
from envrig_rigger.options import SolutionOptions
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.report import SolutionReport


class TeacherUnavailable(Exception):
    """The teacher cannot play now. This says nothing of the task, so it is not remembered."""


class Teacher:
    """Plays in the check group, so that no rigger takes its rollouts for the agent's.

    With `is_optional`, an outage of its endpoint is TeacherUnavailable, and does not stop the run.
    """

    def __init__(
        self, policy: RolloutPolicy, options: SolutionOptions, is_optional: bool = False
    ) -> None:
        self.rollouts = options.teacher_rollouts
        self.identity = _identity(options)
        self._policy = policy
        self._is_optional = is_optional
        self._tokens_charged = 0

    async def play(
        self, runner: EpisodeRunner, record: TaskRecord, attempt: int, report: SolutionReport
    ) -> dict[str, Any]:
        """One rollout, as JSON: its `actions` if it passed, and its `fault` if it had one."""
        if self._policy.exhausted:
            raise TeacherUnavailable("its token budget is spent")
        try:
            trace = await runner.trace(await runner.check(self._policy, record, None, attempt))
        except EndpointUnavailable as outage:
            raise TeacherUnavailable(outage.message) if self._is_optional else outage from None
        finally:
            tokens = self._policy.tokens - self._tokens_charged
            self._tokens_charged += tokens
            report.charge(teacher_rollouts=1, teacher_tokens=tokens)
        if trace.fault and self._policy.exhausted:
            raise TeacherUnavailable("its token budget is spent")
        actions = list(map(asdict, trace.actions)) if trace.success else None
        return {"actions": actions, "fault": trace.fault}


def _identity(options: SolutionOptions) -> str:
    """A hash of what decides how it plays, so that another teacher is asked afresh."""
    spec, chat = options.teacher or "", options.teacher_chat
    file = Path(spec.rpartition(":")[0] or spec)
    code = file.read_bytes() if is_python_file(file.name) and file.is_file() else b""
    model = chat.model.base_url, sorted(chat.model.sampling.items()), chat.prompt, chat.plain_text
    return hashlib.sha256(repr((spec, code, model)).encode()).hexdigest()[:16]
