"""Worker processes: `--workers`, calls that block a worker, and the time for `setup`."""

import asyncio
import os
import signal
import sys

import pytest

import envrig
from envrig_common.conformance import suite
from envrig_server.host import setup_limit
from support import ROOT, alive, eventually, server, serving

BLOCKING = f"{ROOT}/tests/blocking.py"


async def pid_of(episode):
    return int((await episode.step("where")).observation.text.split()[0])


@pytest.mark.integration
async def test_episodes_are_spread_evenly_and_go_on_when_a_worker_is_killed():
    async with server("Unruly", workers=2) as running:
        probes = [await running.client.reset(task="9") for _ in range(4)]
        pids = [await pid_of(episode) for episode in probes]
        assert pids[:2] == pids[2:]
        assert len({*pids, os.getpid()}) == 3
        episodes = [await running.client.reset(task="3") for _ in range(4)]
        await asyncio.gather(*(episode.step("add", {"n": 1}) for episode in episodes))
        os.kill(pids[0], signal.SIGKILL)
        await asyncio.gather(*(episode.step("add", {"n": 2}) for episode in episodes))
        assert [(await e.verify()).details["trail"] for e in episodes] == [[1, 2]] * 4
        with pytest.raises(envrig.Fault, match="KeyError"):
            await probes[1].step("crash")
        assert not [f for f in [f async for f in suite.check(running.listen, None, 30)] if f.detail]
    await eventually(lambda: not any(map(alive, pids)))


@pytest.mark.integration
@pytest.mark.parametrize(("isolation", "killed"), [("inline", True), ("thread", False)])
async def test_a_hung_step_times_out_and_frees_its_worker(isolation, killed):
    async with server("Unruly", workers=2, isolation=isolation, timeout=2) as running:
        hung, _, neighbour = [await running.client.reset(task="1") for _ in range(3)]
        worker = await pid_of(hung)
        with pytest.raises(envrig.Fault, match="passed the timeout"):
            await hung.step("block", {"seconds": 1000})
        assert alive(worker) != killed
        assert (await neighbour.step("add", {"n": 1})).terminated


async def test_an_environment_that_cannot_start_says_why():
    with pytest.raises(envrig.SetupError, match=r"babyai cannot start.*Nowhere"):
        async with server("babyai", workers=2, options={"levels": "Nowhere"}):
            pass


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the oldest call takes the blame")
async def test_a_call_that_holds_the_gil_is_the_only_one_to_fault(tmp_path):
    go, searching = tmp_path / "go", tmp_path / "searching"
    async with server(f"{BLOCKING}:Searcher", timeout=1) as running:
        earlier, guilty, later, idle = [await running.client.reset(task="a") for _ in range(4)]
        await asyncio.gather(*(episode.step("add") for episode in (earlier, later, idle)))
        waiting = asyncio.create_task(earlier.step("wait_for", {"path": str(go)}))
        await eventually((tmp_path / "go.waiting").exists)
        search = asyncio.create_task(guilty.step("search", {"path": str(searching)}))
        await eventually(searching.exists)
        behind = asyncio.gather(later.step("add"), running.client.reset(task="a"))
        with pytest.raises(envrig.Fault, match="passed the timeout"):
            await search
        go.touch()
        await asyncio.gather(waiting, behind, idle.step("add"))
        assert [(await episode.verify()).score for episode in (earlier, later, idle)] == [2, 2, 2]


@pytest.mark.integration
async def test_a_timeout_holds_inline_too_and_what_cannot_be_replayed_says_why():
    async with server("UnrulyAndLasting", timeout=0.5) as running:
        guilty, neighbour = [await running.client.reset(task="9") for _ in range(2)]
        blocked = asyncio.create_task(guilty.step("block", {"seconds": 1000}))
        opening = asyncio.create_task(running.client.reset(task="1"))
        with pytest.raises(envrig.Fault, match="passed the timeout"):
            await blocked
        with pytest.raises(envrig.Fault, match="another episode's call had blocked it"):
            await neighbour.step("add", {"n": 1})
        assert (await (await opening).step("add", {"n": 1})).terminated


@pytest.mark.skipif(sys.platform != "linux", reason="it needs F_SETSIG")
async def test_a_blocked_worker_ends_with_its_server(tmp_path):
    with serving("serve", f"{BLOCKING}:Searcher", "--listen=127.0.0.1:0", forked=True) as process:
        async with envrig.connect_async(process.listen, reconnect_timeout=0.1) as client:
            episode = await client.reset(task="a")
            worker = await pid_of(episode)
            search = asyncio.create_task(episode.step("search", {"path": str(tmp_path / "began")}))
            await eventually((tmp_path / "began").exists)
            process.kill()
            await eventually(lambda: not alive(worker), patience=10)
            with pytest.raises(envrig.Fault):
                await search


async def test_a_lone_worker_takes_any_task_data_and_exits_in_good_order(tmp_path):
    async with server(f"{BLOCKING}:Tidy", options={"log": str(tmp_path / "log")}) as running:
        assert (await running.client.reset(task="a")).observation.text == "No pickle holds this."
    assert (tmp_path / "log").exists()


@pytest.mark.integration
@pytest.mark.parametrize("isolation", ["thread", "process"])
async def test_a_new_workers_setup_has_time_of_its_own(isolation, tmp_path, monkeypatch):
    async def reset_in_a_new_worker(seconds):
        delay.write_text(str(seconds))
        os.kill(worker, signal.SIGKILL)
        await eventually(lambda: not alive(worker))
        return await running.client.reset(task="a")

    (delay := tmp_path / "delay").write_text("0")
    settings = {"isolation": isolation, "timeout": 0.5, "options": {"delay": str(delay)}}
    limit = setup_limit.SetupLimit()
    monkeypatch.setattr("envrig_server.host.run.SetupLimit", lambda: limit)
    async with server(f"{BLOCKING}:SlowToSetUp", **settings) as running:
        worker = await pid_of(await running.client.reset(task="a"))
        worker = await pid_of(await reset_in_a_new_worker(0.7))
        monkeypatch.setattr(limit, "_seconds", 0.2)
        with pytest.raises(envrig.Fault, match="a new worker was not set up"):
            await reset_in_a_new_worker(1000)
