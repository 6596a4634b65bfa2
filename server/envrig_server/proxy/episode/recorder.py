"""Notes all that backends answer, for the trajectory, and gives it back after a restart."""

import base64
import collections
import functools
import json
from collections.abc import Sequence
from typing import Any, Literal

from envrig import Fault
from envrig.protocol.framing import embed, header, integer
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.layer import StepNotes
from envrig_server.store.steps import StepRow, unpack, without_parts_of

AnswerKind = Literal["opening", "view", "state", "plan", "verdict"]
_ACTION = admin.TrajectoryStep.ACTION_FIELD_NUMBER
_RESULT = admin.TrajectoryStep.RESULT_FIELD_NUMBER
_CALLS = admin.TrajectoryStep.CALLS_FIELD_NUMBER
_CALL_LEG = admin.EnvironmentCall.LEG_FIELD_NUMBER
_CALL_ACTION = admin.EnvironmentCall.ACTION_FIELD_NUMBER
_CALL_RESULT = admin.EnvironmentCall.RESULT_FIELD_NUMBER
_BY_HARNESS = integer(admin.EnvironmentCall.BY_HARNESS_FIELD_NUMBER, True)


class StepRecorder:
    """Collects what happens within one call of the agent's, and turns it into the store's row."""

    __slots__ = ("_answers", "_calls", "backend_seconds", "notes", "playback")

    def __init__(self) -> None:
        self.notes = StepNotes()
        self.backend_seconds = 0.0
        self.playback: Playback | None = None
        """Set while a resumed episode repeats its record."""
        self._calls: list[tuple[bytes, bytes]] = []
        self._answers: list[tuple[int, AnswerKind, str]] = []

    def add_opening(self, leg: int, opening: rpc.ResetResponse) -> None:
        tools = pb.ToolList(tools=opening.tools)
        first = rpc.StepResponse(observation=opening.observation, tools=tools)
        self._calls.append((integer(_CALL_LEG, leg), first.SerializeToString()))
        rest = rpc.ResetResponse(
            task=opening.task,
            statement=opening.statement,
            max_steps=opening.max_steps,
            lease_seconds=opening.lease_seconds,
        )
        self.add_answer(leg, "opening", rest.SerializeToString())

    def add_step(self, leg: int, action: bytes, result: bytes, by_harness: bool) -> None:
        call = header(_CALL_ACTION, len(action)) + action
        if leg:
            call += integer(_CALL_LEG, leg)
        self._calls.append((call + _BY_HARNESS if by_harness else call, result))

    def add_answer(self, leg: int, kind: AnswerKind, answer: bytes) -> None:
        """Notes what a backend answered to a call other than Step."""
        self._answers.append((leg, kind, base64.b64encode(answer).decode()))

    def position(self) -> tuple[int, int, int]:
        """`rewind` can return to it if a leg has to open again."""
        return len(self._calls), len(self._answers), len(self.notes.fired)

    def rewind(self, position: tuple[int, int, int]) -> None:
        calls, answers, fired = position
        del self._calls[calls:], self._answers[answers:], self.notes.fired[fired:]

    def take_row(
        self,
        action: bytes | None,
        note: bytes,
        result: rpc.StepResponse | None,
        shown: bytes,
        history: Sequence[pb.Turn] = (),
        task_hint: str = "",
    ) -> StepRow:
        """Returns the row for the agent's call, and clears the recorder. `shown` is `result`."""
        pieces = [] if action is None else [header(_ACTION, len(action)), action, note]
        if result is not None:
            pieces += header(_RESULT, len(shown)), shown
        for entry in self._calls:
            call, answered = entry
            if result is not None and entry is self._calls[-1]:
                # Most results reach the agent unchanged, and are stored once.
                if answered == shown:
                    pieces += header(_CALLS, len(call)), call
                    continue
                answered = without_parts_of(result, answered)
            call += header(_CALL_RESULT, len(answered))
            pieces += header(_CALLS, len(call) + len(answered)), call, answered
        pieces += map(_fired_field, (notes := self.notes).fired)
        if history or task_hint or notes.marks:
            rare = admin.TrajectoryStep(history=history, task_hint=task_hint, marks=notes.marks)
            pieces.append(rare.SerializeToString())
        if action is not None and notes.renamed:
            pieces.append(_unrenamed_field(action, notes.renamed))
        row = StepRow(b"".join(pieces), json.dumps(self._answers) if self._answers else "")
        self.clear()
        return row

    def clear(self) -> None:
        self._calls.clear()
        self._answers.clear()
        notes = self.notes
        del notes.fired[:], notes.marks[:], notes.renamed[:]
        self.backend_seconds = 0.0


@functools.lru_cache(maxsize=1024)
def _fired_field(location: str) -> bytes:
    return embed(admin.TrajectoryStep.FIRED_FIELD_NUMBER, location.encode())


def _unrenamed_field(action: bytes, renamed: Sequence[tuple[pb.Action, pb.Action]]) -> bytes:
    """A renaming of some other action, such as a rewritten one, is passed over."""
    meant = pb.Action.FromString(action)
    for new, old in renamed:
        meant = old if new == meant else meant
    return admin.TrajectoryStep(unrenamed=meant).SerializeToString()


class Playback:
    """Gives the answers in an episode's record again, to a harness that asks as it did then."""

    def __init__(self, rows: Sequence[StepRow]) -> None:
        self.steps = collections.deque(unpack(row.record) for row in rows)
        """The agent's calls that have yet to be played back, starting with its Reset."""
        self.lease_seconds: dict[int, float] = {}
        """Of each leg that has opened."""
        self._answers: dict[tuple[int, str], collections.deque[Any]]
        self._answers = collections.defaultdict(collections.deque)
        for step, row in zip(self.steps, rows, strict=True):
            for call in step.calls:
                self._answers[call.leg, "call"].append(call)
            for leg, kind, answer in json.loads(row.answers or "[]"):
                self._answers[leg, kind].append(base64.b64decode(answer))

    def opening(self, leg: int) -> rpc.ResetResponse:
        first = self.step(leg, b"")
        opening = rpc.ResetResponse(observation=first.observation, tools=first.tools.tools)
        opening.MergeFromString(self.answer(leg, "opening"))
        self.lease_seconds[leg] = opening.lease_seconds
        return opening

    def step(self, leg: int, action: bytes) -> rpc.StepResponse:
        call: admin.EnvironmentCall = self._next(leg, "call")
        if call.action != pb.Action.FromString(action):
            raise _differs()
        return call.result

    def answer(self, leg: int, kind: AnswerKind) -> bytes:
        return bytes(self._next(leg, kind))

    def check(self, result: rpc.StepResponse) -> None:
        """Requires the result that the agent got from its next call."""
        if self.steps.popleft().result != result:
            raise _differs()

    def _next(self, leg: int, kind: str) -> Any:
        if not (answers := self._answers[leg, kind]):
            raise _differs()
        return answers.popleft()


def _differs() -> Fault:
    return Fault("harness", "the proxy restarted, and the harness does not repeat its record")
