"""The bridge `gymnasium:ID`, which serves a registered Gymnasium environment.

The tool `act` takes its schema from the action space, and a discrete space also gives `choices`.
The state is shown as JSON, and pictures as PNG. A `render_mode` of `ansi` or `rgb_array` in the
option `kwargs` is shown too.
"""

import contextlib
import copy
import json
from importlib import metadata
from typing import Any

from envrig import Action, Observation, Outcome, Part, SetupError, Task, Tool
from envrig.errors import from_extra
from envrig_adapters.bridges.rewards import LOSS, RewardBridge, RewardVerifier
from envrig_adapters.shared.blame import CONTROLS, is_agents_failure_sync, lost
from envrig_server import Environment

with from_extra("gymnasium"):
    import gymnasium

    from envrig_adapters.bridges import spaces

_MOST_CHOICES = 256
_PLAYOUTS = 8
_LONGEST_PLAYOUT = 1000


def bridge(env_id: str) -> type[Environment]:
    return type(f"gymnasium:{env_id}", (Gymnasium,), {"env_id": env_id})


class Gymnasium(RewardBridge):
    """Act with the tool `act`."""

    env_id: str

    def _prepare(self, success: str | None) -> None:
        kwargs = dict(self._kwargs)
        limit = kwargs.pop("max_episode_steps", None)
        try:
            # -1 switches off the time limit, which must not count staged steps.
            self._env = gymnasium.make(self.env_id, max_episode_steps=-1, **kwargs)
        except gymnasium.error.Error as error:
            raise SetupError(str(error)) from None
        assert self._env.spec is not None
        spec = gymnasium.spec(self._env.spec.id)
        threshold, grader = spec.reward_threshold, f"gymnasium {metadata.version('gymnasium')}"
        advice = "" if threshold is None else f"; Gymnasium's own threshold is return>={threshold}"
        self._verifier = RewardVerifier(success, grader, advice)
        if limit != -1:
            self.max_steps = self.max_steps or limit or spec.max_episode_steps
        self.replay = "never" if spec.nondeterministic else "exact"
        self.statement = f"You are in {spec.id}."
        space = self._env.action_space
        self._tool = Tool(
            "act", "Take an action.", spaces.schema_of(gymnasium.spaces.Dict(action=space))
        )
        self._choices = []
        if isinstance(space, gymnasium.spaces.Discrete) and space.n <= _MOST_CHOICES:
            self._choices = [
                Action("act", {"action": int(space.start) + n}) for n in range(space.n)
            ]

    def tools(self) -> list[Tool]:
        return [self._tool]

    def tasks(self) -> list[Task]:
        def opening(seed: int) -> object:
            pictures: list[bytes] = []
            return spaces.to_json(self._env.reset(seed=seed)[0], pictures), pictures

        return self._seeds.tasks_sync(opening)

    def reset(self, task: Task, seed: int) -> Observation:
        self._seed = task.data
        self._moves: list[Any] = []
        return self._observation(self._env.reset(seed=task.data)[0], f"{self.statement}\n\n")

    def call(self, action: Action) -> Outcome:
        space = self._env.action_space
        if (move := spaces.member(space, action.args["action"])) is None:
            seen = Observation(f"That action is not in {space}.", choices=self._choices)
            return Outcome(seen, invalid=True)
        try:
            state, reward, terminated, truncated, info = self._env.step(copy.deepcopy(move))
        except Exception:
            chance = self._random_moves()
            controls = [chance.sample() for _ in range(CONTROLS)]
            if not (self._may_replay and is_agents_failure_sync(self._replay, move, controls)):
                raise
            return lost()
        self._moves.append(move)
        reward = self._record(reward, terminated, truncated, info)
        seen = self._observation(state)
        return Outcome(seen, reward=reward, terminated=terminated, truncated=truncated)

    def close(self) -> None:
        self._env.close()

    def _forfeit(self) -> float:
        """The return of the worst of a few random ways to play the remaining steps."""
        if not self._may_replay:
            return LOSS
        chance = self._random_moves()
        steps = self.max_steps - self._steps if self.max_steps else _LONGEST_PLAYOUT
        return min(self._play_on(chance, steps) for _ in range(_PLAYOUTS))

    def _play_on(self, chance: spaces.Space, steps: int) -> float:
        self._replay()
        total = 0.0
        for _ in range(steps):
            # Some environments raise for a move that their rules forbid.
            with contextlib.suppress(Exception):
                _, reward, terminated, truncated, _ = self._env.step(chance.sample())
                total += float(reward)
                if terminated or truncated:
                    break
        return total

    def _random_moves(self) -> spaces.Space:
        space = copy.deepcopy(self._env.action_space)
        space.seed(self._seed)
        return space

    def _replay(self, *more: Any) -> None:
        self._env.reset(seed=self._seed)
        for move in copy.deepcopy([*self._moves, *more]):
            self._env.step(move)

    def _observation(self, state: Any, lead: str = "") -> Observation:
        pictures: list[bytes] = []
        value = spaces.to_json(state, pictures)
        text = value if isinstance(value, str) else json.dumps(value)
        if self._env.render_mode == "ansi":
            text = f"{self._env.render()}\n{text}"
        elif self._env.render_mode == "rgb_array":
            spaces.to_json(self._env.render(), pictures)
        parts = [Part("image/png", picture) for picture in pictures]
        return Observation(lead + text, data={"state": value}, parts=parts, choices=self._choices)
