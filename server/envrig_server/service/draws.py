"""The part of drawing that needs no curriculum, which environment servers and proxies share."""

import hashlib
import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

from envrig import RequestError
from envrig.v1 import environment_pb2 as rpc


class DrawNumbers(NamedTuple):
    """The random numbers of one draw, each in [0, 1), hashed from the group's name."""

    bare: float
    task: float
    seed: float
    entry: float
    other_entry: float

    @classmethod
    def of(cls, request: rpc.ResetRequest) -> Self:
        return cls(*_hashed(request.group or request.episode_id, 5))


class SteeringNumbers(NamedTuple):
    """Further numbers of a draw. They are hashed apart, so that steering changes no other draw."""

    env: float
    pin: float
    seed: float

    @classmethod
    def of(cls, request: rpc.ResetRequest) -> Self:
        return cls(*_hashed(request.group or request.episode_id, 3, b"steering"))


def _hashed(name: str, count: int, purpose: bytes = b"") -> list[float]:
    digest = hashlib.blake2b(name.encode(), digest_size=8 * count, person=purpose).digest()
    return [(number >> 11) / 2**53 for number in struct.unpack(f">{count}Q", digest)]


def seed_from(number: float) -> int:
    """It has 31 bits, which any library's generator takes."""
    return int(number * 2**31)


def is_uniform(name: str, seed: int) -> bool:
    """Whether the draw of this group, or of this episode with no group, ignored the entries.

    Only such a draw takes its seed from the name.
    """
    return seed == seed_from(DrawNumbers(*_hashed(name, 5)).seed)


def check(request: rpc.ResetRequest) -> None:
    """Refuses a request that half names its episode, and half leaves it to a draw."""
    if request.task and request.HasField("curriculum_version"):
        message = "a named `task` is not drawn, so leave out either it or `curriculum_version`"
        raise RequestError("INVALID_ARGUMENT", message)
    if not request.task and (request.seed or request.harness):
        message = "with no `task`, the seed and the harness are drawn too; name a `task`"
        raise RequestError("INVALID_ARGUMENT", f"{message}, or leave both out")


def bare(numbers: DrawNumbers, tasks: Sequence[str], env: str, version: int = 0) -> rpc.Draw:
    if not tasks:
        message = f"every task of {env} is held out, so none is drawn; name a `task`"
        fix = "or put those to train on in the split `train`"
        raise RequestError("FAILED_PRECONDITION", f"{message}, {fix}")
    task = tasks[int(numbers.task * len(tasks))]
    return rpc.Draw(task=task, seed=seed_from(numbers.seed), curriculum_version=version)
