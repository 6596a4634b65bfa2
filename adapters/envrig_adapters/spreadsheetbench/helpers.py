"""The programs that read agents' workbooks stay running, each in a sandbox of its own."""

import os
from collections.abc import Callable, Sequence

from envrig_adapters.sandbox import Bubblewrap
from envrig_adapters.sandbox.helper import SandboxedHelper
from envrig_adapters.shared.helper_pool import HelperPool

_SECONDS = 120.0


def sandboxed_pool(name: str, sandbox: Callable[[], Bubblewrap], argv: Sequence[str]) -> HelperPool:
    """Raises `envrig.Error` if the program does not start."""
    size = min(os.cpu_count() or 1, 8)
    pool = HelperPool(name, lambda: SandboxedHelper(sandbox(), argv, _SECONDS), size)
    pool.greeting()
    return pool
