"""A user's own policy class."""

import concurrent.futures
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

from envrig import Action, AsyncEpisode, EnvironmentInfo, Fault
from envrig.errors import summarize
from envrig.protocol import wire
from envrig.text.dialogue import text_of
from envrig.text.hints import with_task_hint
from envrig_common.plugins import origin
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy
from envrig_rigger.support.user_code import call_plugin, load_plugin


class PluginPolicy(RolloutPolicy):
    """Calls `build(tools=..., seed=...)` for each rollout, and then its `act(observation)`."""

    def __init__(
        self, build: Callable[..., Any], name: str, concurrency: int, skill: str = ""
    ) -> None:
        self._build = build
        self._name = name
        self._skill = skill
        self._threads = concurrent.futures.ThreadPoolExecutor(concurrency, "envrig-policy")

    @classmethod
    def load(cls, spec: str, concurrency: int, skill: str = "") -> Self:
        build = load_plugin(spec, "act", "observation", "tools", "seed")
        return cls(build, build.__name__, concurrency, skill)

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        return (await self.begin(episode, seed))[1]

    async def begin(self, episode: AsyncEpisode, seed: int) -> tuple[Any, Player]:
        """The user's object for one rollout, and its player."""
        tools = list(episode.tools)
        with as_policy_fault(self._name):
            build = partial(self._build, tools=tools, seed=seed)
            instance = await call_plugin(build, self._threads)

        async def play() -> PolicyMove:
            tools[:] = episode.tools
            seen = episode.observation
            if self._skill and not episode.steps:
                seen = replace(seen, text=with_task_hint(text_of(seen), self._skill))
            with as_policy_fault(self._name):
                act = partial(instance.act, seen)
                action = await call_plugin(act, self._threads)
                if not isinstance(action, Action):
                    raise TypeError(f"act() must return envrig.Action, not {type(action).__name__}")
                wire.encode_action(action)
            return PolicyMove(action)

        return instance, play

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def as_policy_fault(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Fault("policy", f"{name} failed: {summarize(error)}{origin(error)}") from error
