"""`envharness:module:Class`, for bridges that were written for google-research/envharness."""

import contextlib
import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, NonNegativeInt, PositiveInt

from envrig import Action, Observation, Outcome, SetupError, Task, Tool, Verdict
from envrig.values import Replay
from envrig_adapters.bridges.seeds import Seeds
from envrig_adapters.bridges.spaces import to_json
from envrig_adapters.shared.blame import is_agents_failure_sync, lost, random_calls
from envrig_common.plugins import load_class
from envrig_server import Environment

_METHODS = ("reset", "step", "observe", "evaluate", "get_env_state", "tool_schemas")
# With these words envharness's bridges report their own failures, in what looks like a result.
_BREAKDOWNS = ("env_step_crashed", "no_container", "scorer_error")


def bridge(spec: str) -> type[Environment]:
    wrapped_class = load_class(spec)
    if missing := [name for name in _METHODS if not hasattr(wrapped_class, name)]:
        raise SetupError(f"{spec} is no envharness bridge: it lacks {missing[0]}()")
    return type(wrapped_class.__name__, (EnvHarness,), {"wrapped_class": wrapped_class})


class EnvHarness(Environment):
    """Act with the tools."""

    wrapped_class: type
    # The wrapped class may change its process's global state, so each episode has a process.
    isolation = "process"

    def __init__(
        self,
        train: NonNegativeInt = 200,
        test: NonNegativeInt = 0,
        max_steps: PositiveInt | None = None,
        kwargs: dict[str, Any] | None = None,
        reset_options: dict[str, Any] | None = None,
        instructions: str | None = None,
        replay: Replay | None = None,
        compare_seeds: bool = True,
    ) -> None:
        """Takes the options of an episode.

        Args:
            train: The number of training seeds, which count from 0.
            test: The number of held-out seeds, which follow the training ones.
            max_steps: The step limit of an episode.
            kwargs: Arguments for the wrapped class.
            reset_options: The options for its `reset`.
            instructions: The agent's instructions.
            replay: What the same actions give again. By default it is "never".
                Even so, an episode's actions are played again after an exception, to tell whose
                failure it is. Pass "never" yourself to forbid that, and each one is then a fault.
            compare_seeds: Whether to generate every task at the start, so that no problem is in
                both splits. If you know that your seeds differ, false keeps them all and starts
                sooner.
        """
        # envharness reads a seed as a task's index, so held-out seeds follow the others.
        self._seeds = Seeds(train, test, compare_seeds, first_test=train)
        self._kwargs, self._reset_options = kwargs or {}, reset_options or {}
        self._env: Any = None
        self.max_steps, self.instructions = max_steps, instructions
        self.replay, self._may_replay = replay or "never", replay != "never"

    def tasks(self) -> list[Task]:
        return self._seeds.tasks_sync(lambda seed: self._start(seed).text)

    def tools(self) -> list[Tool]:
        functions = (s.get("function", s) for s in self.wrapped_class.tool_schemas())  # type: ignore[attr-defined]
        return [
            Tool(f["name"], f.get("description", ""), f.get("parameters") or Tool("").parameters)
            for f in functions
        ]

    def reset(self, task: Task, seed: int) -> Observation:
        self._seed = task.data
        self._actions: list[Action] = []
        self._opening = self._start(task.data)
        return self._opening

    def call(self, action: Action) -> Outcome:
        try:
            outcome = self._step(action)
        except Exception:
            controls = random_calls(action, self.tools(), self._opening)
            if not (self._may_replay and is_agents_failure_sync(self._replay, action, controls)):
                raise
            # The verdict is on the state before the action, which may have left any behind.
            self._replay()
            return lost()
        self._actions.append(action)
        return outcome

    def _start(self, seed: int) -> Observation:
        # An instance that has crashed may not close either.
        with contextlib.suppress(Exception):
            self.close()
        self._env = self.wrapped_class(**self._kwargs)
        return _observation(self._env.reset(seed, dict(self._reset_options)).observation)

    def _replay(self, *more: Action) -> None:
        self._start(self._seed)
        for action in [*self._actions, *more]:
            self._step(action)

    def _step(self, action: Action) -> Outcome:
        step = self._env.step(SimpleNamespace(name=action.tool, kwargs=action.args))
        seen = _observation(step.observation)
        if seen.data.get("error") in _BREAKDOWNS:
            raise RuntimeError(seen.text)
        return Outcome(
            seen,
            reward=step.reward or 0,
            terminated=step.terminated,
            truncated=step.truncated,
            invalid=_reports_error(getattr(step, "info", None) or {}),
        )

    def after_stage(self) -> None:
        if hasattr(self._env, "notify_replay_complete"):
            self._env.notify_replay_complete()

    def observe(self) -> Observation:
        return _observation(self._env.observe())

    def contract_state(self) -> dict[str, Any]:
        return _plain(self._env.get_env_state())

    def verify(self) -> Verdict:
        result = self._env.evaluate()
        metrics = _plain(result.metrics)
        if metrics.get("reason") in _BREAKDOWNS:
            raise RuntimeError(f"its scorer failed: {metrics.get('error')}")
        return Verdict(result.success, result.score, metrics)

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()


def _reports_error(info: Mapping[str, Any]) -> bool:
    """A bridge puts its own refusal in `error`, and a tool's refusal in that tool's `result`."""
    result = info.get("result")
    return bool(info.get("error") or (isinstance(result, Mapping) and result.get("error")))


def _observation(observation: Any) -> Observation:
    return Observation(observation.text or "", data=_plain(observation.data))


def _plain(value: Any) -> dict[str, Any]:
    if isinstance(value, BaseModel):
        value = value.model_dump()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = dataclasses.asdict(value)
    elif not isinstance(value, Mapping):
        value = {k: v for k, v in getattr(value, "__dict__", {}).items() if not k.startswith("_")}
    return dict(to_json(dict(value), []))
