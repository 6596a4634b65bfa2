"""A verdict for interfaces that have only rewards, and the options that their bridges share."""

import math
import operator
import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from envrig import SetupError, Verdict
from envrig.values import Replay
from envrig_adapters.bridges.seeds import Seeds
from envrig_server import Environment

LOSS = -1.0
"""The usual reward for losing, which stands in where an environment gives none of its own."""
_COMPARISON = re.compile(r"(return|reward)\s*(>=|>)\s*(-?[0-9]+\.?[0-9]*)")
_FORMS = "write return>=N, reward>N (the last one), terminated, or info.KEY"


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

    @property
    def total(self) -> float:
        return math.fsum(self._rewards)

    def add(self, reward: Any, terminated: Any, info: Mapping[str, Any]) -> float:
        self._rewards.append(float(reward))
        self._terminated, self._info = bool(terminated), info
        return self._rewards[-1]

    def verdict(self, finished: bool) -> Verdict:
        details = {"grader": self._grader, "success_if": self._success}
        return Verdict(bool(self._rewards) and self._holds(finished), self.total, details)

    def forfeited(self, forfeit: float) -> Verdict:
        """The verdict on an episode that was given up, which may cost and never pays."""
        forfeit = min(forfeit, 0.0)
        details = self.verdict(finished=False).details | {"forfeit": forfeit}
        return Verdict(False, self.total + forfeit, details)

    def _holds(self, finished: bool) -> bool:
        if match := _COMPARISON.fullmatch(self._success):
            value = self.total if match[1] == "return" else self._rewards[-1]
            meets, bar = operator.ge if match[2] == ">=" else operator.gt, float(match[3])
            # Stopping early must not be a way to stay above a bar that doing nothing meets.
            return meets(value, bar) and (finished or not meets(0.0, bar))
        if self._success == "terminated":
            return self._terminated
        key = self._success.removeprefix("info.")
        # A missing key is probably misspelt, so it is a fault and not the agent's failure.
        if key not in self._info and self._terminated:
            raise KeyError(f"the last step's info has no {key!r}, only {sorted(self._info)}")
        return bool(self._info.get(key))


class RewardBridge(Environment):
    """The options and the verdict of a bridge to an interface that has only rewards."""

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
        compare_seeds: bool = True,
    ) -> None:
        """Takes the options of an episode.

        Args:
            success: What counts as a success. `return>=N` and `return>N` test the sum of the
                rewards, and `reward>=N` and `reward>N` the last one. `terminated` holds if the
                environment ended the episode and did not just cut it off. `info.KEY` reads the last
                step's `info`, or OpenEnv's observation and metadata. A bar that doing nothing meets
                counts only once the episode has ended.
            train: The number of training seeds, which count from 0.
            test: The number of held-out seeds, which count from 1,000,000.
            max_steps: The step limit. By default it is Gymnasium's, and otherwise there is none.
            kwargs: Arguments for the package's `make`, or for OpenEnv's `reset`.
            instructions: The agent's instructions.
            replay: Overrides the bridge's own claim. "never" also forbids the replays that tell
                whose failure an exception is, so that each one is a fault.
            compare_seeds: Whether to generate every task at the start, so that no problem is in
                both splits. If you know that your seeds differ, false keeps them all and starts
                sooner.
        """
        self._seeds, self._kwargs = Seeds(train, test, compare_seeds), kwargs or {}
        self.max_steps, self.instructions = max_steps, instructions
        self._steps, self._ended = 0, False
        self._may_replay = replay != "never"
        self._prepare(success)
        self.replay = replay or self.replay

    @abstractmethod
    def _prepare(self, success: str | None) -> None:
        """Sets `_verifier`, and any defaults that depend on the interface."""

    @abstractmethod
    def _forfeit(self) -> float:
        """What giving up here costs, so that it pays no better than playing on."""

    def _record(self, reward: Any, terminated: Any, truncated: Any, info: Any) -> float:
        """Notes a step that the environment has taken."""
        reward = self._verifier.add(reward, terminated, info)
        self._steps += 1
        self._ended = bool(terminated or truncated)
        return float(reward)

    @property
    def _finished(self) -> bool:
        return self._ended or self._steps == self.max_steps

    def after_stage(self) -> None:
        self._steps = 0

    def verify(self) -> Verdict:
        verdict = self._verifier.verdict(self._finished)
        if self._finished or verdict.success:
            return verdict
        return self._verifier.forfeited(self._forfeit())
