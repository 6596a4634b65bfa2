"""Docker's or Podman's command line."""

import subprocess
from pathlib import Path
from typing import IO

from envrig_adapters.sandbox.base import SandboxError

ENGINE_SECONDS = 600.0


def is_podman(engine: str) -> bool:
    return Path(engine).name == "podman"


def run_engine(
    engine: str,
    *arguments: str,
    seconds: float = ENGINE_SECONDS,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    stdout: IO[bytes] | int = subprocess.PIPE,
    folder: str | None = None,
) -> bytes:
    """Raises SandboxError if the command fails."""
    what = f"`{engine} {arguments[0]}`"
    try:
        return subprocess.run(
            [engine, *arguments],
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            cwd=folder,
            timeout=seconds,
            check=True,
        ).stdout
    except subprocess.TimeoutExpired:
        raise SandboxError(f"{what} took more than {seconds:g} s") from None
    except subprocess.CalledProcessError as error:
        cause = (error.stdout or b"")[-500:] + error.stderr[-500:]
        raise SandboxError(f"{what} failed: {cause.decode(errors='replace').strip()}") from None
