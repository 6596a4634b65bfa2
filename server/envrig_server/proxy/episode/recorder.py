"""Notes all that backends answer, for the trajectory, and gives it back after a restart."""

import base64
import collections
import functools
import json
from collections.abc import Sequence
from typing import Any, Literal

from envrig import Fault
from envrig.protocol import framing
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.layer import StepNotes
from envrig_server.store.steps import StepRow, unpack

AnswerKind = Literal["opening", "view", "state", "plan", "verdict"]


class StepRecorder:
    """Collects what happens within one call of the agent's, and turns it into the store's row."""

    __slots__ = ("_answers", "backend_seconds", "calls", "notes", "playback")

    def __init__(self) -> None:
        self.notes = StepNotes()
        self.backend_seconds = 0.0
        self.playback: Playback | None = None
        """Set while a resumed episode repeats its record."""
        self.calls: list[tuple[bytes | None, bytes, bytes]] = []
        """The action, the result and the `call_fields` of each call that reached a backend."""
        self._answers: list[tuple[int, AnswerKind, str]] = []

    def add_opening(self, leg: int, opening: rpc.ResetResponse) -> None:
        tools = pb.ToolList(tools=opening.tools)
        first = rpc.StepResponse(observation=opening.observation, tools=tools)
        self.calls.append((None, first.SerializeToString(), call_fields(leg, False)))
        rest = rpc.ResetResponse(
            task=opening.task,
            statement=opening.statement,
            max_steps=opening.max_steps,
            lease_seconds=opening.lease_seconds,
        )
        self.add_answer(leg, "opening", rest.SerializeToString())

    def add_answer(self, leg: int, kind: AnswerKind, answer: bytes) -> None:
        """Notes what a backend answered to a call other than Step."""
        self._answers.append((leg, kind, base64.b64encode(answer).decode()))

    def position(self) -> tuple[int, int, int]:
        """`rewind` can return to it if a leg has to open again."""
        return len(self.calls), len(self._answers), len(self.notes.fired)

    def rewind(self, position: tuple[int, int, int]) -> None:
        calls, answers, fired = position
        del self.calls[calls:], self._answers[answers:], self.notes.fired[fired:]

    def take_row(self, action: bytes | None, shown: bytes | None, fields: bytes) -> StepRow:
        """Returns the row for the agent's call, and clears the recorder.

        `shown` is the result that the agent got, and `fields` are others of a TrajectoryStep.
        """
        notes, answers = self.notes, ""
        if notes.fired:
            fields += b"".join(map(_fired_field, notes.fired))
        if notes.marks:
            fields += admin.TrajectoryStep(marks=notes.marks).SerializeToString()
            notes.marks = []
        if notes.renamed:
            fields += _unrenamed_field(action, notes.renamed) if action is not None else b""
            notes.renamed = []
        if self._answers:
            answers, self._answers = json.dumps(self._answers), []
        record = framing.trajectory_step(action, shown, self.calls, fields)
        self.calls, notes.fired, self.backend_seconds = [], [], 0.0
        return record, answers


@functools.cache
def call_fields(leg: int, by_harness: bool) -> bytes:
    return admin.EnvironmentCall(leg=leg, by_harness=by_harness).SerializeToString()


@functools.lru_cache(maxsize=1024)
def _fired_field(location: str) -> bytes:
    return admin.TrajectoryStep(fired=[location]).SerializeToString()


def _unrenamed_field(action: bytes, renamed: Sequence[tuple[pb.Action, pb.Action]]) -> bytes:
    """A renaming of some other action, such as a rewritten one, is passed over."""
    meant = pb.Action.FromString(action)
    for new, old in renamed:
        meant = old if new == meant else meant
    return admin.TrajectoryStep(unrenamed=meant).SerializeToString()


class Playback:
    """Gives the answers in an episode's record again, to a harness that asks as it did then."""

    def __init__(self, rows: Sequence[StepRow]) -> None:
        self.steps = [unpack(record) for record, _ in rows]
        """The agent's calls, starting with its Reset."""
        self.lease_seconds: dict[int, float] = {}
        """Of each leg that has opened."""
        self.taken: collections.Counter[int] = collections.Counter()
        """How many steps each leg's backend has answered."""
        self._answers: dict[tuple[int, str], collections.deque[Any]]
        self._answers = collections.defaultdict(collections.deque)
        for step, (_, answers) in zip(self.steps, rows, strict=True):
            for call in step.calls:
                self._answers[call.leg, "call"].append(call)
            for leg, kind, answer in json.loads(answers or "[]"):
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
        self.taken[leg] += call.HasField("action")
        return call.result

    def answer(self, leg: int, kind: AnswerKind) -> bytes:
        return bytes(self._next(leg, kind))

    def check(self, step: admin.TrajectoryStep, result: rpc.StepResponse) -> None:
        """Requires the result that the agent got."""
        if step.result != result:
            raise _differs()

    def _next(self, leg: int, kind: str) -> Any:
        if not (answers := self._answers[leg, kind]):
            raise _differs()
        return answers.popleft()


def _differs() -> Fault:
    return Fault("harness", "the harness does not repeat its record")
