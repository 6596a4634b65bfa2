"""A sandbox that is one container for its whole life, so that its processes last too."""

import copy
import dataclasses
import os
import secrets
import subprocess
import tarfile
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, Self

from envrig_adapters.sandbox.base import MIB, CommandLimits, CommandResult, Sandbox, SandboxError
from envrig_adapters.sandbox.container import proxy_flags, variable_flags

_CLEAN_UP = '"$0" kill "$1"; "$0" rm --force --volumes "$1"; rm -rf "$2"'
# The first process adopts orphans, and outlives a `pkill sleep`.
_IDLE = "while :; do sleep 86400 & wait; done"
_IDLE_PROCESSES = 2
_JOBS = "/tmp/.jobs"
# The output goes to a file. A pipe would stay open, and later break, for what is left running.
_JOB = f"""
command=$(cat); mkdir -p -m 1777 {_JOBS}; out={_JOBS}/$$; : >$out; exec 3<$out 4>>$out; rm $out
set -m; bash -c 'eval "$(cat)"' <<<"$command" >&4 2>&4 3<&- 4>&- & job=$!; set +m
echo $job $$ >{_JOBS}/$UID; exec 2>/dev/null
while kill -0 $job; do cat <&3; sleep 0.05; done
cat <&3; rm {_JOBS}/$UID; wait $job
"""
# A program such as `timeout` leaves its process group, and `sudo` its session too. So descendants
# go as well, each held still until all are found, or their children would be orphaned and missed.
_KILL_JOB = f"""
read group session <{_JOBS}/$UID || exit; found=" "; before=
until [ "$found" = "$before" ]; do
  before=$found
  for file in /proc/[0-9]*/stat; do
    stat=; read -rd '' stat <$file; pid=${{stat%% *}}; set -- ${{stat##*) }}
    [[ -z $pid || $found = *" $pid "* ]] && continue
    [[ $3 = "$group" || $4 = "$session" || $found = *" $2 "* ]] || continue
    kill -STOP $pid; found+="$pid "
  done
done
kill -KILL $found
"""
_ENGINE_SECONDS = 600.0


def run_engine(
    engine: str,
    *arguments: str,
    seconds: float = _ENGINE_SECONDS,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
    stdout: IO[bytes] | int = subprocess.PIPE,
    folder: str | None = None,
) -> bytes:
    """Runs a command of Docker or Podman. Raises SandboxError if it fails."""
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


class LastingContainer(Sandbox):
    """The image's entry point runs, and commands run as its user, in its working folder."""

    def __init__(
        self,
        engine: str,
        image: str,
        limits: CommandLimits,
        *,
        folder: str | None = None,
        cpus: float | None = None,
        network: bool = False,
        variables: Mapping[str, str] = {},
    ) -> None:
        self._engine = engine
        self._name = f"envrig-{secrets.token_hex(8)}"
        self._identity: list[str] = []
        # Podman drops a file in its working folder when a container runs out of memory.
        self._scratch = tempfile.mkdtemp(prefix="envrig-sandbox-")
        super().__init__("/", limits, ["sh", "-c", _CLEAN_UP, engine, self._name, self._scratch])
        memory = f"{limits.memory_mib}m"
        flags = [
            *(f"--name={self._name}", "--hostname=sandbox", "--log-driver=none"),
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={limits.processes}"),
            *[f"--cpus={cpus}"] * bool(cpus),
            *["--network=none"] * (not network),
            *variable_flags(variables),
            *proxy_flags(engine),
        ]
        try:
            command = "--detach", *flags, "--", image, "sh", "-c", _IDLE
            run_engine(engine, "run", *command, folder=self._scratch)
            own = run_engine(engine, "inspect", "--format={{.Config.WorkingDir}}", self._name)
            folder = folder or own.decode().strip() or "/"
            self.as_root('mkdir -p "$1"; [ -e /tmp ] || mkdir -m 1777 /tmp', folder)
            self.folder = folder
        except BaseException:
            self.close()
            raise

    def acting_as(self, user: str | int | None, variables: Mapping[str, str] = {}) -> Self:
        """The same container, whose commands have this user and these further variables."""
        other = copy.copy(self)
        other._identity = [*[f"--user={user}"] * (user is not None), *variable_flags(variables)]
        return other

    def shell(self, command: str, limits: CommandLimits | None = None) -> CommandResult:
        """What the command starts in the background goes on, unless the command is stopped."""
        result = self.run(["bash", "-c", _JOB], command.encode(errors="replace"), limits)
        if result.stopped:
            self.run(["bash", "-c", _KILL_JOB], limits=self._internal_limits)
        return result

    def as_root(self, script: str, *arguments: str) -> str:
        """Runs a script of the adapter's own, in /. Raises SandboxError if it fails."""
        root, argv = self.acting_as(0), ["bash", "-ec", script, "bash", *arguments]
        root.folder = "/"
        if not (result := root.run(argv, limits=self._internal_limits)).ok:
            raise SandboxError(f"a script failed in the container: {result.text[-500:]}")
        return result.output.decode(errors="replace").strip()

    def is_idle(self) -> bool:
        """Whether nothing runs in it, of the image's or the agent's."""
        return int(self.as_root("set -- /proc/[0-9]*; echo $(($# - 1))")) <= _IDLE_PROCESSES

    def put(self, archive: IO[bytes], folder: str) -> None:
        """Unpacks a tar archive, which must be a real file."""
        archive.seek(0)
        # Podman refuses an archive with nothing in it, which is all zeros.
        if any(os.pread(archive.fileno(), tarfile.BLOCKSIZE, 0)):
            run_engine(self._engine, "cp", "-", f"{self._name}:{folder}", stdin=archive)

    def get(self, path: str, archive: IO[bytes]) -> None:
        """Writes a tar archive whose top entry is the path's last part."""
        run_engine(self._engine, "cp", f"{self._name}:{path}", "-", stdout=archive)
        archive.seek(0)

    @property
    def _internal_limits(self) -> CommandLimits:
        return dataclasses.replace(self.limits, seconds=_ENGINE_SECONDS, output_bytes=MIB)

    def _start(
        self,
        argv: Sequence[str],
        limits: CommandLimits,
        stdin: IO[bytes] | int,
        stderr: IO[bytes] | int,
    ) -> subprocess.Popen[bytes]:
        # The agent may have removed the working folder, where the engine would refuse to begin.
        flags = "--interactive", "--workdir=/", *self._identity
        command = [self._engine, "exec", *flags, self._name, *argv]
        return subprocess.Popen(
            command, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, cwd=self._scratch
        )

    def _kill(self, process: subprocess.Popen[bytes]) -> None:
        process.kill()
