"""The protocol's rules for one episode: step numbers, finality, and faults that stick."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Self

from envrig import Fault, RequestError
from envrig.errors import summarize
from envrig.protocol import framing
from envrig.protocol.limits import Limits
from envrig.protocol.replay import StepReply
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.service.source import Origin, Session

_LONGEST_KEY = 128
log = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class ServedEpisode:
    """A session, and all that is remembered of it.

    Calls take turns. `step` takes its own, and the others are made within `async with`. Messages
    are kept serialized, since each would keep the whole batch that it came in.
    """

    _origin: tuple[type, bytes]
    _limits: Limits
    opening: bytes = b""
    """The ResetResponse or ForkResponse."""
    resume: Callable[[], Awaitable[None]] | None = None
    """Takes up what an earlier process left of the episode. The first turn begins with it."""
    callers: int = 0
    used_at: float = field(default_factory=time.monotonic)
    closed: bool = False
    never_opened: bool = False
    steps: int = 0
    _waiting: deque[asyncio.Future[None]] | None = None
    _session: Session | None = None
    _first: bytes = b""
    _last_action: bytes = b""
    _last_step: bytes = b""
    _last_play: tuple[int, list[bytes], bytes] | None = None
    """Its sequence number, actions and response, until the next step."""
    _steps_by_key: dict[str, int] | None = None
    _tools: bytes | None = None
    _ended: bool = False
    _verdict: bytes | None = None
    _fault: Fault | None = None

    @classmethod
    def opened_by(cls, origin: Origin, limits: Limits) -> Self:
        return cls((type(origin), origin.SerializeToString()), limits)

    async def __aenter__(self) -> Self:
        self.callers += 1
        await self._wait_for_turn()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._end_turn()

    async def _wait_for_turn(self) -> None:
        if self.callers > 1:
            self._waiting = self._waiting or deque()
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            await turn
        resume, self.resume = self.resume, None
        if resume:
            await resume()

    def _end_turn(self) -> None:
        self.callers -= 1
        self.used_at = time.monotonic()
        # Calls are cancelled only as the server stops.
        if self._waiting and not (turn := self._waiting.popleft()).cancelled():
            turn.set_result(None)

    def came_from(self, origin: Origin) -> bool:
        return self._origin == (type(origin), origin.SerializeToString())

    @property
    def env(self) -> str:
        """That of its Reset. It is empty for a fork."""
        kind, request = self._origin
        return rpc.ResetRequest.FromString(request).env if kind is rpc.ResetRequest else ""

    def begin(self, session: Session, opening: rpc.ResetResponse) -> None:
        self._session = session
        self.opening = self._first = opening.SerializeToString()

    def continue_from(self, parent: "ServedEpisode", session: Session) -> None:
        self._session, self._first, self._tools = session, parent._first, parent._tools
        self.steps, self._ended = parent.steps, parent._ended
        self._last_action, self._last_step = parent._last_action, parent._last_step

    def open_as_fork(self, fork_id: str, lease: float, mcp_url: str) -> None:
        """Makes the episode as it stands the answer to the Fork that made it."""
        self.opening = rpc.ForkResponse(
            episode_id=fork_id,
            observation=self._observation(),
            tools=self._tool_list().tools,
            steps=self.steps,
            lease_seconds=lease,
            mcp_url=mcp_url,
        ).SerializeToString()

    def end_as(self, verdict: pb.Verdict | None, fault: Fault | None) -> None:
        self.closed, self._fault = True, fault
        if verdict is not None:
            self._verdict = rpc.VerifyResponse(verdict=verdict).SerializeToString()

    @property
    def is_live(self) -> bool:
        return self._session is not None or self.callers > 0

    def check_usable(self) -> None:
        if self.never_opened:
            raise unknown_episode()
        if fault := self._fault:
            raise Fault(fault.kind, fault.message)
        if self.closed:
            raise _refusal("the episode is closed")

    @property
    def session(self) -> Session:
        if self._session is None:
            raise self._cannot_step()
        return self._session

    async def step(self, request: rpc.StepRequest, deadline: float) -> bytes:
        self.callers += 1
        try:
            if self.callers > 1 or self.resume:
                await self._wait_for_turn()
            action, key = request.action.SerializeToString(), request.idempotency_key
            sequence = (key and self._step_with(key)) or request.sequence
            if sequence and sequence != self.steps + 1:
                return self._repeat(sequence, action)
            if (session := self._session) is None or self._ended:
                raise self._cannot_step()
            note = _note_of(request) if key or request.note or request.HasField("reply") else b""
            try:
                self.count(action, await session.step(action, note, deadline), key)
            except Exception as error:  # noqa: BLE001
                raise await self.fail(error) from None
            return self._last_step
        finally:
            self._end_turn()

    async def play(self, request: rpc.PlayRequest, deadline: float) -> bytes:
        actions = [action.SerializeToString() for action in request.actions]
        if not actions:
            raise RequestError("INVALID_ARGUMENT", "Play needs at least one action")
        if request.sequence not in (0, self.steps + 1):
            self.check_usable()
            if self._last_play is None or self._last_play[:2] != (request.sequence, actions):
                raise self._out_of_sequence(request.sequence)
            return self._last_play[2]
        if (session := self._session) is None or self._ended:
            raise self._cannot_step()
        first = self.steps + 1
        try:
            replies = await session.play(actions, deadline)
            for action, reply in zip(actions, replies, strict=False):
                self.count(action, reply)
        except Exception as error:  # noqa: BLE001
            raise await self.fail(error) from None
        response = framing.play_response(reply.serialized for reply in replies)
        self._last_play = first, actions, response
        return response

    def observe(self) -> rpc.ObserveResponse:
        self.check_usable()
        return rpc.ObserveResponse(
            observation=self._observation(),
            steps=self.steps,
            tools=self._tool_list(),
            done=self._ended or self._verdict is not None,
        )

    def first(self) -> rpc.ResetResponse:
        """The answer to the episode's Reset. For a fork, that is its original's."""
        self.check_usable()
        return rpc.ResetResponse.FromString(self._first)

    async def verify(self) -> bytes:
        if self._verdict is None:
            session = self.session
            try:
                verdict = await session.verify()
            except Exception as error:  # noqa: BLE001
                raise await self.fail(error) from None
            self._verdict = rpc.VerifyResponse(verdict=verdict).SerializeToString()
            await self._release(admin.ENDING_VERIFIED)
        return self._verdict

    async def close(self, ending: admin.Ending) -> None:
        """Keeps only the verdict or fault, and the origin."""
        self.closed = True
        self.opening = self._first = self._last_action = self._last_step = b""
        self._last_play = self._tools = self._steps_by_key = None
        await self._release(ending)

    async def fail(self, error: Exception) -> Fault:
        """After any failure in the middle of a call, the episode's state cannot be trusted."""
        if not isinstance(error, Fault):
            log.error("an episode met an unexpected error", exc_info=error)
            error = Fault("environment", summarize(error))
        self._fault = Fault(error.kind, error.message)
        await self._release(admin.ENDING_FAULTED)
        return Fault(error.kind, error.message)

    def count(self, action: bytes, reply: StepReply, key: str = "") -> None:
        """Takes in a step that the session has taken."""
        self.steps += 1
        self._last_action, self._last_step, self._last_play = action, reply.serialized, None
        self._ended = reply.terminated or reply.truncated
        if reply.tools is not None:
            self._tools = reply.tools
        if key:
            self._steps_by_key = self._steps_by_key or {}
            self._steps_by_key[key] = self.steps
        if len(reply.serialized) > self._limits.message_bytes:
            raise too_large(len(reply.serialized), self._limits.message_bytes)

    def _repeat(self, sequence: int, action: bytes) -> bytes:
        self.check_usable()
        if sequence != self.steps:
            raise self._out_of_sequence(sequence)
        if action != self._last_action:
            raise _refusal(f"step {sequence} was taken already, with another action")
        return self._last_step

    def _step_with(self, key: str) -> int | None:
        """The number of the step that was taken with this key. Only the latest can be repeated."""
        if len(key) > _LONGEST_KEY:
            message = f"an idempotency key has at most {_LONGEST_KEY} characters"
            raise RequestError("INVALID_ARGUMENT", message)
        number = (self._steps_by_key or {}).get(key)
        if number not in (None, self.steps):
            raise RequestError("ALREADY_EXISTS", f"step {number} was taken with this key")
        return number

    def _out_of_sequence(self, sequence: int) -> RequestError:
        return _refusal(f"the next sequence number is {self.steps + 1}, not {sequence}")

    def _cannot_step(self) -> RequestError:
        self.check_usable()
        cause = "call Verify" if self._session else "it has its verdict"
        return _refusal(f"the episode has ended: {cause}")

    def _observation(self) -> pb.Observation:
        if self.steps:
            return rpc.StepResponse.FromString(self._last_step).observation
        return rpc.ResetResponse.FromString(self._first).observation

    def _tool_list(self) -> pb.ToolList:
        if self._tools is None:
            return pb.ToolList(tools=rpc.ResetResponse.FromString(self._first).tools)
        return pb.ToolList.FromString(self._tools)

    async def _release(self, ending: admin.Ending) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close(ending, self._fault)


def too_large(size: int, limit: int) -> Fault:
    message = f"an observation of {size} bytes is over the limit message_bytes ({limit})"
    return Fault("environment", message)


def unknown_episode() -> RequestError:
    return RequestError("NOT_FOUND", "there is no such episode; its lease may have run out")


def _note_of(request: rpc.StepRequest) -> bytes:
    reply = request.reply if request.HasField("reply") else None
    note, key = request.note, request.idempotency_key
    return admin.TrajectoryStep(note=note, reply=reply, idempotency_key=key).SerializeToString()


def _refusal(message: str) -> RequestError:
    return RequestError("FAILED_PRECONDITION", message)
