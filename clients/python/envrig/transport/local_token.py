"""The token that guards a user's privileged addresses on loopback, unless they are given another.

It is in a file that only this user can read, where servers and clients both find it.
"""

import contextlib
import ipaddress
import os
import socket
import tempfile
from pathlib import Path

from envrig.errors import SetupError
from envrig.transport.addresses import split_address
from envrig.transport.credentials import Credentials, read_token


def state_folder() -> Path:
    """Where envrig keeps what agents must not read. It is made if need be."""
    try:
        base = Path(os.environ.get("XDG_STATE_HOME", ""))
        folder = (base if base.is_absolute() else Path.home() / ".local" / "state") / "envrig"
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError) as error:
        raise _unwritable(error) from None
    return folder


def local_token() -> str:
    """Reads the token, which the first to ask for it makes."""
    file = state_folder() / "token"
    if not os.path.exists(file):
        try:
            with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
                print(Credentials.random().token, file=draft, flush=True)
                # Of processes that start together one wins, and none reads half a token.
                with contextlib.suppress(FileExistsError):
                    os.link(draft.name, file)
        except OSError as error:
            raise _unwritable(error) from None
    return read_token(file)


def for_calling(address: str, credentials: Credentials) -> Credentials:
    """A caller with no token shows the local one, which never leaves this machine."""
    if credentials.token is None and _is_this_machine(split_address(address)[0]):
        # Most addresses ask for no token, and one that does will say so.
        with contextlib.suppress(SetupError):
            return Credentials(local_token(), credentials.tls, credentials.server_name)
    return credentials


def _is_this_machine(host: str) -> bool:
    """Decides without DNS, whose answer may differ by the time that gRPC asks."""
    try:
        ip = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() in ("localhost", socket.gethostname().lower())
    return ip.is_loopback or ip.is_unspecified


def _unwritable(error: Exception) -> SetupError:
    fix = "set XDG_STATE_HOME to a folder that you can write to"
    return SetupError(f"there is no place for envrig's token: {error}; {fix}")
