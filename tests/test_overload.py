"""Floods, clients that never read, and a store that fills up."""

import asyncio
import contextlib
import resource
import sqlite3
import subprocess

import grpc
import pytest

import envrig
from envrig.protocol.limits import MIB, Limits
from envrig.transport.outbox import Outbox
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import environment_pb2_grpc as stubs
from support import FREE_PORTS, command, eventually, fake, proxy, server, serving


def resident_bytes(pid):
    return 1024 * int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)]))


@pytest.mark.integration
async def test_a_client_that_never_reads_is_held_back_and_harms_no_other():
    with serving("serve", fake("Unruly"), *FREE_PORTS[:2], "--grace", 0, forked=True) as running:
        async with (
            envrig.connect_async(running.listen) as client,
            grpc.aio.insecure_channel(running.listen) as channel,
        ):
            episode = await client.reset(task="9")
            await episode.step("picture", {"size": MIB // 4})
            before = resident_bytes(running.pid)
            # 2 GiB of replies in all.
            look = rpc.ObserveRequest(episode_id=episode.id)
            batch = rpc.ExchangeRequest(calls=[rpc.Call(id=n, observe=look) for n in range(8192)])
            stream = stubs.EnvironmentServiceStub(channel).Exchange()
            await stream.write(batch)
            for _ in range(200):
                await episode.observe()
            assert resident_bytes(running.pid) - before < 300 * MIB
            stream.cancel()


@pytest.mark.parametrize("limit", [{"stream_calls": 5}, {"stream_bytes": 250}])
async def test_too_many_waiting_calls_are_refused_by_name_but_close_gets_through(limit):
    async with server("Tally", max_episodes=1, limits=Limits(**limit)) as running:

        async def play():
            await (await running.client.reset(task="1")).close()

        holder = await running.client.reset(task="1")
        flood = [asyncio.ensure_future(play()) for _ in range(20)]
        await eventually(flood[-1].done)
        assert next(iter(limit)) in str(flood[-1].exception())
        assert flood[-1].exception().retryable
        await holder.close()
        results = await asyncio.gather(*flood, return_exceptions=True)
        assert 3 <= results.count(None) <= 7


async def test_calls_cannot_pile_up_behind_a_slow_step(tmp_path):
    async with server("Unruly", limits=Limits(episode_calls=3)) as running:
        episode = await running.client.reset(task="9")
        slow = asyncio.ensure_future(episode.step("wait_for", {"path": str(tmp_path / "gate")}))
        await eventually((tmp_path / "gate.waiting").exists)
        looks = [asyncio.ensure_future(episode.observe()) for _ in range(3)]
        with pytest.raises(envrig.Fault, match="episode_calls"):
            await looks.pop()
        (tmp_path / "gate").touch()
        assert [seen.text for seen in await asyncio.gather(*looks)] == ["Total: 1."] * 2
        await slow


@pytest.mark.integration
async def test_a_store_at_its_limit_drops_the_oldest_closed_episodes(tally, tmp_path):
    path, ids = tmp_path / "db", []
    async with proxy(tally, store=str(path), limits=Limits(store_bytes=2 * MIB)) as front:
        still_open = await front.client.reset(task="1")
        for _ in range(100):
            async with await front.client.reset(task="9") as episode:
                await episode.step("say", {"text": "x" * 10_000})
                await episode.verify()
                ids.append(episode.id)
        await still_open.step("add", {"n": 1})
        assert len((await front.admin.trajectory(still_open.id)).steps) == 2
    with contextlib.closing(sqlite3.connect(path)) as db:
        kept = [row[0] for row in db.execute("SELECT episode_id FROM episodes ORDER BY number")]
        assert db.execute("SELECT count(*) FROM steps").fetchone() == (2 * len(kept),)
    assert kept[1:] == ids[1 - len(kept) :]
    # Each takes about 40 KB, and the empty tables and their indexes take room too.
    assert len(kept) >= 40
    assert path.stat().st_size < 2.1 * MIB


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_a_full_disk_is_loud_and_every_verdict_given_survives_a_kill(tmp_path):
    arguments = ["up", fake("Tally"), *FREE_PORTS]
    with serving(*arguments, cwd=tmp_path, stderr=subprocess.PIPE, forked=True) as running:
        client, verified = envrig.connect_async(running.listen), []

        async def play():
            async with await client.reset(task="9") as episode:
                await episode.step("say", {"text": "x" * 10_000})
                await episode.verify()
                verified.append(episode.id)

        async def play_on():
            for _ in range(100):
                await play()

        resource.prlimit(running.pid, resource.RLIMIT_FSIZE, (MIB, resource.RLIM_INFINITY))
        with pytest.raises(envrig.Fault, match="store cannot be written"):
            await play_on()
        resource.prlimit(running.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        await play()
        running.kill()
        await client.close()
        assert "ERROR the store cannot be written" in running.stderr.read()
    exported = command("export", cwd=tmp_path).stdout.splitlines()
    assert len(verified) > 5
    assert all(any(id_ in line and '"verified"' in line for line in exported) for id_ in verified)
    with contextlib.closing(sqlite3.connect(tmp_path / "envrig.db")) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


async def test_a_small_batch_lingers_only_while_many_calls_are_at_work():
    async def first_batch(calls_at_work):
        outbox = Outbox(lambda: calls_at_work)
        outbox.put(b"a")
        asyncio.get_running_loop().call_soon(outbox.put, b"b")
        return await anext(outbox)

    assert [await first_batch(count) for count in (1, 8, 1000)] == [b"a", b"ab", b"ab"]


async def test_slow_calls_at_work_do_not_make_a_batch_wait_for_more_than_it_lately_had():
    outbox = Outbox(lambda: 10_000)
    for _ in range(20):
        outbox.put(b"a")
    asyncio.get_running_loop().call_soon(outbox.put, b"b")
    assert await anext(outbox) == b"a" * 20
