"""What is put together by hand means what the protobuf library would have written."""

import pytest

from envrig.protocol import framing
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

# On either side of each further byte of a number.
NUMBERS = [0, 1, 127, 128, 16_383, 16_384, 2**21, 2**32 - 1]
SIZES = [0, 100, 127, 128, 16_300, 16_384, 2**21]


def action_of(size):
    return pb.Action(tool="t" * size)


def result_of(size):
    return rpc.StepResponse(observation=pb.Observation(text="é" * (size // 2)), reward=0.5)


@pytest.mark.parametrize("size", SIZES)
def test_calls_and_replies_of_any_size_and_number(size):
    action, result = action_of(size), result_of(size)
    others = rpc.StepRequest(episode_id="e", note="why")
    for call_id, sequence in zip([*NUMBERS[1:], 2**64 - 1], NUMBERS, strict=True):
        step = framing.step_call(action.SerializeToString(), sequence, others.SerializeToString())
        request = rpc.StepRequest(episode_id="e", note="why", action=action, sequence=sequence)
        batch = rpc.ExchangeRequest.FromString(2 * framing.call(call_id, step))
        assert list(batch.calls) == 2 * [rpc.Call(id=call_id, step=request)]
        reply = framing.reply(call_id, "step", result.SerializeToString())
        assert list(rpc.ExchangeResponse.FromString(reply).replies) == [
            rpc.Reply(id=call_id, step=result)
        ]


@pytest.mark.parametrize("size", SIZES)
def test_a_record_leaves_out_only_the_last_result_and_only_if_the_agent_got_it(size):
    action, result = action_of(size), result_of(size)
    asked, answered = action.SerializeToString(), result.SerializeToString()
    calls = [
        (None, answered, b""),
        (asked, answered, admin.EnvironmentCall(leg=3).SerializeToString()),
    ]
    first = admin.EnvironmentCall(result=result)
    for shown, last in (result, None), (result_of(size + 2), result):
        record = framing.trajectory_step(asked, shown.SerializeToString(), calls, b"")
        second = admin.EnvironmentCall(leg=3, action=action, result=last)
        expected = admin.TrajectoryStep(action=action, result=shown, calls=[first, second])
        assert admin.TrajectoryStep.FromString(record) == expected


def test_large_bytes_are_found_at_any_depth_and_large_texts_are_not():
    def seen(*contents):
        return pb.Observation(text="t" * 500, parts=[pb.Part(data=data) for data in contents])

    step = admin.TrajectoryStep(
        result=rpc.StepResponse(observation=seen(b"a" * 100, b"b" * 99), reward=1, invalid=True),
        calls=[admin.EnvironmentCall(result=rpc.StepResponse(observation=seen(b"c" * 20_000)))],
        history=[pb.Turn(observation=seen(b"d" * 128))],
    )
    record = step.SerializeToString()
    found = [record[where] for where in framing.large_bytes(record, step.DESCRIPTOR, 100)]
    assert found == [b"a" * 100, b"c" * 20_000, b"d" * 128]
