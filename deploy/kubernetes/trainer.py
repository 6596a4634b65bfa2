"""Stands in for your trainer: it plays groups from the curriculum, at random."""

import asyncio
import os
import random
import sys
import uuid

import envrig


async def rollout(client: envrig.AsyncClient, group: str) -> float | None:
    try:
        async with await client.reset(group=group) as episode:
            while not episode.done:
                await episode.step(random.choice(episode.observation.choices))
            return (await episode.verify()).score
    except envrig.Fault:
        return None  # dropped, and never a 0


async def train(groups: int) -> None:
    address, token = os.environ["ENVRIG_PROXY"], os.environ["ENVRIG_TOKEN"].strip()
    async with envrig.connect_async(address, token=token, connect_timeout=120) as client:
        for _ in range(groups):
            group = uuid.uuid4().hex
            print(await asyncio.gather(*(rollout(client, group) for _ in range(8))), flush=True)


asyncio.run(train(int(sys.argv[1])))
