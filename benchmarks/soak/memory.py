"""Measures the memory of a tree of processes, and tells how fast each one's grows.

Resident memory rises and falls by megabytes with what the allocator keeps. So Python's objects are
sent to malloc too, and each process is asked for the bytes that are allocated and not yet freed.
"""

import contextlib
import itertools
import os
import socket
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

MOST_BYTES_AN_EPISODE = 16
_ROLES = {"envrig_cli": "proxy", "envrig_server": "server", "envrig_cli.live": "rigger"}
_IDLE_SECONDS = 0.5
_IDLE_TICKS = 2


def probed(sockets: Path) -> dict[str, str]:
    """The variables under which a command's processes can be measured."""
    paths = [str(Path(__file__).resolve().with_name("probe")), os.environ.get("PYTHONPATH", "")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONMALLOC": "malloc",
        # Freed blocks that a thread keeps for itself would count as allocated.
        "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
        "SOAK_SOCKETS": str(sockets),
    }


def growth(sizes: Mapping[int, int]) -> float:
    """Bytes an episode, given the size after each number of episodes.

    A leak goes on through both halves of a run, where a table that doubles shows in only one.
    """
    samples = list(sizes.items())
    middle = len(samples) // 2
    return min(_slope(samples[: middle + 1]), _slope(samples[middle:]))


def _slope(samples: Sequence[tuple[int, int]]) -> float:
    """The median over all pairs (Theil and Sen's), which a few odd samples do not move."""
    pairs = itertools.combinations(samples, 2)
    return statistics.median((then - first) / (later - at) for (at, first), (later, then) in pairs)


class Processes:
    """A process that was started under `probed`, and all its descendants."""

    def __init__(self, root: int, sockets: Path) -> None:
        self._root = root
        self._sockets = sockets
        self.roles: dict[int, str] = {}
        self.sizes: dict[int, dict[int, int]] = {}
        """For each process, its bytes after each number of episodes."""

    def wait_until_idle(self) -> None:
        """Work in progress would count as memory, and the rigger works on after the trainer."""
        before = -_IDLE_TICKS - 1
        while (now := sum(self._cpu_ticks().values())) - before > _IDLE_TICKS:
            before = now
            time.sleep(_IDLE_SECONDS)

    def sample(self, episodes: int) -> None:
        for pid in self._cpu_ticks():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                argv = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
                size = self._allocated(pid) if (self._sockets / str(pid)).exists() else _own(pid)
                self.roles[pid] = next((_ROLES[a] for a in argv if a in _ROLES), "worker")
                self.sizes.setdefault(pid, {})[episodes] = size

    def leaks(self) -> list[str]:
        rates = {pid: growth(sizes) for pid, sizes in self.sizes.items() if len(sizes) > 2}
        return [
            f"the {self.roles[pid]} leaks {rate:.0f} bytes an episode"
            for pid, rate in rates.items()
            if rate > MOST_BYTES_AN_EPISODE
        ]

    def restarts(self) -> list[str]:
        starts = {role: list(self.roles.values()).count(role) for role in _ROLES.values()}
        return [f"the {role} started {count} times" for role, count in starts.items() if count != 1]

    def _allocated(self, pid: int) -> int:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(str(self._sockets / str(pid)))
            return int(probe.recv(64))

    def _cpu_ticks(self) -> dict[int, int]:
        stats: dict[int, list[str]] = {}
        for file in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                stats[int(file.parent.name)] = file.read_text().rpartition(")")[2].split()
        ours = [self._root]
        for pid in ours:
            ours += [child for child, fields in stats.items() if int(fields[1]) == pid]
        return {pid: int(stats[pid][11]) + int(stats[pid][12]) for pid in ours}


def _own(pid: int) -> int:
    """For a hook's worker, which is no Python: its resident bytes, without the pages of files."""
    _, pages, of_files, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
    return (pages - of_files) * os.sysconf("SC_PAGE_SIZE")
