"""Calls a package's grader in a sandbox, for packages that evaluate an agent's text as Python."""

import importlib
import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import cloudpickle

from envrig import Error, SetupError
from envrig_adapters.sandbox.helper import SandboxedHelper
from envrig_adapters.sandbox.runtimes import PythonSandboxes, runtime_need
from envrig_adapters.shared.helper_pool import HelperPool

Reducer = Callable[[Any], Any]
_DRIVER = Path(__file__).with_name("call_driver.py")


class SandboxedCalls:
    """One lasting sandbox, which starts at the first call with `module` imported.

    `reducers` says, as `copyreg` would, how to send objects that cannot be pickled.
    """

    def __init__(self, module: str, seconds: float, reducers: Mapping[type, Reducer] = {}) -> None:
        if not (need := runtime_need("bubblewrap")).met:
            raise SetupError(
                f"it may run an answer as Python, so it needs {need.what} ({need.fix}); "
                "where an agent's code may run on this machine, pass --option sandbox=false"
            )
        package = importlib.import_module(module.partition(".")[0])
        folder = Path(package.__path__[0]).parent
        sandboxes = PythonSandboxes(mounts={str(folder): folder})
        argv = ["python3", "-I", "-c", _DRIVER.read_text(), module, str(folder)]
        self._seconds, self._reducers = seconds, reducers
        self._pool = HelperPool(
            f"the sandbox for {module}",
            lambda: SandboxedHelper(sandboxes.bubblewrap(), argv, seconds),
            size=1,
        )

    def call(self, function: Callable[[str], Any], text: str, control: str) -> Any:
        """Returns `function(text)` as JSON data, or raises `envrig.Error`.

        The function runs on a copy of what it refers to. A new sandbox first warms up on
        `control`, which must not come from an agent.
        """
        pickler = cloudpickle.Pickler(request := io.BytesIO())
        pickler.dispatch_table = {**pickler.dispatch_table, **self._reducers}
        pickler.dump((function, text, control))
        if not (reply := self._pool.ask(request.getvalue())):
            raise Error(f"the grader died, or took over {self._seconds:g} s")
        fields = json.loads(reply)
        if "error" in fields:
            raise Error(f"the grader raised {fields['error']}")
        return fields["result"]
