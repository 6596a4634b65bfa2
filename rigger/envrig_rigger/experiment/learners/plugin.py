"""A user's own learner class."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

from envrig import AsyncEpisode, EnvironmentInfo, SetupError
from envrig_rigger.experiment.config import CustomConfig
from envrig_rigger.experiment.learners.base import RolloutGroup, RolloutLearner
from envrig_rigger.learner import Learner, TrainingRollout, TrainingStep
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.policies.base import Player
from envrig_rigger.policies.plugin import PluginPolicy, as_policy_fault
from envrig_rigger.support.files import make_empty_folder
from envrig_rigger.support.user_code import call_plugin, load_plugin

_METHODS = {"policy": "tools, seed", "learn": "groups", "save": "folder", "load": "folder"}


def load_learner(config: CustomConfig, imitates: bool = False) -> type:
    """Raises SetupError unless the class has all that the experiment will call."""
    for method, parameters in (_METHODS | ({"imitate": "examples"} if imitates else {})).items():
        cls = load_plugin(config.class_, method, parameters, "env", "seed", *config.options)
    if imitates and getattr(cls, "imitate", None) is Learner.imitate:
        raise SetupError(f"for a warm start, {config.class_} must define imitate(self, examples)")
    return cls


class PluginLearner(RolloutLearner):
    """Hands rollouts to a `Learner` as public values, each with the policy that played it."""

    def __init__(self, learner: Any, concurrency: int) -> None:
        self._learner = learner
        self._name = type(learner).__name__
        self._player = PluginPolicy(learner.policy, self._name, concurrency)
        self._policies: dict[str, Any] = {}
        """By episode, since the last update."""

    @classmethod
    async def build(
        cls, config: CustomConfig, info: EnvironmentInfo, seed: int, concurrency: int
    ) -> Self:
        build = partial(load_learner(config), env=info, seed=seed, **config.options)
        with as_policy_fault(config.class_):
            return cls(await call_plugin(build), concurrency)

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        self._policies[episode.id], player = await self._player.begin(episode, seed)
        return player

    async def learn(self, groups: Sequence[RolloutGroup]) -> None:
        public = [list(map(self._public, group)) for group in groups if group]
        self._policies.clear()
        if public:
            await self._call("learn", public)

    async def imitate(self, examples: Sequence[Rollout]) -> None:
        await self._call("imitate", list(map(self._public, examples)))

    async def save(self, folder: Path) -> None:
        make_empty_folder(folder)
        await self._call("save", folder)

    async def restore(self, saved: Any, folder: Path) -> None:
        await self._call("load", folder)

    async def aclose(self) -> None:
        await self._player.aclose()

    async def _call(self, method: str, argument: object) -> None:
        with as_policy_fault(f"{self._name}.{method}"):
            await call_plugin(partial(getattr(self._learner, method), argument))

    def _public(self, rollout: Rollout) -> TrainingRollout:
        assert rollout.first is not None
        assert rollout.verdict is not None
        turns = zip(rollout.turns, rollout.tools, strict=True)
        return TrainingRollout(
            task=(rollout.draw or rollout.assignment).task,
            history=rollout.history,
            first=rollout.first,
            steps=tuple(TrainingStep(tools, move.action, step) for (move, step), tools in turns),
            verdict=rollout.verdict,
            policy=self._policies.get(rollout.episode_id or ""),
        )
