"""The bridge `reasoning-gym:NAME`, which serves one of that package's generators of questions."""

import importlib
import random
from importlib import metadata
from typing import Any

from pydantic import NonNegativeInt

from envrig import Outcome, SetupError, Task, Verdict
from envrig.errors import suggest
from envrig.values import Replay
from envrig_adapters.bridges.seeded import seed_tasks
from envrig_adapters.shared.needs import extra, require
from envrig_server import Environment, tool


def bridge(name: str) -> type[Environment]:
    return type(f"reasoning-gym:{name}", (ReasoningGym,), {"dataset": name})


class ReasoningGym(Environment):
    """Give only your final answer to the tool `answer`, in the form that the question asks for."""

    dataset: str
    answer_tool = "answer"
    max_steps = 3
    # Some graders evaluate the answer, which may take for ever. Only a process can be stopped.
    isolation = "process"

    def __init__(
        self,
        train: NonNegativeInt = 200,
        test: NonNegativeInt = 50,
        kwargs: dict[str, Any] | None = None,
        replay: Replay = "exact",
    ) -> None:
        self._counts, self._kwargs, self.replay = (train, test), kwargs or {}, replay
        self._answer: str | None = None

    @classmethod
    def setup(cls, kwargs: dict[str, Any] | None = None) -> None:
        require([extra("reasoning-gym", "reasoning_gym")])
        factory = importlib.import_module("reasoning_gym.factory")
        if cls.dataset not in factory.DATASETS:
            fix = suggest(cls.dataset, factory.DATASETS)
            raise SetupError(f"reasoning-gym has no dataset {cls.dataset!r}; {fix}")
        factory.create_dataset(cls.dataset, **(kwargs or {}))

    def tasks(self) -> list[Task]:
        return seed_tasks(*self._counts)

    def reset(self, task: Task, seed: int) -> str:
        from reasoning_gym import create_dataset

        # A few generators use the global one besides their own.
        random.seed(task.data)
        self._generator = create_dataset(
            self.dataset, **self._kwargs | {"seed": task.data, "size": 1}
        )
        self._entry = self._generator[0]
        return str(self._entry["question"])

    @tool
    def answer(self, text: str) -> Outcome:
        """Give your final answer. This ends the task."""
        self._answer = text.strip()
        return Outcome("Your answer is recorded.", terminated=True)

    def apply_reference(self) -> bool:
        self._answer = self._entry["answer"]
        return self._answer is not None

    def verify(self) -> Verdict:
        score = float(self._generator.score_answer(self._answer, self._entry))
        details = {"grader": "reasoning-gym", "version": metadata.version("reasoning-gym")}
        return Verdict(score >= 1, score, details)
