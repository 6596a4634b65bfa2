"""Backends that freeze, are busy, or refuse a call for now."""

import asyncio
import contextlib
import os
import signal

import pytest

import envrig
from envrig.protocol.limits import Limits
from envrig.transport.addresses import ANY_PORT
from envrig_common.config import ServerConfig
from envrig_common.launching import launch_children
from envrig_server.host.run import Host
from envrig_server.proxy.curriculum.validator import CurriculumValidator
from relay import relay
from support import add, chain, eventually, fake, proxy, server, stage


@pytest.fixture(scope="module")
async def child():
    """A server in a process of its own, with four places."""
    config = ServerConfig(env=fake("Unruly"), listen=ANY_PORT, max_episodes=4)
    async with launch_children([config]) as (running,):
        yield running


@contextlib.contextmanager
def frozen(child):
    os.kill(child.process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(child.process.pid, signal.SIGCONT)


@pytest.mark.integration
async def test_a_frozen_replica_loses_its_episodes_and_is_cleared_when_it_thaws(child, caplog):
    async with (
        server("Unruly") as other,
        proxy(f"{child.listen},{other.listen}", freeze_timeout=1) as front,
    ):
        episodes = [await front.client.reset(task="9") for _ in range(8)]
        await asyncio.gather(*(episode.step("add", {"n": 2}) for episode in episodes))
        stepped, verified, forked, inspected = episodes[::2]
        with frozen(child):
            step, verdict, twin, state, *new = await asyncio.gather(
                stepped.step("add", {"n": 7}),
                verified.verify(),
                forked.fork(),
                front.admin.state(inspected.id),
                *(front.client.reset(task="1") for _ in range(3)),
            )
            assert step.terminated
            assert verdict.details["trail"] == (await twin.verify()).details["trail"] == [2]
            assert state == '{"total":2}'
            assert [(await e.step("add", {"n": 1})).terminated for e in new] == [True] * 3
        await eventually(lambda: "is back in use" in caplog.text)
        async with envrig.connect_async(child.listen) as client:
            await asyncio.gather(*(client.reset(task="1", timeout=30) for _ in range(4)))


@pytest.mark.integration
async def test_every_call_on_a_lone_frozen_server_ends_in_a_fault(child):
    async with proxy(child, freeze_timeout=1, recovery_timeout=0.2) as front:
        episode = await front.client.reset(task="9")
        with frozen(child):
            for fault in await asyncio.gather(
                episode.step("add", {"n": 1}),
                front.client.reset(task="1"),
                front.client.tasks(),
                front.admin.verify_reference("unruly", "1", 0),
                return_exceptions=True,
            ):
                assert isinstance(fault, envrig.Fault)
                assert "--freeze-timeout (1 s)" in fault.message


@pytest.mark.integration
async def test_a_connection_that_goes_silent_is_replaced_and_the_episode_stays():
    async with (
        server("Lasting") as backend,
        relay(backend.listen) as wire,
        proxy(wire, freeze_timeout=0.5) as front,
    ):
        episode = await front.client.reset(task="1")
        wire.stuck = list(wire.writers)
        assert (await episode.step("add", {"n": 1})).terminated


@pytest.mark.integration
async def test_a_fork_whose_original_comes_back_to_the_same_server_is_made_anew(tmp_path, caplog):
    gate, waiting = tmp_path / "gate", tmp_path / "gate.waiting"
    async with (
        server("Unruly") as one,
        server("Unruly") as other,
        relay(one.listen) as first,
        relay(other.listen) as second,
        proxy(f"{first.listen},{second.listen}", freeze_timeout=1) as front,
    ):
        episode = await front.client.reset(task="9")
        gate.touch()
        await episode.step("wait_for", {"path": str(gate)})
        gate.unlink()
        waiting.unlink(missing_ok=True)
        # A fork and a replay both play that step again, and so wait at the gate.
        forking = asyncio.ensure_future(episode.fork())
        await eventually(waiting.exists)
        waiting.unlink()
        first.silent = True
        await eventually(waiting.exists)
        first.silent = False
        await eventually(lambda: "is back in use" in caplog.text)
        second.silent = True
        gate.touch()
        twin = await forking
        second.silent = False
        assert twin.steps == 1
        assert (await twin.verify()).details == (await episode.verify()).details


@pytest.mark.integration
async def test_a_slow_call_is_no_freeze(tmp_path, caplog):
    async with server("Unruly") as backend, proxy(backend, freeze_timeout=1) as front:
        episode = await front.client.reset(task="1")
        slow = asyncio.ensure_future(episode.step("wait_for", {"path": str(tmp_path / "gate")}))
        await asyncio.sleep(1.5)
        (tmp_path / "gate").touch()
        assert (await slow).terminated
    assert "freeze-timeout" not in caplog.text


@pytest.mark.integration
async def test_a_step_that_blocks_its_server_for_a_while_happens_once(child):
    async with proxy(child, freeze_timeout=0.3) as front, await front.client.reset() as episode:
        assert (await episode.step("block", {"seconds": 1})).observation.text == "Awake."
        assert (await episode.verify()).details["trail"] == ["blocked"]


@contextlib.asynccontextmanager
async def stream_filled(front, gate):
    """Takes up a backend's one call at a time."""
    episode = await front.client.reset(task="9")
    slow = asyncio.ensure_future(episode.step("wait_for", {"path": str(gate)}))
    await eventually(gate.with_suffix(".waiting").exists)
    yield
    gate.touch()
    await slow


async def test_calls_that_a_backend_refuses_for_now_are_made_again(tmp_path):
    async with server("Unruly", limits=Limits(stream_calls=1)) as backend, proxy(backend) as front:
        harness = await front.put(stage(add(1)), chain({"task": "2"}))
        resets = (front.client.reset(task="2", harness=harness) for _ in range(8))
        episodes = await asyncio.gather(*resets)
        async with stream_filled(front, tmp_path / "gate"):
            calls = asyncio.gather(
                front.client.tasks(),
                episodes[0].verify(),
                episodes[1].fork(),
                *(episode.step("add", {"n": 1}) for episode in episodes[2:]),
            )
            await asyncio.sleep(0.2)
        tasks, verdict, _, *steps = await calls
        assert tasks
        assert verdict.legs[0].verdict.details["trail"] == [1]
        assert all("Task 2 begins" in step.observation.text for step in steps)


async def test_a_refusal_that_lasts_ends_in_a_fault(tmp_path):
    async with (
        server("Unruly", limits=Limits(stream_calls=1)) as backend,
        proxy(backend, recovery_timeout=0.2) as front,
    ):
        episode = await front.client.reset(task="1")
        async with stream_filled(front, tmp_path / "gate"):
            with pytest.raises(envrig.Fault, match="stream_calls"):
                await episode.step("add", {"n": 1})


async def test_resets_that_wait_for_a_place_do_not_shut_out_the_steps_that_free_one():
    async def play(client):
        async with await client.reset(task="1") as episode:
            await episode.step("add", {"n": 1})
            return (await episode.verify()).success

    async with (
        server("Tally", max_episodes=1, limits=Limits(stream_calls=2)) as backend,
        proxy(backend) as front,
    ):
        assert all(await asyncio.gather(*(play(front.client) for _ in range(8))))


async def test_first_draws_share_one_listing_and_one_sampler(tally, monkeypatch):
    calls = []

    def count(cls, name):
        async def counted(*args, original=getattr(cls, name)):  # noqa: B008
            calls.append(name)
            await asyncio.sleep(0.01)
            return await original(*args)

        monkeypatch.setattr(cls, name, counted)

    count(Host, "list_tasks")
    count(CurriculumValidator, "restore")
    async with proxy(tally) as front:
        await asyncio.gather(*(front.client.reset(group=str(n)) for n in range(16)))
    assert calls == ["list_tasks", "restore"]
