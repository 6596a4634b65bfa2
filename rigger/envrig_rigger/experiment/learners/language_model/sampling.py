"""Samples the answers of many rollouts at once, and reads what their chats share only once."""

import asyncio
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache

from envrig_rigger.experiment.learners.language_model import attention
from envrig_rigger.experiment.learners.language_model.token_tree import TokenTree

# The rollouts of a batch ask within this time of each other.
_GATHER_SECONDS = 0.05
# What was read is kept until it is this many times what the chats at hand need.
_MOST_SURPLUS = 3


@dataclass(frozen=True)
class _Request:
    """One chat that waits for its answer."""

    context: tuple[int, ...]
    chance: random.Random
    answer: asyncio.Future[list[int]]


class Sampler:
    """Each rollout draws from its own generator, so its answer does not depend on the others."""

    def __init__(self, model: Any, end: int, temperature: float, max_tokens: int) -> None:
        model.set_attn_implementation(attention.NAME)
        self._model = model
        self._end = end
        self._temperature = temperature
        self._max_tokens = max_tokens
        self._waiting: list[_Request] = []
        self._busy = asyncio.Lock()
        self.forget()

    def forget(self) -> None:
        """Drops what the model has read. That is due whenever its weights change."""
        self._tree, self._cache = TokenTree(), DynamicCache()

    async def answer(self, context: Sequence[int], chance: random.Random) -> list[int]:
        """Whichever rollout gets the model next samples for all that wait."""
        request = _Request(tuple(context), chance, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        async with self._busy:
            if not request.answer.done():
                await asyncio.sleep(_GATHER_SECONDS)
                batch, self._waiting = self._waiting, []
                answers = await asyncio.to_thread(self._sample, batch)
                for each, answer in zip(batch, answers, strict=True):
                    each.answer.set_result(answer)
        return request.answer.result()

    def _sample(self, batch: Sequence[_Request]) -> list[list[int]]:
        needed = TokenTree()
        for request in batch:
            needed.add(request.context)
        if len(self._tree) > _MOST_SURPLUS * len(needed):
            self.forget()
        answers: list[list[int]] = [[] for _ in batch]
        # Each answer that is still going has its latest token, and the node before that.
        going = {
            n: (self._tree.add(r.context[:-1])[-1], r.context[-1]) for n, r in enumerate(batch)
        }
        self._model.eval()
        with torch.inference_mode():
            while going:
                # Logits are not kept, so a node that was read before is read again.
                unread = self._cache.get_seq_length()
                nodes = {n: self._tree.child(*latest, least=unread) for n, latest in going.items()}
                logits = self._tree.logits(self._model, list(nodes.values()), self._cache)
                tokens = self._draw(logits, [batch[n].chance.random() for n in nodes])
                going = {}
                for (n, node), token in zip(nodes.items(), tokens, strict=True):
                    answers[n].append(token)
                    if token != self._end and len(answers[n]) < self._max_tokens:
                        going[n] = node, token
        return answers

    def _draw(self, logits: Any, draws: Sequence[float]) -> list[int]:
        totals = torch.softmax(logits.cpu().double() / self._temperature, dim=-1).cumsum(-1)
        wanted = torch.tensor(draws, dtype=torch.float64)[:, None] * totals[:, -1:]
        return list(torch.searchsorted(totals, wanted)[:, 0].tolist())
