"""Episodes outlive the workers and servers that they run on. Processes are killed for real."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import envrig
from envrig.transport.addresses import ANY_PORT
from envrig_common.config import ServerConfig
from envrig_common.launching import launch_children
from support import (
    FREE_PORTS,
    ROOT,
    add,
    contract,
    eventually,
    fake,
    proxy,
    server,
    serving,
    site,
    stage,
)

pytestmark = pytest.mark.integration


@contextlib.asynccontextmanager
async def process(env, listen=ANY_PORT, **settings):
    async with launch_children([ServerConfig(env=fake(env), listen=listen, **settings)]) as (
        child,
    ):
        yield child


async def pid_of(episode):
    """Of an `Unruly` episode. Its answer differs on a replay, so the episode is closed."""
    async with episode:
        return int((await episode.step("where")).observation.text.split()[0])


async def test_an_episode_goes_on_when_its_worker_is_killed_but_only_if_it_replays_alike():
    async with server("Unruly", isolation="process", max_episodes=1) as running:
        worker = await pid_of(await running.client.reset(task="9"))
        async with await running.client.reset(task="9") as episode:
            await episode.step("add", {"n": 4})
            os.kill(worker, signal.SIGKILL)
            assert (await episode.step("add", {"n": 5})).terminated
            assert (await episode.verify()).details["trail"] == [4, 5]

        episode = await running.client.reset(task="9")
        os.kill(int((await episode.step("where")).observation.text.split()[0]), signal.SIGKILL)
        with pytest.raises(envrig.Fault, match=r"died \(status -9\), and the replay differs"):
            await running.admin.state(episode.id)
        with pytest.raises(envrig.Fault, match="replay differs"):
            await episode.verify()


async def test_a_killed_server_is_waited_for_and_only_what_replays_alike_goes_on():
    envs = ("Unruly", "Lasting")
    async with process(envs[0]) as first, process(envs[1]) as second, proxy(first, second) as front:
        once = contract({"when": {"tool": "say"}, "times": 1, "block": "Hush."})
        sound = await front.under(stage(add(2)), once, env="unruly")
        assert (await sound.step("say", {"text": "a"})).blocked
        await sound.step("add", {"n": 3})
        twin, asked = await sound.fork(), await sound.fork()
        differs, lasting = [await front.client.reset(env.lower(), "9") for env in envs]
        await differs.step("where")
        for child in (first, second):
            await child.process.kill()

        waiting = asyncio.ensure_future(sound.step("say", {"text": "b"}))
        opening = asyncio.ensure_future(front.client.reset("lasting", "1"))
        async with process(envs[0], first.listen), process(envs[1], second.listen):
            assert not (await waiting).blocked
            assert (await sound.step("add", {"n": 4})).terminated
            assert (await sound.verify()).details["trail"] == [2, 3, "b", 4]
            assert (await twin.verify()).details["trail"] == [2, 3]
            assert await front.admin.state(asked.id) == '{"total":5}'
            assert (await (await opening).step("add", {"n": 1})).terminated
            for episode, cause in [(differs, "replay differs"), (lasting, "no longer has")]:
                with pytest.raises(envrig.Fault, match=cause):
                    await episode.verify()
                assert not (await front.admin.trajectory(episode.id)).HasField("verdict")
        record = await front.admin.trajectory(sound.id)
        assert [len(step.calls) for step in record.steps] == [2, 0, 1, 1, 1]


async def test_replicas_share_the_episodes_and_take_over_from_one_that_is_killed(tmp_path):
    async with (
        process("Unruly", max_episodes=20) as one,
        server("Unruly", max_episodes=30) as other,
        proxy(f"pair={one.listen},{other.listen}") as front,
    ):
        assert (await front.client.describe())[0].max_episodes == 50
        episodes = await asyncio.gather(*(front.client.reset(task="9") for _ in range(10)))
        pids = [await pid_of(episode) for episode in episodes]
        assert pids.count(one.process.pid) == pids.count(os.getpid()) == 5

        episodes = await asyncio.gather(*(front.client.reset(task="9") for _ in range(10)))
        await asyncio.gather(*(episode.step("add", {"n": 2}) for episode in episodes))
        # The kill finds each episode in the middle of a step.
        gate = tmp_path / "gate"
        steps = asyncio.gather(*(e.step("wait_for", {"path": str(gate)}) for e in episodes))
        await eventually((tmp_path / "gate.waiting").exists)
        await one.process.kill()
        gate.touch()
        await steps
        assert [(await e.verify()).details["trail"] for e in episodes] == [[2, 1]] * 10

        async with process("Unruly", one.listen) as again:

            async def back_in_use():
                return await pid_of(await front.client.reset(task="9")) == again.process.pid

            await eventually(back_in_use)


async def test_a_proxy_starts_with_a_replica_down_and_refuses_unlike_ones(tally):
    async with server("Tally") as gone:
        pass
    async with proxy(f"{gone.listen},{tally.listen}", connect_timeout=0.5) as front:
        assert not (await (await front.client.reset(task="1")).verify()).success
    async with server("Doors") as doors:
        with pytest.raises(envrig.SetupError, match="are no replicas"):
            async with proxy(f"{tally.listen},{doors.listen}"):
                pass


async def test_without_a_replacement_the_episode_ends_in_a_fault():
    async with process("Tally") as backend, proxy(backend, recovery_timeout=0.1) as front:
        episode = await front.client.reset(task="1")
        await backend.process.kill()
        with pytest.raises(envrig.Fault, match=r"transport.*no replacement came within 0\.1 s"):
            await episode.step("add", {"n": 1})


async def test_up_restarts_a_server_but_not_for_ever_for_an_action_that_kills_it(tmp_path):
    arguments = ["up", fake("Unruly"), *FREE_PORTS]
    with serving(*arguments, cwd=tmp_path, stderr=subprocess.DEVNULL, forked=True) as up:
        async with site(up.listen, up.admin) as front:
            bystander, killer = [await front.client.reset(task="2") for _ in range(2)]
            await bystander.step("add", {"n": 1})
            with pytest.raises(envrig.Fault, match="no longer has the episode"):
                await killer.step("die")
            assert (await bystander.step("add", {"n": 1})).terminated
            assert (await bystander.verify()).success


@pytest.mark.parametrize("command", [["serve", "--listen", ANY_PORT], ["up", *FREE_PORTS]])
async def test_sigterm_refuses_new_episodes_and_lets_open_ones_finish(tmp_path, command):
    with serving(*command, fake("Tally"), "--grace", 1000, cwd=tmp_path, forked=True) as running:
        async with (
            envrig.connect_async(running.listen) as client,
            grpc.aio.insecure_channel(running.listen) as channel,
        ):
            episode = await client.reset(task="1")
            running.terminate()

            async def says_it_is_stopping():
                check = health_pb2_grpc.HealthStub(channel).Check
                status = (await check(health_pb2.HealthCheckRequest())).status
                return status == health_pb2.HealthCheckResponse.NOT_SERVING

            await eventually(says_it_is_stopping)
            with pytest.raises(envrig.Fault, match="is stopping") as refusal:
                await client.reset(task="1")
            assert refusal.value.retryable
            await episode.step("add", {"n": 1})
            assert (await episode.verify()).success
            await episode.close()
        assert running.wait() == 0


async def test_a_draining_replica_gets_no_new_episode_and_its_last_move_on_after_the_grace():
    async with (
        process("Unruly", grace=1) as leaving,
        server("Unruly") as staying,
        proxy(f"{leaving.listen},{staying.listen}") as front,
    ):
        episodes = [await front.client.reset(task="2") for _ in range(2)]
        await episodes[0].step("add", {"n": 1})
        os.kill(leaving.process.pid, signal.SIGTERM)

        async def goes_elsewhere():
            return await pid_of(await front.client.reset(task="1")) == os.getpid()

        await eventually(goes_elsewhere)
        assert await leaving.process.wait() == 0
        assert (await episodes[0].step("add", {"n": 1})).terminated


def test_chaos_changes_no_verdict_and_leaves_nothing_behind():
    chaos = [sys.executable, "-m", "chaos", "--faults=30"]
    report = json.loads(subprocess.check_output(chaos, cwd=ROOT / "benchmarks"))
    assert sum(report["faults"].values()) == 30
    assert 0 < report["successes"] < report["episodes"]
