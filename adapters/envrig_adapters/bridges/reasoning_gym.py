"""The bridge `reasoning-gym:NAME`, which serves one of that package's generators of questions."""

import functools
import importlib
import random
from importlib import metadata
from typing import Any, ClassVar

from pydantic import NonNegativeInt

from envrig import Outcome, SetupError, Task, Verdict
from envrig.errors import suggest
from envrig.values import Replay
from envrig_adapters.bridges.seeds import Seeds
from envrig_adapters.sandbox.calls import SandboxedCalls
from envrig_adapters.shared.blame import finite, is_agents_failure_sync
from envrig_adapters.shared.needs import extra, require
from envrig_server import Environment, tool

_GRADER_SECONDS = 15.0


def bridge(name: str) -> type[Environment]:
    return type(f"reasoning-gym:{name}", (ReasoningGym,), {"dataset": name})


class ReasoningGym(Environment):
    """Give only your final answer to the tool `answer`, in the form that the question asks for."""

    dataset: str
    answer_tool = "answer"
    max_steps = 3
    # Some generators use the global one, so episodes in one process would disturb each other.
    isolation = "process"
    _sandbox: ClassVar[SandboxedCalls | None] = None

    def __init__(
        self,
        train: NonNegativeInt = 200,
        test: NonNegativeInt = 50,
        kwargs: dict[str, Any] | None = None,
        replay: Replay = "exact",
        compare_seeds: bool = True,
    ) -> None:
        """Takes the options of an episode.

        Args:
            train: The number of training seeds, which count from 0.
            test: The number of held-out seeds, which count from 1,000,000.
            kwargs: Arguments for the package's `create_dataset`.
            replay: Overrides the bridge's own claim.
            compare_seeds: Whether to generate every task at the start, so that no problem is in
                both splits. If you know that your seeds differ, false keeps them all and starts
                sooner.
        """
        self._seeds = Seeds(train, test, compare_seeds)
        self._kwargs, self.replay = kwargs or {}, replay
        self._answer: str | None = None

    @classmethod
    def setup(cls, kwargs: dict[str, Any] | None = None, sandbox: bool = True) -> None:
        """Prepares the grader, in a sandbox.

        With `sandbox=false` the grader, which may evaluate an answer as Python, runs on the server.
        """
        require([extra("reasoning-gym", "reasoning_gym")])
        factory = importlib.import_module("reasoning_gym.factory")
        if cls.dataset not in factory.DATASETS:
            fix = suggest(cls.dataset, factory.DATASETS)
            raise SetupError(f"reasoning-gym has no dataset {cls.dataset!r}; {fix}")
        factory.create_dataset(cls.dataset, **(kwargs or {}))
        if sandbox:
            cls._sandbox = SandboxedCalls("reasoning_gym", _GRADER_SECONDS)

    def tasks(self) -> list[Task]:
        return self._seeds.tasks_sync(self._question)

    def reset(self, task: Task, seed: int) -> str:
        return self._question(task.data)

    @tool
    def answer(self, text: str) -> Outcome:
        """Give your final answer. This ends the task."""
        self._answer = text.strip()
        return Outcome("Your answer is recorded.", terminated=True)

    def apply_reference(self) -> bool:
        self._answer = self._entry["answer"]
        return self._answer is not None

    def verify(self) -> Verdict:
        details = {"grader": "reasoning-gym", "version": metadata.version("reasoning-gym")}
        if self._answer is None:
            return Verdict(False, details=details)
        try:
            score = self._score(self._answer)
        except Exception:
            # The graders use no chance, so one round tells.
            if not is_agents_failure_sync(self._score, self._answer, [self._control], rounds=1):
                raise
            return Verdict(False, details=details | {"gradable": False})
        return Verdict(score >= 1, score, details)

    @property
    def _control(self) -> str:
        """Some questions have many answers, and no reference."""
        return str(self._entry["answer"] or "")

    def _score(self, answer: str) -> float:
        score = functools.partial(self._generator.score_answer, entry=self._entry)
        found = self._sandbox.call(score, answer, self._control) if self._sandbox else score(answer)
        return finite(found)

    def _question(self, seed: int) -> str:
        from reasoning_gym import create_dataset

        # A few generators use the global one besides their own.
        random.seed(seed)
        self._generator = create_dataset(self.dataset, **self._kwargs | {"seed": seed, "size": 1})
        self._entry = self._generator[0]
        return str(self._entry["question"])
