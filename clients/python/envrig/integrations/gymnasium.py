"""A proxy's episodes as a Gymnasium environment of text."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium

from envrig import TLS, Action, Episode, Fault, RequestError
from envrig.integrations import _rollout
from envrig.integrations._text_space import AnyText
from envrig.text import dialogue as words
from envrig.text.actions import parse_action, spell_action
from envrig.transport.remote_episode import seeded_group

__all__ = ["GymnasiumEnv"]
Info = dict[str, Any]


class _Fault(Fault):
    """An async vector environment raises a worker's error again, as `type(error)(error)`."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*(args[0].args if len(args) == 1 else args))


class _RequestError(RequestError):
    """As `_Fault`."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*(args[0].args if len(args) == 1 else args))


@contextlib.contextmanager
def _errors_for_vectors() -> Iterator[None]:
    try:
        yield
    except (Fault, RequestError) as error:
        raise (_Fault if isinstance(error, Fault) else _RequestError)(error) from None


class GymnasiumEnv(gymnasium.Env[str, str | Action]):
    """A proxy's episodes as a Gymnasium environment of text, also known as "envrig/Proxy-v0".

    Args:
        address: The proxy's. By default ENVRIG_PROXY, or else the usual one.
        env: The environment. It may be left out where one is served.
        task: The task of every episode. Without one, the curriculum draws.
        harness: The name or digest of the harness to play `task` under.
        rigged: Has the curriculum draw the harness for each episode's `task`.
        token: The proxy's token. By default ENVRIG_TOKEN.
        tls: As for `envrig.connect`.

    Raises:
        SetupError: The address, the token or a TLS file is malformed.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        env: str | None = None,
        task: str | None = None,
        harness: str | None = None,
        rigged: bool = False,
        token: str | None = None,
        tls: TLS | None = None,
    ) -> None:
        self.observation_space = AnyText()
        self.action_space = AnyText()
        self._client = _rollout.open_client(address, token, tls)
        self._defaults = {"env": env, "task": task, "harness": harness, "rigged": rigged}
        self._episode: Episode | None = None

    @_errors_for_vectors()
    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[str, Info]:
        """Closes the last episode, and opens the next.

        Args:
            seed: The episode's seed; without a `group`, it decides any draw.
            options: A `task`, `harness`, `rigged` or `group` for this episode alone.

        Returns:
            The first text, and an info of `task`, `observation`, `choices` and `tools`.

        Raises:
            RequestError: A name is unknown.
            Fault: The episode could not be opened.
        """
        super().reset(seed=seed)
        wanted: Info = self._defaults | (options or {})
        # A seed of 31 bits, which any library's generator takes.
        seed = int(self.np_random.integers(2**31)) if seed is None else seed
        if wanted["task"]:
            wanted["seed"] = seed
            if wanted["rigged"]:
                wanted.setdefault("group", _rollout.rigged_group(seeded_group(seed), wanted))
        else:
            wanted["task"] = None
            wanted.setdefault("group", seeded_group(seed))
        if self._episode:
            self._episode.close()
        self._episode = self._client.reset(**wanted)
        return words.text_of(self._episode.observation), _info(self._episode)

    @_errors_for_vectors()
    def step(self, action: str | Action) -> tuple[str, float, bool, bool, Info]:
        """Takes one action, and verifies the episode if it has ended.

        Args:
            action: An `Action`, or a line such as `add {"n": 2}`.

        Returns:
            Gymnasium's five values. The only reward is the verdict's score, at the last step,
            whose info also has `is_success` and `verdict`.

        Raises:
            RequestError: No episode is open.
            Fault: Something other than the agent failed. Drop the rollout.
        """
        if (episode := self._episode) is None:
            raise RequestError("FAILED_PRECONDITION", "reset() comes before step()")
        if isinstance(action, str):
            action = parse_action(action, episode.tools) or words.NO_ACTION
        step = episode.step(action)
        info, score = _info(episode) | {"invalid": step.invalid, "reward": step.reward}, 0.0
        if episode.done:
            verdict = episode.verify()
            info, score = info | {"is_success": verdict.success, "verdict": verdict}, verdict.score
        return words.text_of(step.observation), score, step.terminated, step.truncated, info

    def close(self) -> None:
        """Closes the episode and the connection."""
        self._client.close()


def _info(episode: Episode) -> Info:
    seen, tools = episode.observation, episode.tools
    choices = [spell_action(choice, tools) for choice in seen.choices]
    return {"task": episode.task.id, "observation": seen, "choices": choices, "tools": list(tools)}


gymnasium.register("envrig/Proxy-v0", f"{__name__}:GymnasiumEnv")
