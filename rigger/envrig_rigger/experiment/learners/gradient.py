"""A linear softmax over hashed features, trained by the policy gradient within groups."""

import functools
import random
import statistics
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from envrig import Action, AsyncEpisode, EnvironmentInfo, Observation, SetupError, Tool, Turn
from envrig_rigger.experiment.config import GradientConfig
from envrig_rigger.experiment.learners.base import RolloutGroup, RolloutLearner
from envrig_rigger.experiment.learners.choice_readers import GridReader, WordReader
from envrig_rigger.experiment.learners.decisions import Decision, FeatureReader, Pick
from envrig_rigger.experiment.learners.tool_reader import ToolReader
from envrig_rigger.play.rollouts import Rollout, history_of
from envrig_rigger.policies.base import Player, PolicyMove

Places = NDArray[np.int64]
Numbers = NDArray[np.float64]
_BITS = 20
_MIXER = np.uint64(0x9E3779B97F4A7C15)
# AdaGrad's sum begins here, or the first sight of a rare feature would take a full step.
_DAMPING = 0.03
_MOST_VALUES_KNOWN = 16


class GradientLearner(RolloutLearner):
    """Samples each decision that its reader puts, and learns by AdaGrad."""

    def __init__(self, config: GradientConfig) -> None:
        self._config = config
        self._weights = np.zeros(1 << _BITS)
        self._squares = np.zeros(1 << _BITS)
        self._known: dict[str, list[Any]] = {}

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        if not (episode.observation.choices or episode.draw or self._config.features == "tools"):
            raise SetupError(f"{info.name} lists no `choices`; use `features: tools` here")
        chance = random.Random(seed)
        reader, seen, last = self._begin(history_of(episode), episode.tools)

        def pick(decision: Decision) -> Any:
            chances = self._chances(decision, _features(decision))
            return chance.choices(decision.options, chances.tolist())[0]

        async def play() -> PolicyMove | None:
            nonlocal last
            now = episode.observation if episode.steps else seen
            last = reader.decide(now, last, episode.tools, pick)
            return PolicyMove(last) if last else None

        return play

    async def learn(self, groups: Sequence[RolloutGroup]) -> None:
        # All gradients come before any update, since the rollouts used the present weights.
        for gradient in [self._gradient(_advantages(group)) for group in groups if _varies(group)]:
            self._update(*gradient)

    async def imitate(self, examples: Sequence[Rollout]) -> None:
        for example in examples:
            for decision, taken in self._decisions(example):
                if decision.slot and taken not in decision.options:
                    known = self._known.setdefault(decision.slot, [])
                    if len(known) < _MOST_VALUES_KNOWN and taken not in known:
                        known.append(taken)
            self._update(*self._gradient([(example, 1)]))

    async def save(self, folder: Path) -> Any:
        (used,) = self._squares.nonzero()
        columns = used, self._weights[used], self._squares[used]
        return [*(column.tolist() for column in columns), self._known]

    async def restore(self, saved: Any, folder: Path) -> None:
        # An older release saved no values.
        used, weights, squares, *known = saved
        self._weights[used], self._squares[used] = weights, squares
        self._known = dict(*known)

    def _begin(
        self, history: Sequence[Turn], tools: Sequence[Tool]
    ) -> tuple[FeatureReader, Observation, Action | None]:
        """A reader that has followed the shown Stages, with their last result and action."""
        seen, last = history[0].observation, None
        reader: FeatureReader
        if self._config.features == "tools":
            reader = ToolReader(seen, self._known)
        else:
            reader = GridReader(seen) if self._config.features == "grid" else WordReader(seen)
        for turn in history[1:]:
            assert turn.action is not None
            reader.decide(seen, last, tools, _following(turn.action, []))
            seen, last = turn.observation, turn.action
        return reader, seen, last

    def _decisions(self, rollout: Rollout) -> list[tuple[Decision, Any]]:
        """Each decision of the rollout, with the option that it took."""
        made: list[tuple[Decision, Any]] = []
        if rollout.turns:
            reader, seen, last = self._begin(rollout.history, rollout.tools[0])
            for (move, step), tools in zip(rollout.turns, rollout.tools, strict=True):
                reader.decide(seen, last, tools, _following(move.action, made))
                seen, last = step.observation, move.action
        return made

    def _chances(self, decision: Decision, features: Places) -> Numbers:
        scores = decision.scale * self._weights[features].sum(axis=1) + np.array(decision.priors)
        odds: Numbers = np.exp(scores - scores.max())
        return odds / float(odds.sum())

    def _gradient(self, weighted: Iterable[tuple[Rollout, float]]) -> tuple[Places, Numbers]:
        """The features concerned, and each one's slope."""
        places, slopes = [np.zeros(0, np.int64)], [np.zeros(0)]
        for rollout, weight in weighted:
            for decision, taken in self._decisions(rollout):
                if taken not in decision.options:  # An example may do what is not on offer.
                    continue
                features = _features(decision)
                slope = -self._chances(decision, features)
                slope[decision.options.index(taken)] += 1
                # This divides by the length's root, or long failures would drown short successes.
                slope *= decision.scale * weight / len(rollout.turns) ** 0.5
                places.append(features.ravel())
                slopes.append(slope.repeat(features.shape[1]))
        features, positions = np.unique(np.concatenate(places), return_inverse=True)
        return features, np.bincount(positions, np.concatenate(slopes)).astype(np.float64)

    def _update(self, features: Places, gradient: Numbers) -> None:
        self._squares[features] += gradient**2
        scale = np.sqrt(self._squares[features] + _DAMPING)
        self._weights[features] += self._config.rate * gradient / scale


def _following(action: Action, made: list[tuple[Decision, Any]]) -> Pick:
    """Picks what the action did, and lists each decision in `made`."""

    def pick(decision: Decision) -> Any:
        made.append((decision, taken := decision.taken_by(action)))
        return taken

    return pick


def _advantages(group: RolloutGroup) -> Iterator[tuple[Rollout, float]]:
    baseline = statistics.fmean(map(_score, group))
    return ((rollout, _score(rollout) - baseline) for rollout in group)


def _features(decision: Decision) -> Places:
    """A row for each option, with the place of each of its weights."""
    of_facts = np.array([_hash(fact) for fact in decision.facts], np.uint64)
    of_names = np.array([[_hash(name) << 32 for name in own] for own in decision.names], np.uint64)
    mixed = (of_names[:, :, None] | of_facts) * _MIXER >> np.uint64(64 - _BITS)
    return mixed.reshape(len(decision.names), -1).astype(np.int64)


@functools.lru_cache(1 << 16)
def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


def _score(rollout: Rollout) -> float:
    assert rollout.verdict is not None
    return rollout.verdict.score


def _varies(group: RolloutGroup) -> bool:
    return len(set(map(_score, group))) > 1
