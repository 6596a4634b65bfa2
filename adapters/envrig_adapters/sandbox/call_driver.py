"""The program behind `SandboxedCalls`. It runs in the sandbox, where envrig is not installed.

Each call has a forked process of its own, so that no answer can change how the next is graded.
"""

import contextlib
import ctypes
import importlib
import json
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from typing import Any, BinaryIO

_PR_SET_DUMPABLE = 4


def main(module: str, folder: str) -> None:
    # A child can then neither read this process's memory nor reach its pipes through /proc.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    sys.path.append(folder)
    importlib.import_module(module)
    _send(replies, b"")
    own_processes, is_warm = _processes(), False
    # Ending takes the sandbox down, with whatever an answer has left running in it.
    while _processes() <= own_processes and (header := requests.read(8)):
        request = requests.read(int.from_bytes(header))
        if not is_warm:
            # Parsers load at their first use, which a grader's own time limit must not count.
            function, _, control = pickle.loads(request)
            _reply(function, control)
            is_warm = True
        function, text, _ = pickle.loads(request)
        _send(replies, _forked(function, text, [requests, replies]))


def _forked(function: Callable[[str], Any], text: str, private: list[BinaryIO]) -> bytes:
    with tempfile.TemporaryFile() as result:
        if not (child := os.fork()):
            try:
                for file in private:
                    file.close()
                os.write(result.fileno(), _reply(function, text))
            finally:
                os._exit(0)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
        result.seek(0)
        return result.read(1 << 20)


def _reply(function: Callable[[str], Any], text: str) -> bytes:
    try:
        return json.dumps({"result": function(text)}, default=float).encode()
    except BaseException as error:  # noqa: BLE001
        return json.dumps({"error": f"{type(error).__name__}: {error}"[:500]}).encode()


def _send(replies: BinaryIO, reply: bytes) -> None:
    replies.write(len(reply).to_bytes(8) + reply)
    replies.flush()


def _processes() -> set[str]:
    return {name for name in os.listdir("/proc") if name.isdigit()}


if __name__ == "__main__":
    main(*sys.argv[1:])
