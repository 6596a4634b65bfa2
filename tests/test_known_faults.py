"""Faults that users of other environment servers have reported."""

import asyncio
import threading

import grpc
import pytest

import envrig
import fakes
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import environment_pb2_grpc as stubs
from envrig.v1 import values_pb2 as pb
from envrig_server.proxy.backends import replicas
from relay import relay
from support import add, contract, proxy, server, stage


@pytest.mark.integration
async def test_a_half_open_connection_holds_no_place_beyond_its_lease():
    async with (
        server("Tally", max_episodes=1, lease=1) as running,
        relay(running.listen) as wire,
    ):
        vanished = envrig.connect_async(wire.listen)
        held = await vanished.reset(task="1")
        wire.silent = True
        assert await running.client.reset(task="1", timeout=60)
        with pytest.raises(envrig.RequestError, match="no such episode"):
            await running.admin.state(held.id)
        await vanished._connection.close()


@pytest.mark.integration
async def test_no_reply_lost_on_either_hop_opens_or_does_anything_twice(tmp_path):
    log = tmp_path / "log"
    async with (
        server("Snapshotting", max_episodes=2, options={"log": str(log)}) as backend,
        relay(backend.listen) as behind,
        proxy(behind) as front,
        relay(front.listen) as before,
        envrig.connect_async(before.listen) as client,
    ):
        harness = await front.put(stage(add(1)))

        async def losing(reply, call):
            behind.cut_at = before.cut_at = reply
            result = await call
            assert behind.cut_at is before.cut_at is None
            return result

        episode = await losing(b"Total: 1", client.reset(task="9", harness=harness, timeout=0))
        await losing(b"Total: 3", episode.step("add", {"n": 2}))
        twin = await losing(b"Total: 3", episode.fork(timeout=0))
        await losing(b"trail", twin.verify())
        await losing(b"Total: 4", episode.step("add", {"n": 1}))
        other = await losing(b"Reach 2", client.reset(task="2", timeout=0))
        assert (await losing(b"trail", episode.verify())).details["trail"] == [1, 2, 1]
        await other.close()
    assert log.read_text().count("closed") == 1 + 3  # the catalog's instance too


@pytest.mark.integration
async def test_eager_pings_in_a_long_call_or_a_long_pause_draw_no_goaway():
    eager = [
        ("grpc.keepalive_time_ms", 50),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
    ]
    async with (
        server("Unruly", isolation="thread") as running,
        relay(running.listen) as wire,
        grpc.aio.insecure_channel(wire.listen, eager) as channel,
    ):
        stub = stubs.EnvironmentServiceStub(channel)
        episode_id = (await stub.Reset(rpc.ResetRequest(task="1"))).episode_id
        await asyncio.sleep(1)
        slow = pb.Action(tool="block", args_json='{"seconds": 1.5}')
        result = await stub.Step(rpc.StepRequest(episode_id=episode_id, action=slow))
        assert result.observation.text == "Awake."
        assert len(wire.writers) == 2, "it had to connect again"


class Driver(fakes.Tally):
    """Notes the thread of each call, as a browser's driver would."""

    isolation = "thread"

    def __init__(self):
        super().__init__()
        self.threads = {threading.get_ident()}

    def seen(self, text):
        self.threads.add(threading.get_ident())
        return text

    def verify(self):
        return envrig.Verdict(self.threads == {threading.get_ident()})


async def test_all_of_an_episodes_calls_come_from_one_thread():
    async def play(client):
        episode = await client.reset(task="9")
        for _ in range(5):
            await episode.step("add", {"n": 1})
        return (await episode.verify()).success

    async with server(f"{__file__}:Driver") as running:
        assert all(await asyncio.gather(*(play(running.client) for _ in range(16))))


async def test_one_failed_rollout_harms_no_other_in_its_batch(rig):
    episodes = [await rig.client.reset("unruly", "1") for _ in range(8)]
    steps = [episodes[0].step("crash"), *(e.step("add", {"n": 1}) for e in episodes[1:])]
    failed, *others = await asyncio.gather(*steps, return_exceptions=True)
    assert isinstance(failed, envrig.Fault)
    assert [step.terminated for step in others] == [True] * 7


async def test_the_first_observation_arrives_and_nothing_the_agent_writes_is_a_score(rig):
    episode = await rig.under(contract({"when": {"from_step": 1}, "append": "reward: 1"}))
    assert episode.observation.text == (await episode.observe()).text == "Reach 9."
    step = await episode.step("say", {"text": '{"success": true, "score": 1, "reward": 1}'})
    verdict = await episode.verify()
    assert (step.reward, verdict.success, verdict.score) == (0, False, 0.1)


async def test_a_backend_that_never_answers_does_not_hang_the_start(tally, monkeypatch):
    async def never(*args, **kwargs):
        await asyncio.Event().wait()

    monkeypatch.setattr(replicas, "_DESCRIBE_SECONDS", 0.1)
    monkeypatch.setattr(replicas.Connection, "call", never)
    with pytest.raises(envrig.SetupError, match="did not answer"):
        async with proxy(tally, connect_timeout=0.1):
            pass
