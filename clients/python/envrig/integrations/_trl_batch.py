"""One process's share of a generation batch. TRL asks for its episodes one by one."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Sequence

from envrig import Action, AsyncClient, AsyncEpisode, Fault
from envrig.chat.messages import Chat, Layout
from envrig.chat.reply import Message
from envrig.integrations._rollout import Row, chat_of, open_episode
from envrig.integrations._trl_tools import with_aliases
from envrig.text.dialogue import ENDED

log = logging.getLogger("envrig")
Opening = tuple[str, str | None]
"""A rollout's group, and the digest of its first messages, or None if its reset faulted."""
_NO_PROMPT = "a vLLM server prompts a group with its first episode, whose reset faulted"
_OTHER_PROMPT = (
    "a vLLM server prompts a group with its first episode, and this one opens differently; "
    'make the environment\'s reset depend on its task and seed alone, or set vllm_mode="colocate"'
)


class BatchRollout:
    """One episode of a batch. After a fault it only says that it has ended, and has no score."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.messages: list[Message] = [{"role": "user", "content": ENDED}]
        self.score: float | None = None
        self._episode: AsyncEpisode | None = None
        self._chat: Chat
        self._turn = asyncio.Lock()

    async def open(self, client: AsyncClient, env: str, version: int) -> None:
        try:
            episode = await open_episode(client, env, self.row, version, fixed_tools=True)
            # TRL has no place for a user's turn after a result.
            layout = Layout(pictures=False, hints=False)
            self._episode, self._chat = episode, chat_of(episode, "", layout)
            # The system message is in the dataset's row.
            self.messages = with_aliases(self._chat.messages[1:], episode.tools)
        except Fault as fault:
            await self._drop(fault)

    @property
    def opening(self) -> Opening:
        digest = hashlib.sha256(json.dumps(self.messages).encode()).hexdigest()
        return self.row["group"], digest if self._episode else None

    async def drop_unless_opened_as(self, first: str | None) -> None:
        """`first` is the digest of the opening of the group's first rollout."""
        if self._episode and self.opening[1] != first:
            await self._drop(_OTHER_PROMPT if first else _NO_PROMPT)

    async def act(self, action: Action) -> str:
        async with self._turn:
            if (episode := self._episode) and not episode.done:
                try:
                    await episode.step(action)
                    self._chat.add_action(action)
                    self._chat.add_result(episode.observation, episode.tools)
                    result = self._chat.messages[-1]["content"]
                    # TRL goes on for as long as the model calls tools.
                    return f"{result}\n\n{ENDED}" if episode.done else str(result)
                except Fault as fault:
                    await self._drop(fault)
            return ENDED

    async def finish(self) -> None:
        if self._episode:
            try:
                self.score = (await self._episode.verify()).score
            except Fault as fault:
                await self._drop(fault)
            await self.close()

    async def close(self) -> None:
        episode, self._episode = self._episode, None
        if episode:
            await episode.close()

    async def _drop(self, cause: Fault | str) -> None:
        log.warning("a rollout is dropped: %s", cause)
        await self.close()


class Batch:
    """Opens all its episodes together, and verifies them together."""

    def __init__(self, name: str, rows: Sequence[Row]) -> None:
        self.name = name
        self.rollouts = [BatchRollout(row) for row in rows]
        self.finished = False
        self._finishing = asyncio.Lock()

    async def open(self, client: AsyncClient, env: str, version: int) -> None:
        await asyncio.gather(*(rollout.open(client, env, version) for rollout in self.rollouts))

    async def drop_misprompted(self, openings: Sequence[Opening]) -> None:
        """Drops what opens unlike its group's first. `openings` are every process's, in order."""
        first = dict(reversed(openings))
        await asyncio.gather(
            *(each.drop_unless_opened_as(first[each.row["group"]]) for each in self.rollouts)
        )

    async def finish(self) -> None:
        async with self._finishing:
            await asyncio.gather(*(rollout.finish() for rollout in self.rollouts))
            self.finished = True

    async def close(self) -> None:
        await asyncio.gather(*(rollout.close() for rollout in self.rollouts))
