"""A helper program that stays running in a sandbox."""

from collections.abc import Sequence

from envrig_adapters.sandbox.bubblewrap import Bubblewrap
from envrig_adapters.shared.helper_process import HelperProcess


class SandboxedHelper(HelperProcess):
    """One process of a `HelperPool`, with the sandbox that it has to itself."""

    def __init__(self, sandbox: Bubblewrap, argv: Sequence[str], seconds: float) -> None:
        super().__init__(sandbox.serve(argv), seconds)
        self._sandbox = sandbox

    def close(self) -> None:
        super().close()
        self._sandbox.close()
