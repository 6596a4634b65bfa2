"""Episodes outlive their proxy, which is killed for real."""

import asyncio
import contextlib
import os
import signal
import sqlite3

import pytest

import envrig
from envrig.v1 import environment_pb2 as rpc
from envrig_server.store import steps
from support import add, chain, contract, eventually, mortal_proxy, proxy, server, stage

LASTING = "unrulyandlasting"


def closes(log):
    """How many episodes an environment has closed. The first line is its catalog's instance."""
    return len(log.read_text().splitlines()) - 1


def ledger(folder):
    with contextlib.closing(sqlite3.connect(folder / "store.db")) as db:
        return db.execute("SELECT * FROM backend_episodes").fetchall()


async def test_episodes_go_on_where_they_were_even_if_they_cannot_be_replayed(tmp_path):
    log = tmp_path / "log"
    async with (
        server("Lasting", options={"log": str(log)}) as backend,
        mortal_proxy(tmp_path, backend) as front,
    ):
        once = contract({"when": {"tool": "say"}, "times": 1, "block": "Hush."})
        layers = stage(add(1)), chain({"task": "2"}), once
        episode = await front.under(*layers, env="lasting", task="3")
        await episode.step("add", {"n": 2})
        assert (await episode.step("say", {"text": "a"})).blocked
        done, closed = [await front.client.reset(task="1") for _ in range(2)]
        await done.step("add", {"n": 1})
        verdict = await done.verify()
        await closed.close()
        await front.kill()
        await front.start()

        assert await done.verify() == verdict
        with pytest.raises(envrig.RequestError, match="closed"):
            await closed.verify()
        assert (await episode.observe()).text == "Hush."
        assert not (await episode.step("say", {"text": "b"})).blocked
        await episode.step("add", {"n": 2})
        legs = (await episode.verify()).legs
        assert [leg.verdict.details["trail"] for leg in legs] == [[1, 2], ["b", 2]]
        assert len((await front.admin.trajectory(episode.id)).steps) == 5
        assert closes(log) == 4
        await eventually(lambda: not ledger(tmp_path))


@pytest.mark.integration
async def test_calls_in_flight_happen_once_and_leave_no_second_episode(tmp_path):
    async with (
        server("Unruly", max_episodes=1) as exact,
        server("UnrulyAndLasting", max_episodes=3) as lasting,
        mortal_proxy(tmp_path, exact, lasting) as front,
    ):
        twice = contract({"when": {"tool": "add"}, "follow_with": [wait(tmp_path / "2")]})
        episodes = [
            await front.client.reset("unruly", "9"),
            await front.client.reset(LASTING, "9"),
            await front.under(twice, env=LASTING),
        ]
        actions = [wait(tmp_path / "0"), wait(tmp_path / "1"), add(1)]
        stepping = [e.step(a["tool"], a["args"]) for e, a in zip(episodes, actions, strict=True)]
        opening = front.under(stage(wait(tmp_path / "3")), env=LASTING, timeout=60)
        calls = asyncio.gather(*stepping, opening, return_exceptions=True)
        await eventually(lambda: len(list(tmp_path.glob("*.waiting"))) == 4)
        await front.kill()
        for gate in "0123":
            (tmp_path / gate).touch()
        await front.start()

        *_, two_ahead, opened = await calls
        assert isinstance(two_ahead, envrig.Fault)
        assert "the proxy died within a call" in str(two_ahead)
        for episode in (*episodes[:2], opened):
            assert (await episode.verify()).details["trail"] == [1]
        await eventually(lambda: not ledger(tmp_path))


async def test_no_verdict_counts_an_action_that_the_record_lacks(tmp_path):
    async with (
        server("Unruly") as exact,
        server("UnrulyAndLasting") as lasting,
        mortal_proxy(tmp_path, exact, lasting) as front,
    ):
        episodes = [await front.client.reset(env, "1") for env in ("unruly", LASTING)]
        given_up = asyncio.gather(
            *(e.step("wait_for", wait(tmp_path / e.env)["args"]) for e in episodes)
        )
        await eventually(lambda: len(list(tmp_path.glob("*.waiting"))) == 2)
        await front.kill()
        given_up.cancel()
        await asyncio.wait([given_up])
        for episode in episodes:
            (tmp_path / episode.env).touch()
        await front.start()
        assert (await episodes[0].verify()).details["trail"] == []
        with pytest.raises(envrig.Fault, match="died within a call"):
            await episodes[1].verify()


@pytest.mark.integration
async def test_after_sigterm_the_next_proxy_replays_on_whatever_backends_it_has(tally, tmp_path):
    async with (
        server("Tally") as former,
        server("Lasting") as lasting,
        server("Viewing") as viewing,
        mortal_proxy(tmp_path, former, lasting, viewing, grace=0) as front,
    ):
        envs = ("tally", "lasting", "viewing")
        moved, stopped, unserved = [await front.client.reset(env, "2") for env in envs]
        await moved.step("add", {"n": 1})
        os.kill(front.child.process.pid, signal.SIGTERM)
        assert await front.child.process.wait() == 0
        assert not ledger(tmp_path)
        await front.start(backends=[tally.listen, lasting.listen])

        assert (await moved.step("add", {"n": 1})).terminated
        assert (await moved.verify()).success
        for episode, cause in [(stopped, "cannot be replayed"), (unserved, "no backend serves")]:
            with pytest.raises(envrig.Fault, match=cause):
                await episode.verify()


async def test_an_episode_that_nobody_comes_back_for_expires(tally, tmp_path):
    async with mortal_proxy(tmp_path, tally) as front:
        front.client._open.discard(episode := await front.client.reset(task="2"))
        episode._remote._stop_renewing()
        await front.kill()
        await front.start(lease=0.2)

        async def has_ended():
            return (await front.admin.trajectory(episode.id)).ending

        await eventually(lambda: not ledger(tmp_path))
        await eventually(has_ended)


async def test_an_idle_episode_is_found_behind_any_number_of_later_steps(
    tally, tmp_path, monkeypatch
):
    monkeypatch.setattr(steps, "_TAIL_ROWS", 4)
    store = str(tmp_path / "store.db")
    async with proxy(tally, store=store) as front:
        idle, busy = [await front.client.reset(task="9") for _ in range(2)]
        await idle.step("add", {"n": 2})
        for count in range(1, 11):
            await busy.step("say", {"text": "more"})
            assert len((await front.admin.trajectory(idle.id)).steps) == 2
            assert len((await front.admin.trajectory(busy.id)).steps) == 1 + count
        front.client._open.clear()
    async with proxy(tally, store=store) as front:
        assert await front.admin.state(idle.id) == '{"total":2}'
        assert len((await front.admin.trajectory(busy.id)).steps) == 11


def wait(gate):
    return {"tool": "wait_for", "args": {"path": str(gate)}}


async def test_a_verdict_that_has_left_memory_comes_from_the_store(tally, monkeypatch):
    monkeypatch.setattr("envrig_server.service.episodes._MOST_CLOSED", 2)
    async with proxy(tally) as front:
        for name in "abcde":
            async with await front.client.reset(task="1", episode_id=name) as episode:
                await episode.step("add", {"n": 1})
                await episode.verify()
        late = await front.admin.call(rpc.VerifyRequest(episode_id="a"), rpc.VerifyResponse)
        assert late.verdict.success
        with pytest.raises(envrig.Fault):
            await front.client.reset(task="crash", episode_id="free")
        assert await front.client.reset(task="1", episode_id="free")
