"""A sandbox made from an image, by Docker or Podman."""

import secrets
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from envrig_adapters.sandbox.base import CommandLimits, Sandbox
from envrig_adapters.sandbox.engine import is_podman

_CLEAN_UP = """
running=$("$0" ps --all --quiet --filter "name=$1")
[ -z "$running" ] || { "$0" kill $running; "$0" rm --force $running; }
"$0" volume rm --force "$1-folder" "$1-tmp" || { sleep 2; "$0" volume rm "$1-folder" "$1-tmp"; }
rm -rf "$2"
"""


def variable_flags(variables: Mapping[str, str]) -> list[str]:
    return [f"--env={name}={value}" for name, value in variables.items()]


def proxy_flags(engine: str) -> list[str]:
    """Else Podman passes on the server's proxy variables, which may hold a password."""
    return ["--http-proxy=false"] * is_podman(engine)


class Container(Sandbox):
    """A sandbox that runs each command in a new container of an image.

    `folder` is a volume, which starts with what the image has at that path.
    """

    def __init__(
        self,
        engine: str,
        image: str,
        folder: str = "/work",
        limits: CommandLimits = CommandLimits(),  # noqa: B008
        *,
        mounts: Mapping[str, Path] = {},
        variables: Mapping[str, str] = {},
    ) -> None:
        self._engine = engine
        self._image = image
        self._name = f"envrig-{secrets.token_hex(8)}"
        self._commands = 0
        # Podman drops a file in its working folder when a container runs out of memory.
        self._scratch = tempfile.mkdtemp(prefix="envrig-sandbox-")
        super().__init__(folder, limits, ["sh", "-c", _CLEAN_UP, engine, self._name, self._scratch])
        self._flags = [
            *("--rm", "--interactive", "--network=none", "--hostname=sandbox", "--log-driver=none"),
            *("--cap-drop=ALL", "--cap-add=DAC_OVERRIDE", "--cap-add=FOWNER", "--cap-add=CHOWN"),
            *("--security-opt=no-new-privileges", "--entrypoint="),
            *(f"--volume={self._name}-folder:{folder}", f"--volume={self._name}-tmp:/tmp"),
            *(f"--volume={outside.resolve()}:{inside}:ro" for inside, outside in mounts.items()),
            *variable_flags(variables),
            *proxy_flags(engine),
        ]

    def _start(
        self,
        argv: Sequence[str],
        limits: CommandLimits,
        stdin: IO[bytes] | int,
        stderr: IO[bytes] | int,
    ) -> subprocess.Popen[bytes]:
        self._commands += 1
        memory = f"{limits.memory_mib}m"
        command = [
            *(self._engine, "run", f"--name={self._name}-{self._commands}", *self._flags),
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={limits.processes}"),
            *("--", self._image, *argv),
        ]
        return subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, cwd=self._scratch
        )

    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        name = f"{self._name}-{self._commands}"
        assert process.stdout is not None
        process.stdout.close()
        for command in (["kill", name], ["rm", "--force", name]):
            subprocess.run([self._engine, *command], capture_output=True, timeout=60)
        process.kill()
