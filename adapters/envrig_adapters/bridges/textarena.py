"""The bridge `textarena:ID`, which serves one of that package's games for one player."""

import importlib
import random
from importlib import metadata
from typing import Any

from envrig import Outcome, SetupError, Task
from envrig.errors import suggest
from envrig_adapters.bridges.seeded import GameBridge, RewardVerifier
from envrig_adapters.shared.needs import extra, require
from envrig_server import Environment, tool


def bridge(env_id: str) -> type[Environment]:
    return type(f"textarena:{env_id}", (TextArena,), {"env_id": env_id})


class TextArena(GameBridge):
    """Give each move to the tool `act`, in the form that the game asks for."""

    def _prepare(self, success: str | None) -> None:
        self._verifier = RewardVerifier(success, f"textarena {metadata.version('textarena')}")

    @classmethod
    def setup(cls, kwargs: dict[str, Any] | None = None) -> None:
        require([extra("textarena", "textarena")])
        textarena = importlib.import_module("textarena")
        known = importlib.import_module("textarena.envs.registration").ENV_REGISTRY
        if cls.env_id not in known:
            raise SetupError(f"TextArena has no game {cls.env_id!r}; {suggest(cls.env_id, known)}")
        game = textarena.make(cls.env_id, **(kwargs or {}))
        try:
            game.reset(num_players=1, seed=0)
        except (AssertionError, ValueError) as error:
            raise SetupError(f"{cls.env_id} is no game for one player: {error}") from None

    def reset(self, task: Task, seed: int) -> str:
        import textarena

        # Some games draw their puzzle as they are made, before they are given the seed.
        random.seed(task.data)
        self._game = textarena.make(self.env_id, **self._kwargs)
        self._game.reset(num_players=1, seed=task.data)
        self._shown = ""
        return self._news()

    @tool
    def act(self, text: str) -> Outcome:
        """Make your move."""
        done, info = self._game.step(text)
        rewards, about = self._game.close() if done else ({0: 0}, self._game.state.game_info)
        # The game counts the invalid moves in a row, and ends after too many.
        invalid = not done and self._game.state.error_count > 0
        reward = self._verifier.add(rewards[0], done, info | about[0])
        seen = "\n".join(filter(None, [self._news(), about[0].get("reason")]))
        return Outcome(seen, reward=reward, terminated=bool(done), invalid=invalid)

    def _news(self) -> str:
        """Most games repeat the whole history each turn, which the agent's chat has already."""
        _, seen = self._game.get_observation()
        if not isinstance(seen, str):  # A game whose id ends in -raw gives its new messages.
            return "\n".join(message for _, message, _ in seen)
        news, self._shown = seen.removeprefix(self._shown), seen
        return news.strip()
