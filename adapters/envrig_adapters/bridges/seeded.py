"""What the bridges share: tasks that are seeds, and a verdict from rewards."""

import math
import operator
import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from envrig import SetupError, Task, Verdict
from envrig.values import Replay
from envrig_server import Environment

# Held-out tasks are seeded from here, so that no value of the option `train` reaches them.
FIRST_TEST_SEED = 1_000_000
_COMPARISON = re.compile(r"(return|reward)\s*(>=|>)\s*(-?[0-9]+\.?[0-9]*)")
_FORMS = "write return>=N, reward>N (the last one), terminated, or info.KEY"


def seed_tasks(train: int, test: int, first_test: int = FIRST_TEST_SEED) -> list[Task]:
    seeds = {"train": range(min(train, first_test)), "test": range(first_test, first_test + test)}
    return [Task(str(seed), split, data=seed) for split in seeds for seed in seeds[split]]


class RewardVerifier:
    """Gives a verdict for an interface that has only rewards.

    The score is the episode's return, and the option `success` says what counts as a success.
    """

    def __init__(self, success: str | None, grader: str, advice: str = "") -> None:
        self._success = success = (success or "").strip()
        if not (_COMPARISON.fullmatch(success) or re.fullmatch(r"terminated|info\..+", success)):
            problem = f"success={success} is not understood" if success else "it has no verdict"
            raise SetupError(f"{problem}; for --option success=RULE, {_FORMS}{advice}")
        self._grader = grader
        self._rewards: list[float] = []
        self._terminated = False
        self._info: Mapping[str, Any] = {}

    def add(self, reward: Any, terminated: Any, info: Mapping[str, Any]) -> float:
        self._rewards.append(float(reward))
        self._terminated, self._info = bool(terminated), info
        return self._rewards[-1]

    def verdict(self) -> Verdict:
        total = math.fsum(self._rewards)
        details = {"grader": self._grader, "success_if": self._success}
        return Verdict(bool(self._rewards) and self._holds(total), total, details)

    def _holds(self, total: float) -> bool:
        if match := _COMPARISON.fullmatch(self._success):
            value = total if match[1] == "return" else self._rewards[-1]
            return bool((operator.ge if match[2] == ">=" else operator.gt)(value, float(match[3])))
        if self._success == "terminated":
            return self._terminated
        key = self._success.removeprefix("info.")
        # A missing key is probably misspelt, so it is a fault and not the agent's failure.
        if key not in self._info and self._terminated:
            raise KeyError(f"the last step's info has no {key!r}, only {sorted(self._info)}")
        return bool(self._info.get(key))


class RewardBridge(Environment):
    """The options, tasks and verdict of a bridge to an interface that has only rewards."""

    _verifier: RewardVerifier

    def __init__(
        self,
        success: str | None = None,
        train: NonNegativeInt = 200,
        test: NonNegativeInt = 50,
        max_steps: PositiveInt | None = None,
        kwargs: dict[str, Any] | None = None,
        instructions: str | None = None,
        replay: Replay | None = None,
    ) -> None:
        self._counts, self._kwargs = (train, test), kwargs or {}
        self.max_steps, self.instructions = max_steps, instructions
        self._prepare(success)
        self.replay = replay or self.replay

    @abstractmethod
    def _prepare(self, success: str | None) -> None:
        """Sets `_verifier`, and any defaults that depend on the interface."""

    def tasks(self) -> list[Task]:
        return seed_tasks(*self._counts)

    def verify(self) -> Verdict:
        return self._verifier.verdict()


class GameBridge(RewardBridge):
    """A bridge to a registry of text games, which give a reward of 1 for a win."""

    env_id: str
    # The games seed the global generators, so episodes in one process would disturb each other.
    isolation = "process"

    def __init__(
        self,
        success: str = "reward>=1",
        train: NonNegativeInt = 200,
        test: NonNegativeInt = 50,
        max_steps: PositiveInt | None = None,
        kwargs: dict[str, Any] | None = None,
        replay: Replay = "exact",
    ) -> None:
        super().__init__(success, train, test, max_steps, kwargs, replay=replay)
