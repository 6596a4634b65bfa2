"""The bridge `textarena:ID`, which serves one of that package's games for one player.

The agent gets only what is new in each turn. Word games download their word lists.
"""

import importlib
import random
from importlib import metadata
from typing import Any

from envrig import Outcome, SetupError, Task
from envrig.errors import suggest
from envrig_adapters.bridges.games import GameBridge, state_of
from envrig_adapters.bridges.rewards import LOSS, RewardVerifier
from envrig_adapters.shared.blame import is_agents_failure_sync, lost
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

    def tasks(self) -> list[Task]:
        game = self._make(0)
        # A word game takes seconds to make, so where making uses no chance, one serves all seeds.
        is_reusable = random.getstate() == random.Random(0).getstate()

        def problem(seed: int) -> object:
            return state_of(_started(game if is_reusable else self._make(seed), seed))

        return self._seeds.tasks_sync(problem)

    def reset(self, task: Task, seed: int) -> str:
        self._seed, self._game = task.data, _started(self._make(task.data), task.data)
        self._moves: list[str] = []
        self._valid_moves: list[str] = []
        self._shown = ""
        return self._news()

    @tool
    def act(self, text: str) -> Outcome:
        """Make your move."""
        try:
            done, reward, info = _step(self._game, text)
            news = self._news()
        except Exception:
            # Some games break at a second invalid move, so the control leaves out the first.
            moves, control = [*self._moves, text], [*self._valid_moves, ""]
            if not is_agents_failure_sync(self._play, moves, [control]):
                raise
            return lost(self._record(LOSS, False, True, {}))
        # The game counts the invalid moves in a row, and ends after too many.
        invalid = not done and self._game.state.error_count > 0
        self._moves.append(text)
        if not invalid:
            self._valid_moves.append(text)
        seen = "\n".join(filter(None, [news, info.get("reason")]))
        reward = self._record(reward, done, False, info)
        return Outcome(seen, reward=reward, terminated=done, invalid=invalid)

    def _forfeit(self) -> float:
        """No game of TextArena's gives less for a loss."""
        return LOSS

    def _make(self, seed: int) -> Any:
        import textarena

        # Some games draw their puzzle as they are made, before they are given the seed.
        random.seed(seed)
        return textarena.make(self.env_id, **self._kwargs)

    def _play(self, moves: list[str]) -> None:
        game = _started(self._make(self._seed), self._seed)
        for move in moves:
            _step(game, move)
            game.get_observation()

    def _news(self) -> str:
        """Most games repeat the whole history each turn, which the agent's chat has already."""
        _, seen = self._game.get_observation()
        if not isinstance(seen, str):  # A game whose id ends in -raw gives its new messages.
            return "\n".join(str(message) for _, message, _ in seen)
        news, self._shown = seen.removeprefix(self._shown), seen
        return news.strip()


def _started(game: Any, seed: int) -> Any:
    random.seed(seed)
    game.reset(num_players=1, seed=seed)
    return game


def _step(game: Any, move: str) -> tuple[bool, float, dict[str, Any]]:
    done, info = game.step(move)
    rewards, about = game.close() if done else ({0: 0}, game.state.game_info)
    return bool(done), float(rewards[0]), info | about[0]
