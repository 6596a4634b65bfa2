"""Containers that are made from the agent's, for the tests to run in, or to compare it with."""

import contextlib
import re
import secrets
from collections.abc import Iterator, Sequence

from envrig_adapters.sandbox.container import variable_flags
from envrig_adapters.sandbox.engine import is_podman, run_engine
from envrig_adapters.sandbox.lasting import IDLE, LastingContainer
from envrig_adapters.shared.janitor import removed_at_exit

_AGENT = "/.agent"
# What the tests run on, what they write, and the kernel's.
_PRIVATE = [
    *("/etc", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/var/lib/dpkg"),
    *("/tests", "/logs", "/dev", "/proc", "/sys"),
]
# Prints the largest parts of the agent's files that hold nothing private. A link is never one:
# the engine would follow it among the server's own files.
_SHARED = f"""
shopt -s nullglob dotglob; private=("$@")
walk() {{
  local path holds
  for path in "{_AGENT}$1"/*; do
    [[ ! -L $path && (-d $path || -f $path) ]] || continue
    path=${{path#{_AGENT}}} holds=
    for each in "${{private[@]}}"; do
      [[ $path = "$each" ]] && continue 2
      [[ $each = "$path"/* ]] && holds=yes
    done
    if [[ $holds ]]; then walk "$path"; else printf '%s\\0' "$path"; fi
  done
}}
walk ""
"""
_PLAIN_PATH = re.compile(r"[\w/.+@ -]+")
# Linux shows a process's files, in /proc, only to one that has all of its capabilities.
_ONE_MORE_CAPABILITY = "--cap-add=LEASE"


def untouched(agents: LastingContainer, flags: Sequence[str] = ()) -> LastingContainer:
    """The same image with the same variables, and nothing running."""
    flags = ["--network=none", "--entrypoint=", *variable_flags(agents.variables), *flags]
    return LastingContainer(agents.engine, agents.image, agents.limits, flags)


@contextlib.contextmanager
def beside(agents: LastingContainer) -> Iterator[LastingContainer]:
    """A copy that sees the agent's processes, sockets and data, live. They cannot reach the rest.

    The agent's container must be paused until this one runs. Else a folder could be swapped for a
    link between the look at it and its mount.
    """
    engine, image = agents.engine, f"localhost/envrig-copy:{secrets.token_hex(8)}"
    namespaces = ["network", "pid", "ipc", *["uts"] * is_podman(engine)]
    flags = [f"--{name}=container:{agents.name}" for name in namespaces]
    flags += [_ONE_MORE_CAPABILITY, "--entrypoint=", f"--volumes-from={agents.name}"]
    flags += _live_mounts(agents)
    with removed_at_exit(engine, "rmi", "--force", image):
        run_engine(engine, "commit", agents.name, image)
        idle = [agents.bash, *IDLE[1:]]
        with LastingContainer(engine, image, agents.limits, flags, idle) as container:
            container.bash, container.folder = agents.bash, agents.folder
            yield container


def _live_mounts(agents: LastingContainer) -> list[str]:
    """There are none where the engine does not say where a container's files are."""
    if not (root := ((agents.details.get("GraphDriver") or {}).get("Data") or {}).get("MergedDir")):
        return []
    volumes = [mount["Destination"] for mount in agents.details["Mounts"]]
    # A venv in the working folder would split it into many mounts, and hide its new files.
    searched = (folder.rstrip("/") for folder in agents.variables.get("PATH", "").split(":"))
    programs = [folder for folder in searched if not f"{folder}/".startswith(f"{agents.folder}/")]
    with untouched(agents, [f"--volume={root}:{_AGENT}:ro"]) as reader:
        paths = reader.as_root(_SHARED, *_PRIVATE, *programs, *volumes).split("\0")
    return [f"--volume={root}{path}:{path}" for path in paths if _PLAIN_PATH.fullmatch(path)]
