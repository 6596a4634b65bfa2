"""A SkyRL-Gym environment that plays a proxy's episodes. Importing it registers "envrig"."""

import asyncio
import secrets
import threading
import warnings
from typing import Any

import skyrl_gym
from skyrl_gym.envs.base_text_env import BaseTextEnv, BaseTextEnvStepOutput

from envrig import AsyncEpisode, SetupError
from envrig.integrations import _rollout
from envrig.integrations._skyrl_generator import GeneratorView
from envrig.text.answers import read_answer

__all__ = ["SkyRLEnv", "rows"]
Messages = list[dict[str, Any]]
_ONE_TURN = (
    "an episode is verified after its first action, since generator.max_turns is 1, which is "
    "SkyRL's default, or generator.batched is set; allow the environment's step limit"
)
_FULL = (
    "an episode is verified unfinished, since its conversation fills generator.max_input_length; "
    "raise that, which by default is trainer.max_prompt_length, 512"
)


def rows(count: int, *, prompt: str = "") -> list[dict[str, Any]]:
    """Makes a dataset whose rows each draw from the curriculum.

    Args:
        count: How many rows. A row's group draws once, so make enough to train for one epoch.
        prompt: Begins the system message.

    Returns:
        The rows, in SkyRL's form.
    """
    name, messages = secrets.token_hex(8), [{"role": "system", "content": prompt}]
    return [
        {"prompt": messages, "env_class": "envrig", "group": f"{name}-{n}"} for n in range(count)
    ]


class SkyRLEnv(BaseTextEnv):  # type: ignore[misc]
    """One rollout for SkyRL. Its reward is the verdict's score.

    SkyRL cannot drop a rollout, and a 0 would be learned from, so its methods raise a `Fault`.
    Trajectories that outnumber the environment's places take turns. Under a generator of your own
    they do so only if each is made and played on a thread of its own.

    Args:
        env_config: May hold the proxy's `address`, and the `env`.
        extras: The dataset's row: a `task` with its `seed` and `harness`, or a `group` to draw for.
            A `task` with `rigged` has its harness drawn, anew in each epoch. The row may also hold
            `address` and `env`, and SkyRL adds `max_turns`.

    Raises:
        SetupError: The row has neither a task nor a group, or is `rigged` and has no group under
            a generator that does not tell its prompts apart.
    """

    def __init__(self, env_config: Any = None, extras: _rollout.Row | None = None) -> None:
        super().__init__()
        self._row = row = extras or {}
        if not (row.get("task") or row.get("group")):
            raise SetupError("a row needs a `task`, or a `group`, as envrig's `rows` gives it")
        self.max_turns = row.get("max_turns")
        self._env = _setting(env_config, "env")
        self._client = _rollout.shared_client(row.get("address") or _setting(env_config, "address"))
        self._dialogue: _rollout.Dialogue | None = None
        self._metrics: dict[str, Any] = {}
        task = _current_task()
        self._generator = GeneratorView.of_caller(task)
        # A wait holds up only SkyRL's task. Under another caller it may hold up the whole thread.
        waits_apart = self._generator and self._generator.allow_waiting(SkyRLEnv)
        self._caller = task if waits_apart else threading.current_thread()
        if row.get("rigged") and row.get("task"):
            self._round = self._generator and self._generator.name_round()
            if not (name := self._round or row.get("group")):
                fix = "give the rollouts of each prompt a new `group`"
                raise SetupError(f"a `rigged` row needs SkyRL's own generator, or else {fix}")
            self._row = {**row, "group": _rollout.rigged_group(name, row)}

    def init(self, prompt: Messages) -> tuple[Messages, dict[str, Any]]:
        """Opens the episode, once the environment has a place for it.

        Args:
            prompt: The row's messages, whose text goes before envrig's.

        Returns:
            The messages to begin with, which end with the turns of any shown Stage; and a dict
            with the `task`'s id.

        Raises:
            SetupError: No place could ever come free, as with `generator.batched`; or the first
                prompt is longer than `generator.max_input_length`.
            RequestError: The row names something unknown.
            Fault: The episode could not be opened.
        """
        self.close()
        self.turns, self._metrics = 0, {}
        work = _rollout.Dialogue.open(self._client._client, self._env, self._row, self._caller)
        self._dialogue = dialogue = self._client._run(work)
        messages, generator = dialogue.opening(list(prompt)), self._generator
        limit = generator and generator.max_input_length
        if generator and limit and (length := generator.prompt_length(messages)) > limit:
            self.close()
            raise SetupError(
                f"the prompt has {length} tokens, and generator.max_input_length is {limit}; "
                "raise that and trainer.max_prompt_length"
            )
        return messages, {"task": dialogue.episode.task.id}

    def step(self, action: str) -> BaseTextEnvStepOutput:
        """Plays one answer, and verifies the episode if it has ended or can go no further.

        Args:
            action: The model's answer, which ends with a line `Action: ...`.

        Returns:
            The environment's reply with a reward of 0; or at the end, the verdict's score, with
            its details as the metadata.

        Raises:
            Fault: Something other than the agent failed.
        """
        try:
            return self._client._run(self._step(action))
        except BaseException:
            self.close()  # SkyRL does not, after an exception
            raise

    def close(self) -> None:
        """Frees the episode."""
        if self._dialogue:
            self._client._run(self._dialogue.close())

    def get_metrics(self) -> dict[str, Any]:
        """Reports on the episode.

        Returns:
            `success` and `steps` once the episode has a verdict, and until then nothing.
        """
        return self._metrics

    async def _step(self, answer: str) -> BaseTextEnvStepOutput:
        assert self._dialogue is not None, "init() comes before step()"
        episode, generator = self._dialogue.episode, self._generator
        said = generator.latest_answer() if generator else (answer, "", _runs_on(answer, episode))
        result = await self._dialogue.reply_to(*said)
        self.turns += 1
        if not episode.done and self.turns != self.max_turns:
            # SkyRL would drop a longer conversation with no verdict, and score it 0.
            if not generator or generator.has_room_for(result):
                return BaseTextEnvStepOutput(
                    observations=result, reward=0.0, done=False, metadata={}
                )
            warnings.warn(_ONE_TURN if generator.is_batched else _FULL, stacklevel=1)
        elif not episode.done and self.max_turns == 1:
            warnings.warn(_ONE_TURN, stacklevel=1)
        verdict = await episode.verify()
        await self._dialogue.close()
        self._metrics = {"success": float(verdict.success), "steps": episode.steps}
        return BaseTextEnvStepOutput(
            observations=[], reward=verdict.score, done=True, metadata=verdict.details
        )


def _runs_on(answer: str, episode: AsyncEpisode) -> bool:
    """Whether text follows the action. Nothing else can show that an answer was cut off."""
    whole, shorter = (
        read_answer(text, episode.observation, episode.tools)
        for text in (answer, answer.rstrip(" \n`").rpartition("\n")[0])
    )
    return whole is not None and whole == shorter


def _current_task() -> asyncio.Task[Any] | None:
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


def _setting(config: Any, key: str) -> Any:
    """SkyRL passes a dict, a DictConfig or a dataclass."""
    return config.get(key) if hasattr(config, "get") else getattr(config, key, None)


skyrl_gym.register("envrig", f"{__name__}:SkyRLEnv")
