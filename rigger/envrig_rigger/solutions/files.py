"""Reads `--solutions`: lines that a user wrote, the output of `envrig solve`, or an export."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, field_validator

from envrig import Action, SetupError
from envrig.protocol import json_fields
from envrig.protocol.replay import CHECK_GROUP
from envrig_common.json_lines import json_lines, parse_line

VERSION = 2
_MOST_FOR_A_TASK = 4


class ActionFields(BaseModel, extra="forbid"):
    """An action in a file. A misspelled `args` is refused, and not taken for no arguments."""

    tool: str
    args: dict[str, Any] | None = None

    @field_validator("args")
    @classmethod
    def _can_be_sent(cls, args: dict[str, Any] | None) -> dict[str, Any] | None:
        json_fields.dump(args or {})  # Python reads NaN and Infinity, which JSON lacks.
        return args

    @property
    def action(self) -> Action:
        return Action(self.tool, self.args or {})


class LineHead(BaseModel, coerce_numbers_to_str=True):
    """What every kind of line may say of its task."""

    task: str
    env: str | None = None
    seed: int | None = None
    held_out: bool = False


class _Listed(LineHead):
    """A line that lists its actions. `solve` writes null for a task that it did not solve."""

    actions: list[ActionFields] | None


class _Sent(ActionFields):
    """An exported action. It has `raw_args` if its arguments were no JSON object."""

    raw_args: str | None = None


class _Call(BaseModel):
    """An exported call of the environment. A Reset has no action."""

    leg: int = 0
    action: _Sent | None = None


class _Step(BaseModel):
    """An exported step, from the environment's side."""

    calls: list[_Call]


class _Exported(LineHead):
    """An episode as `envrig export` writes it."""

    group: str | None = None
    verdict: dict[str, Any] | None
    reset: _Step
    steps: list[_Step]

    @property
    def actions(self) -> list[ActionFields] | None:
        """All that reached the task's environment, the harness's actions too, if that passed."""
        if not (self.verdict and self.verdict.get("success")) or self.group == CHECK_GROUP:
            return None
        calls = (call for step in (self.reset, *self.steps) for call in step.calls)
        sent = (call.action for call in calls if call.action and not call.leg)
        return [action for action in sent if action.raw_args is None]


@dataclass(frozen=True)
class ListedSolution:
    """Actions that a line gives for a task. No replay has checked them yet."""

    line: int
    env: str | None
    seed: int | None
    actions: list[Action]


class SolutionFile:
    """A file's solutions by task. Raises SetupError, with the line, if it cannot be read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_task: dict[str, list[ListedSolution]] = {}
        for number, fields in versioned_lines(path):
            is_exported = "steps" in fields and "actions" not in fields
            kind: type[_Exported | _Listed] = _Exported if is_exported else _Listed
            line = parse_line(kind, fields, f"{path}:{number}")
            if line.held_out or (listed := line.actions) is None:
                continue
            new = ListedSolution(number, line.env, line.seed, [each.action for each in listed])
            own = self._by_task.setdefault(line.task, [])
            alike = [old.actions for old in own if (old.env, old.seed) == (new.env, new.seed)]
            if len(alike) < _MOST_FOR_A_TASK and new.actions not in alike:
                own.append(new)

    def tasks(self, env: str) -> set[str]:
        return {task for task in self._by_task if self.for_task(env, task, 0)}

    def for_task(self, env: str | None, task: str, seed: int) -> list[ListedSolution]:
        """A few to try. Those for other seeds come last, since many tasks ignore their seed."""
        own = (
            listed
            for listed in self._by_task.get(task, [])
            if env is None or listed.env in (None, env)
        )
        return sorted(own, key=lambda listed: listed.seed not in (None, seed))[:_MOST_FOR_A_TASK]


def versioned_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """As `json_lines`, and refuses a line of a later version. Version 2 only added keys."""
    for number, fields in json_lines(path):
        if (version := fields.get("version", VERSION)) not in range(1, VERSION + 1):
            reads = f"this envrig reads {VERSION}"
            raise SetupError(f"{path}:{number} has version {version!r}, and {reads}")
        yield number, fields
