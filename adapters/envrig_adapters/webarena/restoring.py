"""Gives an episode its sites as they were at first, and to itself."""

import contextlib
import fcntl
import hashlib
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from envrig import Error
from envrig_adapters.browser.sites import Address, address_of

RESTORE_FIX = "--option restore=COMMAND, which puts the sites that it is given back as they were"


@contextlib.contextmanager
def restored(
    command: Sequence[str], sites: Sequence[str], urls: Mapping[str, str]
) -> Iterator[None]:
    """Restores `sites`. It holds all of `urls` meanwhile, since the agent can change any."""
    with contextlib.ExitStack() as held:
        addresses = {address for url in urls.values() if (address := address_of(url))}
        for address in sorted(addresses):
            held.enter_context(_lock(address))
        # A pipe would be held open by any server that the command leaves running.
        with tempfile.TemporaryFile() as log:
            argv = [*command, *sites]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            if done.returncode:
                log.seek(0)
                output = log.read()[-500:].decode(errors="replace")
                raise Error(f"the restore command ended with status {done.returncode}: {output}")
        yield


@contextlib.contextmanager
def _lock(site: Address) -> Iterator[None]:
    """Keeps this machine's other workers and servers off the site."""
    name = hashlib.sha256(repr(site).encode()).hexdigest()[:16]
    with Path(tempfile.gettempdir(), f"envrig-site-{name}.lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fix = "give each server its own copy of the sites, and one episode at a time"
            raise Error(f"another episode is using {site.host}:{site.port}; {fix}") from None
        yield
