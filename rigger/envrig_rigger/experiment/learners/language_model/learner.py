"""Ties the model's chats, its sampling and its updates together."""

import asyncio
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from envrig import Action, AsyncEpisode, EnvironmentInfo, SetupError, Tool, Turn
from envrig.errors import summarize
from envrig.text.dialogue import with_hint
from envrig_rigger.experiment.config import TrlConfig
from envrig_rigger.experiment.learners.base import RolloutGroup, RolloutLearner
from envrig_rigger.experiment.learners.language_model import calls, updates
from envrig_rigger.experiment.learners.language_model.sampling import Sampler
from envrig_rigger.experiment.learners.language_model.transcript import ChatFormat, Transcript
from envrig_rigger.observe.winners import differ
from envrig_rigger.play.rollouts import Rollout, history_of
from envrig_rigger.policies.base import Player, PolicyMove
from envrig_rigger.support.files import make_empty_folder

_EXAMPLES_IN_A_STEP = 2


class TrlLearner(RolloutLearner):
    """Answers each observation with one call, and trains all of its weights."""

    def __init__(self, config: TrlConfig, instructions: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(config.model)
            load = transformers.AutoModelForCausalLM.from_pretrained
            model, self._chat = load(config.model, dtype=torch.float32), ChatFormat(tokenizer)
        except (OSError, ValueError) as error:
            raise SetupError(f"cannot load the model {config.model}: {summarize(error)}") from None
        if set(getattr(model.config, "layer_types", None) or ()) - {"full_attention"}:
            raise SetupError(f"{config.model} has layers other than full attention; use another")
        self._config = config
        self._instructions = instructions
        self._model = model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._sampler = Sampler(model, self._chat.end, config.temperature, config.max_tokens)
        self._optimizer, self._imitation_optimizer = (
            torch.optim.AdamW(model.parameters(), rate, weight_decay=0)
            for rate in (config.rate, config.imitation_rate)
        )
        self._played: dict[str | None, Transcript] = {}
        """By episode, since the last update."""

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        chance = random.Random(seed)
        transcript = self._opened(history_of(episode), episode.tools)
        self._played[episode.id] = transcript

        async def play() -> PolicyMove:
            if episode.steps:
                transcript.add_result(with_hint(episode.observation))
            tokens = await self._sampler.answer(transcript.tokens, chance)
            transcript.add_answer(tokens, learned=True)
            text = self._chat.tokenizer.decode(tokens, skip_special_tokens=True)
            return PolicyMove(calls.read_call(text, episode.tools), note=text)

        return play

    async def learn(self, groups: Sequence[RolloutGroup]) -> None:
        scored = [
            [(self._played[r.episode_id], r.verdict.score) for r in group if r.verdict and r.turns]
            for group in groups
        ]
        self._played.clear()
        # The other groups have no advantages, and so no gradient.
        if mixed := [group for group in scored if differ([score for _, score in group])]:
            step = self._model, self._optimizer, mixed, self._config.temperature
            await asyncio.to_thread(updates.grpo_step, *step)
            self._sampler.forget()

    async def imitate(self, examples: Sequence[Rollout]) -> None:
        for first in range(0, len(examples), _EXAMPLES_IN_A_STEP):
            chats = list(map(self._example, examples[first : first + _EXAMPLES_IN_A_STEP]))
            step = self._model, self._imitation_optimizer, chats
            await asyncio.to_thread(updates.imitation_step, *step)
        self._sampler.forget()

    async def save(self, folder: Path) -> None:
        make_empty_folder(folder)
        for part in (self._model, self._chat.tokenizer):
            await asyncio.to_thread(part.save_pretrained, folder)
        await asyncio.to_thread(torch.save, self._optimizer.state_dict(), folder / "optimizer.pt")

    async def restore(self, saved: Any, folder: Path) -> None:
        stored = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self._model.load_state_dict(stored.state_dict())
        self._optimizer.load_state_dict(torch.load(folder / "optimizer.pt", "cpu"))

    def _opened(self, history: Sequence[Turn], tools: Sequence[Tool]) -> Transcript:
        transcript = Transcript(self._chat)
        system = f"{self._instructions}\nAnswer with one call of:\n{calls.signatures(tools)}"
        transcript.open(system, history[0].observation.text)
        for turn in history[1:]:
            assert turn.action is not None
            transcript.add_answer(self._written(turn.action, tools), learned=False)
            transcript.add_result(turn.observation.text)
        return transcript

    def _example(self, rollout: Rollout) -> Transcript:
        transcript = self._opened(rollout.history, rollout.tools[0])
        for (move, step), tools in zip(rollout.turns, rollout.tools, strict=True):
            transcript.add_answer(self._written(move.action, tools), learned=True)
            if not step.terminated:
                transcript.add_result(step.observation.text)
        return transcript

    def _written(self, action: Action, tools: Sequence[Tool]) -> list[int]:
        return [*self._chat.encode(calls.write_call(action, tools)), self._chat.end]
