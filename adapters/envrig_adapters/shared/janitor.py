"""Cleans up after this process, even if it is killed."""

import contextlib
import subprocess
from collections.abc import Iterator

# After a kill, what still uses the thing is being removed by another janitor.
_RETRY = 'read -r _; for try in 1 2 3 4 5; do "$@" && break; sleep $try; done'


def start_janitor(script: str, *args: str) -> subprocess.Popen[bytes]:
    """Starts a shell script that is to wait until its input closes, and then clean up.

    The input closes when this process ends, in whatever way. The script has a session of its own,
    since a worker is killed with its whole process group.
    """
    return subprocess.Popen(
        ["/bin/sh", "-c", script, "envrig-janitor", *args],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


@contextlib.contextmanager
def removed_at_exit(*command: str) -> Iterator[None]:
    """Runs the command when the block ends, or this process does."""
    with start_janitor(_RETRY, *command):
        yield
