"""Sets a proxy's curriculum, and draws from it."""

import asyncio

from envrig.v1 import admin_pb2 as admin


async def update(running, *entries, **more):
    curriculum = admin.Curriculum(**{"bare_share": 0.01, "entries": entries} | more)
    return await running.admin.put_curriculum(curriculum)


async def draw(running, group=None, **more):
    async with await running.client.reset(group=group, **more) as episode:
        assert (episode.task.id, episode.seed) == (episode.draw.task, episode.draw.seed)
        return episode.draw


async def draws(running, count, prefix="g", **more):
    return await asyncio.gather(*(draw(running, f"{prefix}{n}", **more) for n in range(count)))
