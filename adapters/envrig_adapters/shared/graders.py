"""Loads a user's grader, and runs it as a plain script would."""

import hashlib
import inspect
import os
import pickle
import runpy
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from envrig import Error, SetupError
from envrig_adapters.shared.helper_pool import HelperPool
from envrig_adapters.shared.helper_process import HelperProcess

GRADER_PROCESSES = max(8, os.cpu_count() or 1)
# A grader that hangs on an answer is given it four times, within the default time-out of a call.
GRADER_SECONDS = 60.0


class GraderProcesses:
    """Calls a function of a file or module in processes of its own, on their main threads.

    Only there can it use signals, as math-verify does, and only there can it be stopped.
    """

    def __init__(
        self, where: str, name: str, size: int = GRADER_PROCESSES, seconds: float = GRADER_SECONDS
    ) -> None:
        argv = [sys.executable, "-P", "-m", "envrig_adapters.shared.grader_driver", where, name]

        def start() -> HelperProcess:
            child = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            return HelperProcess(child, seconds)

        self._seconds = seconds
        self._pool = HelperPool(f"the process of the grader {where}", start, size)

    def __call__(self, *args: Any) -> Any:
        """Raises `envrig.Error` if the function raises, dies or takes too long."""
        try:
            request = cloudpickle.dumps(args)
        except (TypeError, pickle.PicklingError) as error:
            raise Error(f"the grader's process cannot be sent its arguments: {error}") from None
        if (reply := self._pool.ask(request)) is None:
            raise Error(f"the grader died, or took over {self._seconds:g} s")
        if isinstance(result := pickle.loads(reply), Error):
            raise result
        return result


@dataclass(frozen=True)
class GraderFunction:
    """A function that grades, with the name and version that a verdict reports for it."""

    function: Callable[..., Any]
    name: str
    version: str

    @property
    def details(self) -> dict[str, Any]:
        return {"grader": self.name, "version": self.version}


def load_grader(file: Path, function: str, arguments: int) -> GraderFunction:
    """Loads the named function from a Python file. Its version is the file's digest.

    Raises `SetupError` if it cannot be loaded, or does not take this number of arguments.
    """
    try:
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        found = runpy.run_path(str(file)).get(function)
    except OSError as error:
        raise SetupError(f"cannot read the grader {file}: {error.strerror}") from None
    except (ImportError, SyntaxError) as error:
        raise SetupError(f"cannot load the grader {file}: {error}") from None
    if not callable(found):
        raise SetupError(f"the grader {file} has no function {function}")
    try:
        inspect.signature(found).bind(*range(arguments))
    except TypeError:
        raise SetupError(f"{function} in {file} must take {arguments} arguments") from None
    return GraderFunction(GraderProcesses(str(file), function), file.name, f"sha256:{digest}")
