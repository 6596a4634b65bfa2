"""The soak's load. Every group is new, and so are most harnesses."""

import asyncio
import json
import random
from typing import Any

import envrig
from envrig.transport.admin import AdminConnection
from soak.environment import TASKS

GROUP = 8
_GROUPS_AT_ONCE = 64
# One group in this many gets a new harness from the trainer, and one of those in eight has a hook.
_OWN_HARNESS_EVERY = 16
_HOOK_EVERY = 8 * _OWN_HARNESS_EVERY


class Trainer:
    """Plays groups. It names the task of every other one, and has the rest drawn."""

    def __init__(self, client: envrig.AsyncClient, admin: AdminConnection) -> None:
        self._client = client
        self._admin = admin
        self._chance = random.Random(0)
        self.own_harnesses = 0
        self.drawn_harnesses: set[str] = set()

    async def play(self, groups: range) -> None:
        numbers = iter(groups)

        async def play_on() -> None:
            for number in numbers:
                await self._play_group(number)

        await asyncio.gather(*(play_on() for _ in range(_GROUPS_AT_ONCE)))

    async def _play_group(self, number: int) -> None:
        where: dict[str, Any] = {"group": f"group {number}"}
        if number % _OWN_HARNESS_EVERY == 0:
            harness = await self._admin.put_harness(_harness(number), unlisted=True)
            where |= {"task": str(number % TASKS), "seed": number, "harness": harness.digest}
            self.own_harnesses += 1
        elif number % 2:
            where |= {"task": str(number % TASKS), "seed": number, "rigged": True}
        # Groups all fail, are mixed, or all succeed, so that the rigger eases, keeps and hardens.
        skill = self._chance.choice([0, 0, 0.5, 1])
        await asyncio.gather(*(self._play(where, skill) for _ in range(GROUP)))

    async def _play(self, where: dict[str, Any], skill: float) -> None:
        async with await self._client.reset(**where) as episode:
            if episode.draw and episode.draw.harness_digest:
                self.drawn_harnesses.add(episode.draw.harness_digest)
            if self._chance.random() < skill and "code is" in (text := episode.observation.text):
                await episode.step("unlock", {"code": text.partition("code is ")[2][:8]})
            await episode.step("enter")
            await episode.verify()


def _harness(number: int) -> str:
    when = {"tool": "unlock", "args": {"code": f"^{number}x+$"}}
    contract: dict[str, Any] = {"rules": [{"when": when, "block": "Jammed."}, {"append": "Hurry."}]}
    if number % _HOOK_EVERY == 0:
        contract["code"] = f"def on_action(action, context):\n    context['memory']['n'] = {number}"
    return json.dumps({"name": f"soak-{number}", "layers": [{"contract": contract}]})
