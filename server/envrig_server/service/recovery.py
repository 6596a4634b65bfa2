"""Recovery by replay, for an episode whose worker or server is gone."""

from collections.abc import Awaitable, Callable

from envrig import Error, Fault
from envrig.protocol.replay import StepReply, Transcript
from envrig.transport.remote_episode import EpisodeLost
from envrig.v1 import values_pb2 as pb

# An action that kills its worker or server would otherwise kill every replacement too.
MOST_REPLAYS = 3
# A group's rollouts may well block one worker after another, in the same way.
_MOST_REPLAYS_FOR_OTHERS = 16


class Displaced(EpisodeLost):
    """The loss cannot have been the doing of the call at hand."""


async def recover(
    losses: list[EpisodeLost],
    transcript: Transcript | None,
    reopen: Callable[[], Awaitable[pb.Observation]],
    step: Callable[[bytes], Awaitable[StepReply]],
) -> None:
    """Opens the episode anew and brings it to where it was, or raises a fault.

    `losses` are those that the call at hand has met. A loss during the replay is added to them.
    `transcript` is None for an episode that has yet to open.
    """
    while True:
        latest, displaced = losses[-1], sum(isinstance(loss, Displaced) for loss in losses)
        if len(losses) - displaced > MOST_REPLAYS or displaced > _MOST_REPLAYS_FOR_OTHERS:
            raise Fault(latest.kind, latest.message)
        try:
            if not transcript or await transcript.repeats(await reopen(), step):
                return
            failure = Fault("environment", "the replay differs")
        except EpisodeLost as loss:
            losses.append(Displaced(loss.kind, loss.message))
            continue
        except Error as error:
            failure = error if isinstance(error, Fault) else Fault("environment", str(error))
        raise Fault(failure.kind, f"{losses[0].message}, and {failure.message}", failure.retryable)
