"""The part of drawing that needs no curriculum, which environment servers and proxies share."""

import hashlib
import struct
from typing import NamedTuple, Protocol, Self

from envrig import RequestError
from envrig.v1 import environment_pb2 as rpc


class Tasks(Protocol):
    """Task ids that a draw can pick from."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> str: ...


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


def task_from(numbers: DrawNumbers, tasks: Tasks) -> str:
    return tasks[int(numbers.task * len(tasks))]


def open_seed(numbers: DrawNumbers, *, has_harness: bool) -> int:
    """An open entry's seed. With no harness, only the seed tells its draw from a uniform one."""
    seed = seed_from(numbers.seed)
    return seed if has_harness else seed ^ 1


def is_uniform(name: str, seed: int) -> bool:
    """Whether the draw of this group, or of this episode with no group, ignored the entries.

    Ask only about a draw with no harness. Of those, only a uniform one has this seed.
    """
    return seed == seed_from(DrawNumbers(*_hashed(name, 5)).seed)


def is_rigged(request: rpc.ResetRequest) -> bool:
    """Whether the request names its task, and leaves only the harness to a draw."""
    return request.rigged and bool(request.task)


def is_drawn(request: rpc.ResetRequest) -> bool:
    return request.rigged or not request.task


def check(request: rpc.ResetRequest) -> None:
    """Refuses a request that half names its episode, and half leaves it to a draw."""
    if not is_drawn(request) and request.HasField("curriculum_version"):
        message = "a named `task` is not drawn, so set `rigged`, or leave out `curriculum_version`"
        raise RequestError("INVALID_ARGUMENT", message)
    if is_rigged(request) and request.harness:
        message = "`rigged` draws the harness, so leave out either it or `harness`"
        raise RequestError("INVALID_ARGUMENT", message)
    if is_rigged(request) and not request.group:
        message = "`rigged` needs a `group`, so that rollouts that you compare get one harness"
        raise RequestError("INVALID_ARGUMENT", f"{message}; give each set of them a new name")
    if not request.task and (request.seed or request.harness):
        message = "with no `task`, the seed and the harness are drawn too; name a `task`"
        raise RequestError("INVALID_ARGUMENT", f"{message}, or leave both out")


def bare(numbers: DrawNumbers, tasks: Tasks, env: str, version: int = 0) -> rpc.Draw:
    if not tasks:
        message = f"every task of {env} is held out, so none is drawn; name a `task`"
        fix = "or put those to train on in the split `train`"
        raise RequestError("FAILED_PRECONDITION", f"{message}, {fix}")
    task = task_from(numbers, tasks)
    return rpc.Draw(task=task, seed=seed_from(numbers.seed), curriculum_version=version)
