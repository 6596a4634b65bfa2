"""Runs first in every Python process of a soak, since this folder is on their PYTHONPATH.

It shrinks the caches, and tells whoever connects to its socket how many bytes are allocated.
"""

import ctypes
import functools
import gc
import os
import socket
import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# A cache that is still filling looks like a leak, and at full size some take half an hour. A lower
# bound can hide no leak, since what leaks has no bound.
_SHRINK_BY = 16
BOUNDS = {
    "envrig_server.service.episodes": "_MOST_CLOSED",
    "envrig_server.proxy.counters": "_MOST_GROUPS",
    "envrig_server.proxy.harnesses": "_MOST_CACHED_BY_DIGEST",
    "envrig_server.proxy.backends.expert_plans": "_MOST_PLANS",
    "envrig_rigger.live.feed": "_MOST_WAITING",
    "envrig_rigger.live.proxies": "_VERSIONS_KEPT",
    "envrig_rigger.loop.ladders": "_MOST_TASKS_SKIPPED",
    "envrig_rigger.loop.state": "MOST_TASKS",
    "envrig_rigger.play.runner": "_MOST_DIGESTS_KEPT",
    "envrig_rigger.solutions.bank": "_TASKS_KEPT",
    "envrig_rigger.solutions.memory": "_ANSWERS_KEPT",
}
_lru_cache = functools.lru_cache


def _smaller_lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    return _lru_cache(maxsize // _SHRINK_BY if isinstance(maxsize, int) else maxsize, typed)


class _ShrinkingLoader(SourceFileLoader):
    """Lowers a module's bound once the module has run."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)[BOUNDS[self.name]] //= _SHRINK_BY


class _ShrinkingFinder:
    """Has the modules in `BOUNDS` loaded by `_ShrinkingLoader`."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in BOUNDS else None
        if spec and spec.origin:
            spec.loader = _ShrinkingLoader(name, spec.origin)
        return spec


class _MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def _report_forever(listener: socket.socket) -> None:
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _MallocInfo
    while True:
        with listener.accept()[0] as asker:
            gc.collect()
            info = mallinfo2()
            asker.sendall(b"%d" % (info.uordblks + info.hblkhd))


if __name__ == "sitecustomize":
    functools.lru_cache = _smaller_lru_cache
    sys.meta_path.insert(0, _ShrinkingFinder())
    _path = f"{os.environ['SOAK_SOCKETS']}/{os.getpid()}"
    _listener = socket.create_server(_path, family=socket.AF_UNIX)
    threading.Thread(target=_report_forever, args=[_listener], daemon=True).start()
