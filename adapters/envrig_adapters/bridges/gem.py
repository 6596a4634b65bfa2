"""The bridge `gem:ID`, which serves an environment of the package `gem-llm`."""

import concurrent.futures
import contextlib
import copy
import dataclasses
import functools
import importlib
import types
from importlib import metadata
from typing import Any, ClassVar

from envrig import Outcome, SetupError, Task
from envrig.errors import suggest
from envrig_adapters.bridges.games import GameBridge, state_of
from envrig_adapters.bridges.rewards import RewardVerifier
from envrig_adapters.sandbox.calls import SandboxedCalls
from envrig_adapters.shared.blame import is_agents_failure_sync, lost, well_formed
from envrig_adapters.shared.needs import extra, require
from envrig_server import Environment, tool

_WELL_FORMED = "```python\nprint(1)\n```\n" + well_formed("1")
# GEM runs a dozen tests of a program, five at a time, for up to 10 seconds and up to twice.
_GRADER_SECONDS = 90.0


def bridge(env_id: str) -> type[Environment]:
    base = GEM if env_id.startswith("game:") else GEMQuestions
    return type(f"gem:{env_id}", (base,), {"env_id": env_id})


class GEM(GameBridge):
    """Give each answer to the tool `act`, in the form that the task asks for."""

    def _prepare(self, success: str | None) -> None:
        self._verifier = RewardVerifier(success, f"gem-llm {metadata.version('gem-llm')}")

    @classmethod
    def setup(cls) -> None:
        _spec(cls.env_id)

    def tasks(self) -> list[Task]:
        game = self._start(0)[0]

        def problem(seed: int) -> object:
            game.reset(seed=seed)
            return state_of(game)

        return self._seeds.tasks_sync(problem)

    def reset(self, task: Task, seed: int) -> str:
        self._seed = task.data
        self._moves: list[str] = []
        self._env, self.statement, info = self._start(task.data)
        return _full_text(self.statement, info)

    @tool
    def act(self, text: str) -> Outcome:
        """Give your answer for this turn."""
        from gem.utils.constants import TERMINAL_STATE

        try:
            seen, reward, terminated, truncated, info = self._step(text)
        except Exception:
            if not self._is_agents_failure(text):
                raise
            self._env = self._replayed()
            return lost(self._record(min(self._forfeit(), 0), False, True, {}))
        self._moves.append(text)
        # GEM sets both flags at a game's limit on turns, and also once a question is answered.
        terminated = terminated and (not truncated or seen == TERMINAL_STATE)
        reward = self._record(reward, terminated, truncated, info)
        shown = _full_text(seen, info)
        return Outcome(shown, reward=reward, terminated=terminated, truncated=truncated)

    def _step(self, text: str) -> Any:
        return self._env.step(text)

    def _is_agents_failure(self, text: str) -> bool:
        controls = [self._env.sample_random_action()]
        return is_agents_failure_sync(lambda move: self._replayed().step(move), text, controls)

    def _forfeit(self) -> float:
        """GEM's own reward for an answer that it cannot parse."""
        return float(self._env.step("")[1])

    def _start(self, seed: int) -> tuple[Any, Any, dict[str, Any]]:
        import gem
        from gem.utils.seeding import set_seed

        # Constructors use the global generators, and those that read a data set take a `seed`.
        set_seed(seed)
        env = gem.make(self.env_id, **{"seed": seed} | self._arguments())
        return env, *env.reset(seed=seed)

    def _arguments(self) -> dict[str, Any]:
        return self._kwargs

    def _replayed(self) -> Any:
        env = self._start(self._seed)[0]
        for move in self._moves:
            env.step(move)
        return env


class GEMQuestions(GEM):
    """Give each answer to the tool `act`, in the form that the task asks for."""

    _sandbox: ClassVar[SandboxedCalls | None] = None

    @classmethod
    def setup(cls, sandbox: bool = True) -> None:
        """Prepares the grader, in a sandbox.

        With `sandbox=false` the grader, which may evaluate an answer as Python, runs on the server.
        """
        module = _spec(cls.env_id).entry_point.partition(":")[0]
        if sandbox:
            cls._sandbox = SandboxedCalls(module, _GRADER_SECONDS, _REDUCERS)

    def tasks(self) -> list[Task]:
        if not self.env_id.startswith("eval:"):
            return self._seeds.tasks_sync(lambda seed: self._start(seed)[1])
        # These are benchmarks' test sets, so every question is held out.
        every_seed = dataclasses.replace(self._seeds, compare=False).tasks_sync(str)
        return [dataclasses.replace(task, split="test") for task in every_seed]

    def _arguments(self) -> dict[str, Any]:
        # A pool of processes for each question would never be closed, and cannot enter a sandbox.
        arguments = self._kwargs | {"use_mp": False}
        name = (_spec(self.env_id).kwargs | arguments).get("dataset_name")
        return arguments | {"dataset": _dataset(name)} if name else arguments

    def _step(self, text: str) -> Any:
        if not self._sandbox:
            return self._env.step(text)
        # Grading needs only the current question.
        grader = copy.copy(self._env)
        grader.dataset = None
        return self._sandbox.call(grader.step, text, _WELL_FORMED)

    def _is_agents_failure(self, text: str) -> bool:
        return is_agents_failure_sync(self._step, text, [_WELL_FORMED], rounds=1)

    def _forfeit(self) -> float:
        # Graders that raise for a missing answer give 0 for a wrong one.
        with contextlib.suppress(Exception):
            return super()._forfeit()
        return 0.0


_REDUCERS = {
    types.GeneratorType: lambda _: (tuple, ()),
    concurrent.futures.ThreadPoolExecutor: lambda pool: (type(pool), (pool._max_workers,)),
}


@functools.cache
def _dataset(name: str) -> Any:
    """GEM would load it again for each question."""
    from datasets import load_dataset

    return load_dataset(name)


def _spec(env_id: str) -> Any:
    require([extra("gem", "gem")])
    importlib.import_module("gem.envs")
    known = importlib.import_module("gem.envs.registration").ENV_REGISTRY
    if env_id not in known:
        raise SetupError(f"GEM has no environment {env_id!r}; {suggest(env_id, known)}")
    return known[env_id]


def _full_text(text: Any, info: dict[str, Any]) -> str:
    """Joins the text with the info's prefix and suffix, where many games draw their board."""
    return "\n".join(filter(None, [info.get("prefix"), str(text), info.get("suffix")]))
