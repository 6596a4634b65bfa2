"""How steps are committed, and how their pictures are kept."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

import envrig
from envrig.protocol.limits import MIB, Limits
from envrig.v1 import admin_pb2 as admin
from envrig_server.store.commits import Commits
from envrig_server.store.reader import open_reader
from envrig_server.store.steps import StepLog
from support import contract, mortal_proxy, proxy, server, stage

SIZE = 100_000
HURRY = contract({"append": "Hurry."})


@pytest.fixture(scope="module")
async def unruly():
    async with server("Unruly") as running:
        yield running


def part_sizes(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return sorted(size for (size,) in db.execute("SELECT length(data) FROM parts"))


async def pictures(site, episode):
    """The sizes of what the agent got, and of what the environment gave, in each step."""
    found = []
    for step in (await site.admin.trajectory(episode.id)).steps:
        parts = [*step.result.observation.parts, *step.calls[-1].result.observation.parts]
        assert all(part.data == b"\x89" * len(part.data) for part in parts)
        found.append([len(part.data) for part in parts])
    return found


async def test_a_picture_is_kept_once_through_edits_forks_notes_and_a_restart(unruly, tmp_path):
    async with mortal_proxy(tmp_path, unruly) as front:
        staged = stage({"tool": "picture", "args": {"size": SIZE}})
        edited = await front.under(staged, HURRY, env="unruly")
        bare = await front.client.reset(task="9")
        for size in SIZE, 3, SIZE + 1:
            await asyncio.gather(*(e.step("picture", {"size": size}) for e in (edited, bare)))
        fork = await edited.fork()
        await front.admin.put_notes(edited.id, [admin.StepNote(sequence=3, note="n" * 200)])
        await front.kill()
        await front.start()
        for episode in edited, fork, bare:
            await episode.step("picture", {"size": SIZE})
            first, *later = await pictures(front, episode)
            assert first == ([] if episode is bare else [SIZE] * 2)
            assert later == [[size] * 2 for size in (SIZE, 3, SIZE + 1, SIZE)]
        assert (await front.admin.trajectory(edited.id)).steps[3].note == "n" * 200
    assert part_sizes(tmp_path / "store.db") == [SIZE, SIZE + 1]


@pytest.mark.integration
async def test_a_full_store_drops_a_picture_with_its_last_episode(unruly, tmp_path):
    path = tmp_path / "db"
    async with proxy(unruly, store=str(path), limits=Limits(store_bytes=MIB)) as front:

        async def look(size):
            episode = await front.client.reset(task="9")
            await episode.step("picture", {"size": size})
            return episode

        first, still_open = await look(SIZE), await look(SIZE)
        await first.close()
        for more in range(1, 30):
            await (await look(SIZE + more)).close()
        assert await pictures(front, still_open) == [[], [SIZE] * 2]
        with pytest.raises(envrig.RequestError, match="no episode"):
            await pictures(front, first)
    assert part_sizes(path)[0] == SIZE
    assert sum(part_sizes(path)) < MIB


async def test_a_large_commit_leaves_the_loop_free_and_is_answered_only_afterwards(
    unruly, monkeypatch
):
    commit, begun, may_end = Commits._commit, threading.Event(), threading.Event()

    def slow(self, *args):
        begun.set()
        assert may_end.wait(30), "the commit kept the event loop waiting"
        commit(self, *args)

    async with proxy(unruly) as front:
        episode, other = [await front.client.reset(task="9") for _ in range(2)]
        monkeypatch.setattr(Commits, "_commit", slow)
        stepping = asyncio.ensure_future(episode.step("picture", {"size": 2 * MIB}))
        await asyncio.to_thread(begun.wait)
        assert (await other.observe()).text == "Reach 9."
        assert not stepping.done()
        may_end.set()
        await stepping
        assert await pictures(front, episode) == [[], [2 * MIB] * 2]


async def test_a_failed_commit_faults_its_own_steps_and_spoils_no_record(
    unruly, tmp_path, monkeypatch
):
    def fail_once(self):
        monkeypatch.undo()
        raise sqlite3.OperationalError("disk I/O error")

    async with proxy(unruly, store=str(tmp_path / "db")) as front:
        lost, kept = [await front.client.reset(task="9") for _ in range(2)]
        await lost.step("add", {"n": 1})
        monkeypatch.setattr(StepLog, "commit", fail_once)
        with pytest.raises(envrig.Fault, match="disk I/O error"):
            await lost.step("picture", {"size": SIZE})
        await kept.step("picture", {"size": SIZE})
        assert await pictures(front, kept) == [[], [SIZE] * 2]
        assert await pictures(front, lost) == [[], []]


@pytest.mark.integration
async def test_a_batch_of_any_size_keeps_each_step_with_its_episode(unruly, tmp_path):
    async with proxy(unruly, store=str(tmp_path / "db")) as front:
        episodes = await asyncio.gather(*(front.client.reset(task="9") for _ in range(331)))
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as other:
            other.execute("BEGIN IMMEDIATE")  # The steps gather behind the lock.
            stepping = asyncio.gather(*(e.step("say", {"text": e.id}) for e in episodes))
            await asyncio.sleep(0.3)
        await stepping
        request = admin.GetTrajectoriesRequest(episode_ids=["none", episodes[1].id, episodes[0].id])
        found = (await front.admin.call(request, admin.GetTrajectoriesResponse)).trajectories
        assert [each.steps[1].result.observation.text for each in found] == request.episode_ids[1:]
    with open_reader(tmp_path / "db") as reader:
        for episode in episodes:
            _, said = reader.trajectory(episode.id).steps
            assert said.result.observation.text == episode.id
