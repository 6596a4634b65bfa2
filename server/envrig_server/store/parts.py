"""Keeps each large part of an observation once, however many steps show it.

`parts` has the bytes under their SHA-256. A step's record lacks them, and `step_parts` says where
in it each belongs. A part goes with its last use, by a trigger.
"""

import collections
import hashlib
import sqlite3

from envrig.protocol import framing
from envrig.v1 import admin_pb2 as admin

LEAST_BYTES = 8192
# A step has its picture twice, and the next often has it again. Comparing is quicker than hashing.
_latest: collections.deque[tuple[memoryview, bytes]] = collections.deque(maxlen=4)


def cut_out(db: sqlite3.Connection, row: int, record: bytes) -> bytes:
    """Stores the large parts of a TrajectoryStep, and returns the rest of it."""
    whole, rest, end = memoryview(record), b"", 0
    for where in framing.large_bytes(record, admin.TrajectoryStep.DESCRIPTOR, LEAST_BYTES):
        rest, data, end = rest + whole[end : where.start], whole[where], where.stop
        for earlier, digest in list(_latest):  # noqa: B007
            if len(earlier) == len(data) and record.startswith(earlier, where.start):
                break
        else:
            _latest.append((data, digest := hashlib.sha256(data).digest()))
        if not db.execute("SELECT 1 FROM parts WHERE digest = ?", (digest,)).fetchone():
            db.execute("INSERT INTO parts VALUES (?, ?)", (digest, data))
        db.execute("INSERT INTO step_parts VALUES (?, ?, ?)", (row, len(rest), digest))
    return rest + whole[end:]


def put_back(db: sqlite3.Connection, row: int, rest: bytes) -> bytes:
    query = "SELECT start, data FROM step_parts JOIN parts USING (digest) WHERE row = ? ORDER BY 1"
    pieces, end = list[bytes](), 0
    for start, data in db.execute(query, (row,)):
        pieces += rest[end:start], data
        end = start
    return b"".join([*pieces, rest[end:]])
