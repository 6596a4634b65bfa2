"""The load: agents that play groups of episodes, and an operator who updates the curriculum."""

import asyncio
import contextlib
import dataclasses
import itertools
import json
import random
import sys
import time
import zlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

import envrig
from envrig.protocol.replay import CHECK_GROUP
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin

T = TypeVar("T")
GROUP_PREFIX = "chaos "
_GROUP_SIZE = 4
_AGENTS = 24
_AGENTS_WITHOUT_FAULTS = 40
_THINKING_SECONDS = 0.2
_UPDATE_SECONDS = 0.5
# The rigger starts afresh after another's update, so it and the operator take turns.
_TURN_SECONDS = 15.0
# A call that has waited this long is given up, so that the benchmark ends even if one hangs.
_HUNG_SECONDS = 60.0
_CODE = """
def on_action(action, context):
    context["memory"]["tries"] = context["memory"].get("tries", 0) + 1
    if context["luck"] < 0.2:
        return {"block": f"Try {context['memory']['tries']} fails, at {context['state']}."}
"""
_SLIP = {"probability": 0.2, "block": "You slip."}
_PUSH = {"probability": 0.2, "follow_with": [{"tool": "climb", "args": {"stairs": 1}}]}
_HARNESSES = {
    "staged": [{"stage": {"expert": {"leave": 2}}}, {"contract": {"rules": [_SLIP]}}],
    "pushed": [{"contract": {"rules": [_SLIP, _PUSH]}}],
    "hooked": [{"contract": {"code": _CODE}}],
    "interleaved": [{"chain": {"order": "interleave", "every": 2, "then": [{"task": "7"}]}}],
    "chained": [{"chain": {"then": [{"task": "6"}]}}],
}


@dataclasses.dataclass(frozen=True)
class Played:
    """What one episode gave its agent, to compare with the same episode without faults."""

    start: tuple[str, int, str | None]
    """The task, the seed and the harness."""
    steps: int
    checksum: int
    """Of all that the agent saw."""
    verdict: envrig.Verdict
    episode_id: str = dataclasses.field(compare=False)


class Trainer:
    """Plays numbered episodes. What an agent does depends on that number alone.

    `pin` gives the version of the curriculum that a group draws from.
    """

    def __init__(
        self,
        client: envrig.AsyncClient,
        operator: AdminConnection,
        pin: Callable[[str], Awaitable[int]] | None = None,
    ) -> None:
        self.played: dict[int, Played] = {}
        self.lost = self.updates = 0
        self.call_seconds: list[float] = []
        self.tasks: list[str] = []
        self._client = client
        self._operator = operator
        self._pin = pin
        self._stopping = False

    async def prepare(self) -> None:
        self.tasks = [task.id for task in await self._client.tasks(split="train")]
        for name, layers in _HARNESSES.items():
            await self._operator.put_harness(json.dumps({"name": name, "layers": layers}))

    async def train(self) -> None:
        """Runs until `stop`, and then until the open episodes have ended."""
        numbers = itertools.count()
        agents = (self._play_on(numbers) for _ in range(_AGENTS))
        await asyncio.gather(*agents)

    def stop(self) -> None:
        self._stopping = True

    async def count_changed(self) -> int:
        """Plays every episode again, and counts those that now go otherwise."""
        remaining = iter(self.played.items())

        async def compare() -> int:
            changed = 0
            for number, played in remaining:
                task, seed, harness = played.start
                reset = {"task": task, "seed": seed, "harness": harness, "group": CHECK_GROUP}
                if (again := await self._play(number, reset, 0)) != played:
                    print(f"episode {number} was {played}, and is {again}", file=sys.stderr)
                    changed += 1
            return changed

        return sum(await asyncio.gather(*(compare() for _ in range(_AGENTS_WITHOUT_FAULTS))))

    async def _play_on(self, numbers: Iterator[int]) -> None:
        while not self._stopping:
            number = next(numbers)
            try:
                self.played[number] = await self._play(number, await self._reset(number))
            except (envrig.Error, TimeoutError) as error:
                print(f"episode {number} is lost: {error!r}", file=sys.stderr)
                self.lost += 1

    async def _reset(self, number: int) -> dict[str, Any]:
        """Every other group draws from the curriculum. The rest take the harnesses in turn."""
        group = number // _GROUP_SIZE
        reset: dict[str, Any] = {"group": f"{GROUP_PREFIX}{group}"}
        if group % 2:
            harness = [*_HARNESSES, None][group // 2 % (len(_HARNESSES) + 1)]
            reset |= {"task": random.Random(group).choice(self.tasks), "harness": harness}
        elif self._pin:
            reset["curriculum_version"] = await self._pin(reset["group"])
        return reset

    async def _play(
        self, number: int, reset: dict[str, Any], thinking: float = _THINKING_SECONDS
    ) -> Played:
        """One episode in five is forked on the way, and the copy played on."""
        episode = await self._timed(self._client.reset(**reset))
        try:
            harness = episode.draw.harness_digest if episode.draw else reset["harness"]
            start = episode.task.id, episode.seed, harness
            policy, checksum = random.Random(number), zlib.crc32(episode.observation.text.encode())
            while not episode.done:
                if number % 5 == 0 and episode.steps == 1:
                    original, episode = episode, await self._timed(episode.fork())
                    await original.close()
                await asyncio.sleep(policy.uniform(0, 2 * thinking))
                step = await self._timed(episode.step("climb", {"stairs": policy.randrange(4)}))
                checksum = zlib.crc32(repr(step).encode(), checksum)
            verdict = await self._timed(episode.verify())
            return Played(start, episode.steps, checksum, verdict, episode.id)
        finally:
            await episode.close()

    async def update_curriculum(self) -> None:
        """Runs until `stop`. Admin calls are not repeated, so one may fail."""
        chance, began = random.Random(0), time.monotonic()
        while not self._stopping:
            await asyncio.sleep(_UPDATE_SECONDS)
            if (time.monotonic() - began) // _TURN_SECONDS % 2:
                continue
            entries = [
                admin.CurriculumEntry(task=chance.choice(self.tasks), harness=name, weight=1)
                for name in _HARNESSES
            ]
            with contextlib.suppress(envrig.Fault, TimeoutError):
                await self._timed(self._operator.put_curriculum(admin.Curriculum(entries=entries)))
                self.updates += 1

    async def _timed(self, call: Awaitable[T]) -> T:
        began = time.monotonic()
        try:
            async with asyncio.timeout(_HUNG_SECONDS):
                return await call
        finally:
            self.call_seconds.append(time.monotonic() - began)


def count_wrong_draws(trainers: Sequence[Trainer]) -> int:
    """Groups whose episodes started differently, or on a held-out task."""
    starts: dict[int, set[tuple[str, int, str | None]]] = {}
    for trainer in trainers:
        for number, played in trainer.played.items():
            starts.setdefault(number // _GROUP_SIZE, set()).add(played.start)
    return sum(len(one) > 1 or one.pop()[0] not in trainers[0].tasks for one in starts.values())
