"""What SkyRL's generator knows of a rollout, and does not tell its environment.

An environment gets only an answer's text. It must also know whether the answer was cut off, and
whether the generator is about to abandon the conversation and score it 0. So this reads the
variables of the generator's own coroutine, which is waiting for the environment meanwhile.
"""

import asyncio
import secrets
import sys
import threading
import traceback
from collections.abc import Hashable
from types import FrameType
from typing import Any, Self

from cachetools import FIFOCache

from envrig.chat.reply import Message
from envrig.integrations._skyrl_executor import SplitExecutor

_LOOPS = ("agent_loop", "generate_batched")
_TAIL_TOKENS = 8
_MOST_PROMPTS = 100_000


class _Rounds:
    """Names each round of a prompt's rollouts, since SkyRL's own ids are the same in every epoch.

    A round's rollouts begin together, so one whose number has been seen begins the next round.
    """

    def __init__(self) -> None:
        self._latest = FIFOCache[Hashable, tuple[str, set[int]]](_MOST_PROMPTS)
        self._lock = threading.Lock()

    def name(self, prompt: Hashable, rollout: int) -> str:
        with self._lock:
            name, begun = self._latest.get(prompt, ("", set[int]()))
            if not name or rollout in begun:
                name, begun = secrets.token_hex(8), set()
            self._latest[prompt] = name, begun | {rollout}
        return name


_ROUNDS = _Rounds()


class GeneratorView:
    """The generator that is making an environment."""

    def __init__(self, frame: FrameType, task: asyncio.Task[Any]) -> None:
        self._frames = [frame]
        self._generator = frame.f_locals["self"]
        self.is_batched = frame.f_code.co_name == "generate_batched"
        # The frame holds the environment, which must be freed if the generator fails.
        task.add_done_callback(lambda _: self._frames.clear())

    @classmethod
    def of_caller(cls, task: asyncio.Task[Any] | None) -> Self | None:
        """None if something other than SkyRL's generator is calling."""
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            is_skyrl = frame.f_globals.get("__name__", "").startswith("skyrl")
            if task and is_skyrl and frame.f_code.co_name in _LOOPS:
                return cls(frame, task)
        return None

    def allow_waiting(self, env_class: type) -> bool:
        """Lets this class's methods wait without holding up other trajectories.

        Returns False where they cannot, since the generator calls them on its event loop.
        """
        if (pool := self._generator.env_executor) and not isinstance(pool, SplitExecutor):
            self._generator.env_executor = SplitExecutor(pool, env_class)
        return pool is not None

    def name_round(self) -> str | None:
        """A name that this prompt's rollouts share, and no other epoch's. Ask once for each."""
        known = self._variables
        if self.is_batched:
            # It has no ids, but makes its batch's environments one after the other.
            earlier = (getattr(env, "_round", None) for env in known["envs"])
            return next(filter(None, earlier), secrets.token_hex(8))
        if (ids := known.get("trajectory_id")) is None:
            return None
        return _ROUNDS.name((known.get("training_phase"), ids.instance_id), ids.repetition_id)

    @property
    def max_input_length(self) -> int | None:
        """A batched generator sets no limit."""
        return None if self.is_batched else int(self._variables["max_input_length"])

    def prompt_length(self, messages: list[Message]) -> int:
        generator = self._generator
        tokens = generator.tokenizer.apply_chat_template(
            messages,
            add_generation_prompt=True,
            return_dict=False,
            **generator.generator_cfg.chat_template_kwargs,
        )
        return len(tokens)

    def latest_answer(self) -> tuple[str, str, bool]:
        """Its text with any special tokens, the end of its prompt, and whether it was cut off."""
        known, decode = self._variables, self._generator.tokenizer.decode
        if self.is_batched:
            prompt, answer = known["prompt_token_ids"][known["i"]], known["response"]
            stop_reason = known["stop_reasons"][known["i"]]
        else:
            prompt, answer = known["agent_loop_state"].input_ids, known["output_ids"]
            stop_reason = known["stop_reason"]
        if answer[-1:] == [self._generator.tokenizer.eos_token_id]:
            answer = answer[:-1]
        return decode(answer), decode(prompt[-_TAIL_TOKENS:]), stop_reason != "stop"

    def has_room_for(self, result: list[Message]) -> bool:
        """Whether the generator would go on after the latest answer and this result."""
        if (limit := self.max_input_length) is None:
            return False
        known = self._variables
        length = len(known["agent_loop_state"].input_ids) + len(known["output_ids"])
        return length + len(self._generator.get_obs_ids_from_obs(result, False)) <= limit

    @property
    def _variables(self) -> dict[str, Any]:
        return self._frames[0].f_locals
