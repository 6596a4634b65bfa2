"""Servers that come and go behind a name, and one rigger for many proxies."""

import asyncio
import contextlib
import socket

import pytest

import envrig
from envrig import TLS
from envrig.transport.credentials import Credentials
from envrig.v1 import admin_pb2 as admin
from envrig_common import discovery
from envrig_common.curriculum_notes import EntryNotes
from envrig_rigger.live.proxies import CurriculumConflict, Proxies
from envrig_rigger.live.service import LiveJob, rig_live
from envrig_server.proxy.backends import discovery as replica_discovery
from rigger_support import ONLY_FAR, pupil, train
from support import described, eventually, mortal_proxy, proxy, server, vault


@pytest.fixture
def records(monkeypatch):
    """What DNS says of any name. `test_deploy.py` has the system's own resolver."""
    listed = []
    monkeypatch.setattr(discovery, "_records", lambda host, port: list(listed))
    monkeypatch.setattr(replica_discovery, "_LOOK_SECONDS", 0.02)
    monkeypatch.setattr(replica_discovery, "_FAREWELL_SECONDS", 0)
    return listed


async def test_the_proxy_follows_the_records(records, caplog):
    async def room_is(places):
        return (await described(front, "sums")).max_episodes == places

    async with (
        server("Lasting", max_episodes=1) as old,
        server("Lasting", max_episodes=2) as new,
        server("Doors") as stranger,
    ):
        records[:] = [old.listen]
        async with proxy("sums=dns:///servers.test:7080") as front:
            earlier = await front.client.reset(task="3")
            records[:] = [old.listen, new.listen, stranger.listen]
            await eventually(lambda: room_is(3))
            await eventually(lambda: "are no replicas" in caplog.text)
            records[:] = [new.listen]
            await eventually(lambda: room_is(2))
            # It cannot be replayed, so it must have stayed where it was.
            assert (await earlier.step("add", {"n": 3})).terminated
            await earlier.close()
            held = [await front.client.reset(task="3") for _ in range(2)]
            with pytest.raises(envrig.Fault, match="capacity"):
                await front.client.reset(task="3", timeout=0)
            records.clear()
            await asyncio.sleep(0.1)
            assert not (await held[0].verify()).success


async def test_a_name_with_no_record_is_said_and_a_certificate_is_for_the_name(records, pem):
    with pytest.raises(envrig.SetupError, match="gave no address within --connect-timeout"):
        async with proxy("dns:///servers.test:7080", connect_timeout=0.1):
            pass
    named = Credentials(tls=TLS(cert=pem.client, key=pem.client_key))
    async with server("Tally", credentials=named) as backend:
        records.append(backend.listen)
        trusting = Credentials(tls=TLS(ca=pem.ca))
        async with proxy("dns:///trainer.test:7080", backend_credentials=trusting) as front:
            assert await described(front, "tally")


def test_a_real_lookup_gives_each_server_once():
    assert discovery._records("localhost", 7) == [f"{socket.gethostbyname('localhost')}:7"]


@contextlib.asynccontextmanager
async def rigging(*addresses):
    service = asyncio.create_task(rig_live(LiveJob(admins=addresses), lambda _: None, print))
    try:
        yield
    finally:
        service.cancel()
        await asyncio.wait([service])


async def agree(*fronts):
    first, *others = [await front.admin.curriculum() for front in fronts]
    return all(other == first for other in others) and first


async def has_scaffold(front, task):
    entries = (await front.admin.curriculum()).entries
    return any(entry.task == task and EntryNotes.of(entry).scaffold for entry in entries)


@pytest.mark.integration
async def test_one_rigger_learns_from_all_and_a_proxy_that_was_away_catches_up(tmp_path):
    async with (
        server(vault("Sound")) as backend,
        mortal_proxy(tmp_path, backend) as first,
        proxy(backend) as second,
    ):
        await first.admin.put_curriculum(admin.Curriculum(skipped_tasks=ONLY_FAR.skipped_tasks))
        async with rigging(first.config.admin, second.admin.address):
            await train(first, pupil(0), groups=1, task="11")
            await train(second, pupil(0), groups=1, task="12")
            await eventually(lambda: has_scaffold(second, "11"))
            await eventually(lambda: has_scaffold(first, "12"))
            # It is also the one that ran the free checks.
            await first.kill()
            await train(second, pupil(0), groups=1, task="13")
            await eventually(lambda: has_scaffold(second, "13"), patience=60)
            missed = (await second.admin.curriculum()).version
            await train(second, pupil(0), groups=1, task="14")
            await eventually(lambda: has_scaffold(second, "14"))
            await first.start(store=f"{tmp_path}/new.db")
            await eventually(lambda: first.admin.is_serving())
            await eventually(lambda: agree(first, second))
        for group in "abcdef":
            pinned = {"group": group, "curriculum_version": missed}
            here, there = [await front.client.reset(**pinned) for front in (first, second)]
            assert here.draw == there.draw


@pytest.mark.integration
async def test_a_lone_proxy_that_loses_its_store_gets_the_curriculum_back(tmp_path):
    async with (
        server(vault("Sound")) as backend,
        mortal_proxy(tmp_path, backend) as front,
        rigging(front.config.admin),
    ):
        await train(front, pupil(0), groups=1, task="12")
        await eventually(lambda: has_scaffold(front, "12"))
        await front.kill()
        await front.start(store=f"{tmp_path}/new.db")
        await eventually(front.admin.is_serving)
        await eventually(lambda: has_scaffold(front, "12"))


async def test_a_writer_that_gets_in_just_before_an_update_is_a_conflict(tally, monkeypatch):
    async with proxy(tally) as first, proxy(tally) as second:
        put = second.admin.put_curriculum

        async def put_after_another(curriculum):
            await put(admin.Curriculum(bare_share=1))
            return await put(curriculum)

        monkeypatch.setattr(second.admin, "put_curriculum", put_after_another)
        pool = Proxies("tally", lambda: [first.admin, second.admin], pytest.fail)
        await pool.add_version(admin.Curriculum(version=1, bare_share=0.5), first.admin)
        with pytest.raises(CurriculumConflict, match="comes too late"):
            await eventually(pool.update_all)
        await pool.aclose()


async def test_an_update_in_the_middle_of_a_group_splits_it_only_if_it_is_not_pinned(tally):
    def only(task, version):
        entry = admin.CurriculumEntry(task=task, weight=1)
        return admin.Curriculum(version=version, bare_share=0.01, entries=[entry])

    async with proxy(tally) as ahead, proxy(tally) as behind:
        await ahead.admin.put_curriculum(only("1", 1))
        pin = {
            "group": "g",
            "curriculum_version": (await described(ahead, "tally")).curriculum_version,
        }
        draw = (await ahead.client.reset(**pin)).draw
        with pytest.raises(envrig.Fault, match="try again") as lagging:
            await behind.client.reset(**pin)
        assert lagging.value.retryable
        for curriculum in (only("1", 1), only("2", 2)):
            await behind.admin.put_curriculum(curriculum)
        assert (await behind.client.reset(group="g")).task.id == "2"
        assert (await behind.client.reset(**pin)).draw == draw
