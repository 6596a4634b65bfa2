"""The one place where protobuf messages are put together, or taken apart, by hand.

A message is the concatenation of its fields. On the path of every step, joining serialized parts
spares building a message around another, which copies it and costs several times as much. All
arguments of type `bytes` are serialized messages, or fields of one.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from envrig.v1 import admin_pb2 as admin
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


@functools.lru_cache(maxsize=1 << 14)
def _varint(value: int) -> bytes:
    digits = []
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*digits, value])


def _tag(field: int, kind: int = _DELIMITED) -> bytes:
    return _varint(field << 3 | kind)


def _field(tag: bytes, content: bytes) -> bytes:
    return tag + _varint(len(content)) + content


_CALLS = _tag(rpc.ExchangeRequest.CALLS_FIELD_NUMBER)
_REPLIES = _tag(rpc.ExchangeResponse.REPLIES_FIELD_NUMBER)
_RESPONSES = {field.name: _tag(field.number) for field in rpc.Reply.DESCRIPTOR.fields}
# A Call's and a Reply's id are the same field. No id recurs, but all after its first byte does.
_ID_STARTS = [_tag(rpc.Call.ID_FIELD_NUMBER, _VARINT) + bytes([0x80 | low]) for low in range(0x80)]
_STEP = _tag(rpc.Call.STEP_FIELD_NUMBER)
_ACTION = _tag(rpc.StepRequest.ACTION_FIELD_NUMBER)
_SEQUENCE = _tag(rpc.StepRequest.SEQUENCE_FIELD_NUMBER, _VARINT)
_PLAYED = _tag(rpc.PlayResponse.RESULTS_FIELD_NUMBER)
_LISTED = _tag(admin.ActionList.ACTIONS_FIELD_NUMBER)
_SENT = _tag(admin.TrajectoryStep.ACTION_FIELD_NUMBER)
_SHOWN = _tag(admin.TrajectoryStep.RESULT_FIELD_NUMBER)
_FORWARDED = _tag(admin.TrajectoryStep.CALLS_FIELD_NUMBER)
_ASKED = _tag(admin.EnvironmentCall.ACTION_FIELD_NUMBER)
_ANSWERED = _tag(admin.EnvironmentCall.RESULT_FIELD_NUMBER)

ENDS_STAGE = pb.Action(ends_stage=True).SerializeToString()
TRUNCATED = rpc.StepResponse(truncated=True).SerializeToString()


def call(call_id: int, fields: bytes) -> bytes:
    """An ExchangeRequest of one Call."""
    fields = _ID_STARTS[call_id & 0x7F] + _varint(call_id >> 7) + fields
    return _CALLS + _varint(len(fields)) + fields


def reply(call_id: int, kind: str, response: bytes) -> bytes:
    """An ExchangeResponse of one Reply, whose field `kind` holds the response."""
    size = len(response)
    head = _ID_STARTS[call_id & 0x7F] + _varint(call_id >> 7) + _RESPONSES[kind] + _varint(size)
    return _REPLIES + _varint(len(head) + size) + head + response


def step_call(action: bytes, sequence: int, other_fields: bytes) -> bytes:
    """A Call of Step."""
    request = _ACTION + _varint(len(action)) + action + _SEQUENCE + _varint(sequence) + other_fields
    return _STEP + _varint(len(request)) + request


def play_response(results: Iterable[bytes]) -> bytes:
    return b"".join(_field(_PLAYED, result) for result in results)


def action_list(action: bytes) -> bytes:
    """An ActionList of one action."""
    return _LISTED + _varint(len(action)) + action


def trajectory_step(
    action: bytes | None,
    shown: bytes | None,
    calls: Sequence[tuple[bytes | None, bytes, bytes]],
    other_fields: bytes,
) -> bytes:
    """A TrajectoryStep. Each call is the action, the result and the other fields of one.

    Most results reach the agent unchanged. The last call's is left out if it is `shown`.
    """
    pieces = (
        [other_fields] if action is None else [_SENT, _varint(len(action)), action, other_fields]
    )
    if shown is not None:
        pieces += _SHOWN, _varint(len(shown)), shown
    for entry in calls:
        asked, answered, head = entry
        if asked is not None:
            head += _ASKED + _varint(len(asked)) + asked
        if answered == shown and entry is calls[-1]:
            pieces += _FORWARDED, _varint(len(head)), head
        else:
            head += _ANSWERED + _varint(len(answered))
            pieces += _FORWARDED, _varint(len(head) + len(answered)), head, answered
    return b"".join(pieces)


def slices(message: bytes, size: int) -> Iterator[bytes]:
    """Cuts a message between fields, into ones of about this size. A flaw is left to the parser."""
    start = 0
    for _, _, end in _fields(message, 0, len(message)) if len(message) > size else ():
        if end - start >= size:
            yield message[start:end]
            start = end
    yield message[start:]


def large_bytes(
    message: bytes, descriptor: Any, least: int, within: slice | None = None
) -> Iterator[slice]:
    """Where the fields of type `bytes` lie that have at least this size, at any depth."""
    within = within or slice(0, len(message))
    for number, start, end in _fields(message, within.start, within.stop):
        if end - start >= least and (field := descriptor.fields_by_number.get(number)):
            if field.type == field.TYPE_BYTES:
                yield slice(start, end)
            elif field.message_type:
                yield from large_bytes(message, field.message_type, least, slice(start, end))


def _fields(message: bytes, end: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number, and where its value starts and ends."""
    while end < stop:
        tag, start = _read_varint(message, end)
        if (kind := tag & 7) == _DELIMITED:
            size, start = _read_varint(message, start)
            end = start + size
        elif kind == _VARINT:
            _, end = _read_varint(message, start)
        else:
            end = start + _FIXED_BYTES.get(kind, 0)
        yield tag >> 3, start, end


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10], start=1):
        value |= (byte & 0x7F) << 7 * (count - 1)
        if byte < 0x80:
            return value, at + count
    return value, at + 10
