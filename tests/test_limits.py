"""Each limit refuses within a cap on memory, and no batch of any bytes harms a server."""

import contextlib
import itertools
import json
import re
import resource
from pathlib import Path

import grpc
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import envrig
from damage import damaged
from envrig.protocol.framing import slices
from envrig.protocol.limits import MIB
from envrig.transport.channel import aio_channel
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from hypothesis_profiles import examples
from support import chain, contract, mortal_proxy, server

pytestmark = pytest.mark.integration
EXCHANGE = "/envrig.v1.EnvironmentService/Exchange"
LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


def kibibytes(pid, key):
    return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
async def test_each_limit_refuses_by_name_under_a_cap_on_memory(tmp_path):
    async with server("Tally", max_episodes=1) as backend, mortal_proxy(tmp_path, backend) as front:
        pid = front.child.process.pid
        cap = kibibytes(pid, "VmData") * 1024 + 512 * MIB
        resource.prlimit(pid, resource.RLIMIT_DATA, (cap, cap))
        episode = await front.under(contract({"when": {"args": {"text": "x"}}, "block": "No."}))

        with pytest.raises(envrig.RequestError, match="message_bytes"):
            await episode.step("say", {"text": "x" * 65 * MIB})
        deep = pb.Action(tool="say", args_json='{"text":' + "[" * MIB + "]" * MIB + "}")
        refusal = await episode._remote.step(deep.SerializeToString())
        assert "json_depth" in refusal.observation.text
        with pytest.raises(envrig.Fault, match="max_episodes"):
            await front.client.reset(task="1", timeout=0)
        for limit, text in [
            ("harness_bytes", "#" * 60 * MIB),
            ("harness_bytes", LAUGHS),
            ("json_depth", "[" * (MIB - 1)),
            ("harness_layers", json.dumps({"layers": [contract()] * 65})),
            ("harness_legs", json.dumps({"layers": [chain(*[{"task": "1"}] * 65)]})),
        ]:
            with pytest.raises(envrig.RequestError, match=limit):
                await front.admin.put_harness(text, "big.yaml")
        async with aio_channel(front.listen) as channel:
            stream = channel.stream_stream(EXCHANGE)()
            await stream.write(b"\x0a\x00" * 30 * MIB)
            assert rpc.ExchangeResponse.FromString(await stream.read()).replies[0].error.code
            stream.cancel()
        assert (await episode.step("add", {"n": 9})).terminated


def sound_batch(wait_seconds, episode_id="fuzz-00000"):
    action = pb.Action(tool="add", args_json='{"n": 1}')
    requests = [
        {"describe": rpc.DescribeRequest()},
        {"list_tasks": rpc.ListTasksRequest(env="tally", page_size=2, page_token="2")},
        {"reset": rpc.ResetRequest(env="tally", task="9", seed=-1, episode_id=episode_id)},
        {"step": rpc.StepRequest(episode_id=episode_id, action=action, sequence=1, note="hm")},
        {"observe": rpc.ObserveRequest(episode_id=episode_id)},
        {"fork": rpc.ForkRequest(episode_id=episode_id, fork_id=f"{episode_id}'")},
        {"renew": rpc.RenewRequest(episode_id=episode_id)},
        {"verify": rpc.VerifyRequest(episode_id=episode_id)},
        {"close": rpc.CloseRequest(episode_id=episode_id)},
    ]
    calls = [
        rpc.Call(id=number, wait_seconds=wait_seconds, **request)
        for number, request in enumerate(requests)
    ]
    return rpc.ExchangeRequest(calls=calls).SerializeToString()


BATCHES = st.one_of(
    [
        damaged(sound_batch(seconds), [0, 1, 8, 18, 65, 127, 255])
        for seconds in (0, 1, float("nan"), -1e300)
    ]
)
EPISODE_IDS = (b"fuzz-%05d" % number for number in itertools.count())


def parsed(*parts):
    with contextlib.suppress(Exception):
        return [call for part in parts for call in rpc.ExchangeRequest.FromString(part).calls]


@examples(200)
@given(BATCHES, st.integers(1, 99))
def test_a_batch_in_slices_means_what_it_means_whole(batch, size):
    parts = list(slices(batch, size))
    assert b"".join(parts) == batch
    whole, sliced = parsed(batch), parsed(*parts)
    assert (whole is None) == (sliced is None)
    assert [c.SerializeToString() for c in whole or ()] == [
        c.SerializeToString() for c in sliced or ()
    ]


@pytest.fixture(scope="module")
async def exchange(rig):
    async with aio_channel(rig.listen) as channel:
        yield channel.stream_stream(EXCHANGE)


@settings(
    examples(100), suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow]
)
@given(BATCHES)
async def test_a_damaged_batch_is_refused_or_gets_one_reply_for_each_call(exchange, caplog, batch):
    caplog.clear()
    # The proxy remembers the ids of closed episodes.
    batch = batch.replace(b"fuzz-00000", next(EPISODE_IDS))
    stream = exchange(iter([batch]))
    if (calls := parsed(batch)) is None:
        assert await stream.code() == grpc.StatusCode.INVALID_ARGUMENT
    else:
        replies = [r async for b in stream for r in rpc.ExchangeResponse.FromString(b).replies]
        assert sorted(reply.id for reply in replies) == sorted(call.id for call in calls)
    assert "unexpected" not in caplog.text
