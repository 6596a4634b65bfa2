"""What the trainer integrations share: a connection, and an episode that is played in words."""

import asyncio
import functools
import hashlib
import os
import time
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Self

from envrig import (
    TLS,
    AsyncClient,
    AsyncEpisode,
    Client,
    EnvironmentInfo,
    Fault,
    RequestError,
    connect,
)
from envrig.chat.messages import Chat, Layout, opening_of, without_weights
from envrig.chat.reading import take_reply
from envrig.chat.reply import Message, Reply
from envrig.integrations import _versions
from envrig.integrations._places import places_of
from envrig.protocol import served
from envrig.text.reasoning import open_reasoning
from envrig.transport import addresses

Row = Mapping[str, Any]
"""A dataset's row: a `task`, with `seed` and `harness` or `rigged`; and a `group` to draw for."""
# How long a proxy may lag behind the curriculum's pinned version, or be away.
_PATIENCE_SECONDS = 60.0
_PAUSE_SECONDS = 0.2
# How long a Reset waits at a full server, for each process that takes places there.
_WAIT_SECONDS = 300.0


def open_client(address: str | None, token: str | None, tls: TLS | None) -> Client:
    """The defaults come from the variables that the commands read, which suits a sidecar."""
    address = address or os.environ.get("ENVRIG_PROXY") or addresses.PROXY
    if tls is None and (ca := os.environ.get("ENVRIG_TLS_CA")):
        cert, key = os.environ.get("ENVRIG_TLS_CERT"), os.environ.get("ENVRIG_TLS_KEY")
        tls = TLS(ca=None if ca == "public" else ca, cert=cert, key=key)
    return connect(address, token=token or os.environ.get("ENVRIG_TOKEN"), tls=tls)


@functools.cache
def shared_client(address: str | None) -> Client:
    """For trainers that build an object for each rollout."""
    return open_client(address, None, None)


async def describe(client: AsyncClient, env: str | None) -> EnvironmentInfo:
    return served.choose(await client.describe(), env, "`env`")


def is_drawn(row: Row) -> bool:
    """Whether the curriculum has a say in the row's episode."""
    return bool(row.get("rigged") or not row.get("task"))


def rigged_group(name: str, row: Row) -> str:
    """A group has one task and one seed, so a name that may come back with others is extended."""
    played = repr((str(row["task"]), int(row.get("seed") or 0)))
    return f"{name}-{hashlib.sha256(played.encode()).hexdigest()[:12]}"


async def open_episode(
    client: AsyncClient,
    env: str,
    row: Row,
    version: int | None,
    fixed_tools: bool = False,
    timeout: float | None = None,
) -> AsyncEpisode:
    """Outlasts the faults that may pass. `version` pins a draw."""
    task, give_up_at = row.get("task") or None, time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return await client.reset(
                env,
                task,
                seed=int(row.get("seed") or 0),
                harness=row.get("harness"),
                group=row.get("group"),
                rigged=bool(row.get("rigged")),
                curriculum_version=version if is_drawn(row) else None,
                fixed_tools=fixed_tools,
                timeout=timeout,
            )
        except Fault as fault:
            if not fault.retryable or time.monotonic() > give_up_at:
                raise
        except RequestError as refusal:
            # The proxy never got that version. That is no mistake of the trainer's.
            if refusal.code == "FAILED_PRECONDITION" and version:
                raise Fault("capacity", refusal.message) from None
            raise
        await asyncio.sleep(_PAUSE_SECONDS)


def chat_of(episode: AsyncEpisode, instructions: str, layout: Layout) -> Chat:
    return Chat(
        layout, instructions, episode.tools, opening_of(episode.history, episode.observation)
    )


class Dialogue:
    """An episode for a model that answers in plain text. It holds a place until it is closed."""

    def __init__(
        self, episode: AsyncEpisode, instructions: str, give_back: Callable[[], None]
    ) -> None:
        self.episode = episode
        self._instructions = instructions
        self._give_back = give_back
        # SkyRL closes nothing after an exception, and other rollouts are waiting for the place.
        loop = asyncio.get_running_loop()
        self._unclosed = weakref.finalize(self, _free_soon, loop, episode, give_back)
        self._unclosed.atexit = False

    @classmethod
    async def open(
        cls,
        client: AsyncClient,
        env: str | None,
        row: Row,
        caller: Hashable = None,
        processes: int = 1,
    ) -> Self:
        """Waits for a place. `caller` is as for `Places.take`; `processes` share the places."""
        info, version = await describe(client, row.get("env") or env), None
        give_back = await places_of(client, info.name).take(info, caller)
        try:
            if is_drawn(row):
                # The curriculum may have moved on during the wait.
                info = await describe(client, info.name)
                version = await _versions.pin(row["group"], info.curriculum_version)
            wait = _WAIT_SECONDS * processes
            episode = await open_episode(client, info.name, row, version, timeout=wait)
        except BaseException:
            give_back()
            raise
        return cls(episode, info.instructions, give_back)

    async def close(self) -> None:
        if self._unclosed.detach():
            await _free(self.episode, self._give_back)

    def opening(self, prompt: list[Message]) -> list[Message]:
        """The first messages, with any staged turns. The dataset's own text leads them."""

        def theirs(role: str) -> str:
            return "\n\n".join(m["content"] for m in prompt if m["role"] == role and m["content"])

        layout = Layout(
            plain_text=True,
            system_prompt=theirs("system"),
            user_prompt=theirs("user"),
            pictures=False,
        )
        self._chat = chat_of(self.episode, self._instructions, layout)
        return without_weights(self._chat.messages)

    async def reply_to(self, answer: str, prompt_end: str, cut_off: bool) -> list[Message]:
        """Plays an answer, and gives its result and any hint. The prompt may open its reasoning."""
        episode, chat = self.episode, self._chat
        reply = Reply.of({"content": open_reasoning(prompt_end) + answer}, cut_off)
        action, record = take_reply(chat, reply, episode.observation)
        await episode.step(action, note=record)
        answered = len(chat.messages)
        chat.add_result(episode.observation, episode.tools, record.complaint)
        return chat.messages[answered:]


async def _free(episode: AsyncEpisode, give_back: Callable[[], None]) -> None:
    try:
        await episode.close()
    finally:
        give_back()


def _free_soon(
    loop: asyncio.AbstractEventLoop, episode: AsyncEpisode, give_back: Callable[[], None]
) -> None:
    asyncio.run_coroutine_threadsafe(_free(episode, give_back), loop)
