"""The bridge `gem:ID`, which serves an environment of the package `gem-llm`."""

import importlib
from importlib import metadata
from typing import Any

from envrig import Outcome, SetupError, Task
from envrig.errors import suggest
from envrig_adapters.bridges.seeded import GameBridge, RewardVerifier
from envrig_adapters.shared.needs import extra, require
from envrig_server import Environment, tool


def bridge(env_id: str) -> type[Environment]:
    return type(f"gem:{env_id}", (GEM,), {"env_id": env_id})


class GEM(GameBridge):
    """Give each answer to the tool `act`, in the form that the task asks for."""

    def _prepare(self, success: str | None) -> None:
        self._verifier = RewardVerifier(success, f"gem-llm {metadata.version('gem-llm')}")

    @classmethod
    def setup(cls) -> None:
        require([extra("gem", "gem")])
        importlib.import_module("gem.envs")
        known = importlib.import_module("gem.envs.registration").ENV_REGISTRY
        if cls.env_id not in known:
            raise SetupError(f"GEM has no environment {cls.env_id!r}; {suggest(cls.env_id, known)}")

    def reset(self, task: Task, seed: int) -> str:
        import gem
        from gem.utils.seeding import set_seed

        # Constructors use the global generators, and those that read a data set take a `seed`.
        set_seed(task.data)
        self._env = gem.make(self.env_id, **{"seed": task.data} | self._kwargs)
        self.statement, info = self._env.reset(seed=task.data)
        return _full_text(self.statement, info)

    @tool
    def act(self, text: str) -> Outcome:
        """Give your answer for this turn."""
        from gem.utils.constants import TERMINAL_STATE

        seen, reward, terminated, truncated, info = self._env.step(text)
        # GEM sets both flags at a game's limit on turns, and also once a question is answered.
        terminated = terminated and (not truncated or seen == TERMINAL_STATE)
        reward = self._verifier.add(reward, terminated, info)
        shown = _full_text(seen, info)
        return Outcome(shown, reward=reward, terminated=terminated, truncated=truncated)


def _full_text(text: Any, info: dict[str, Any]) -> str:
    """Joins the text with the info's prefix and suffix, where many games draw their board."""
    return "\n".join(filter(None, [info.get("prefix"), str(text), info.get("suffix")]))
