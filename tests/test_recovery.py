"""The replay that workers and servers share, when it is itself cut short."""

import pytest

from envrig import Fault, RequestError
from envrig.protocol.replay import StepReply, Transcript
from envrig.transport.remote_episode import EpisodeLost
from envrig.v1 import values_pb2 as pb
from envrig_server.service.recovery import MOST_REPLAYS, recover

FIRST = pb.Observation(text="Go.")
ACTIONS = [pb.Action(tool=tool).SerializeToString() for tool in "ab"]
LOSS = EpisodeLost("environment", "its worker died")


async def recovered(losses, *troubles):
    """The calls of a replay whose first steps meet these errors, or give these answers."""
    transcript, calls, left = Transcript(FIRST), [], list(troubles)
    for action in ACTIONS:
        transcript.add(action, b"same")

    async def reopen():
        calls.append("reset")
        return FIRST

    async def step(action):
        calls.append(pb.Action.FromString(action).tool)
        if isinstance(answer := left.pop(0) if left else b"same", Exception):
            raise answer
        return StepReply(answer, False, False, None)

    await recover(losses, transcript, reopen, step)
    return calls


async def test_a_loss_during_the_replay_starts_it_again_and_is_not_blamed_on_the_call():
    calls = await recovered([LOSS] * MOST_REPLAYS, b"same", LOSS, LOSS)
    assert calls == ["reset", "a", "b", "reset", "a", "reset", "a", "b"]


@pytest.mark.parametrize(
    ("losses", "troubles", "ending"),
    [
        (MOST_REPLAYS + 1, [], "its worker died"),
        (1, [LOSS] * 100, "its worker died"),
        (1, [b"same", b"other"], "its worker died, and the replay differs"),
        (1, [Fault("environment", "it crashed")], "its worker died, and it crashed"),
        (1, [RequestError("NOT_FOUND", "no such task")], "its worker died, and no such task"),
    ],
)
async def test_a_replay_that_cannot_succeed_ends_in_a_fault_that_is_final(losses, troubles, ending):
    with pytest.raises(Fault) as raised:
        await recovered([LOSS] * losses, *troubles)
    assert (type(raised.value), raised.value.message) == (Fault, ending)
