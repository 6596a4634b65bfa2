"""Keeps an `--agent` command from the answers on this machine, and leaves it all else."""

import glob
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from envrig import SetupError
from envrig.transport.local_token import state_folder
from envrig_common import private_paths
from envrig_common.config import STORE
from envrig_common.plugins import is_python_file

OPT_OUT = "pass --agent-unconfined if you trust the agent not to look for the answers"
_SCRIPT = str(Path(__file__).with_name("namespaces.py"))
_Access = Literal["hidden", "read-only", "writable"]


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What to hide from an agent, or to show it, besides what envrig decides by itself."""

    enabled: bool = True
    hide: Sequence[Path] = ()
    show: Sequence[Path] = ()


class AgentSandbox:
    """Runs a command with its own processes, and without the private paths."""

    def __init__(self, confinement: Confinement) -> None:
        if sys.platform != "linux":
            raise _refusal(sys.platform)
        self._hide = {path.resolve() for path in confinement.hide} | {state_folder().resolve()}
        self._show = {path.resolve() for path in confinement.show}
        self._private = set(map(Path, private_paths.store_files(STORE)))
        # Root could read any file from the disk itself.
        self._hide |= {
            device.resolve()
            for device in Path("/dev").iterdir()
            if device.is_block_device() and os.access(device, os.R_OK)
        }
        trial = subprocess.run(self.wrap(["true"]), capture_output=True, text=True, check=False)
        if trial.returncode:
            raise _refusal(trial.stderr.strip())

    def wrap(self, argv: Sequence[str]) -> list[str]:
        """The command, without what is private at this moment."""
        return [sys.executable, "-IS", _SCRIPT, *_mounts(self._access()), "--", *argv]

    def hides(self, path: str) -> bool:
        return os.path.exists(path) and _at(Path(path).resolve(), self._access()) == "hidden"

    def _access(self) -> dict[Path, _Access]:
        # A worker's list ends with the worker, but its files stay private.
        self._private |= private_paths.in_force()
        private = {copy for path in self._private for copy in _with_copies(path)}
        hidden = {path for path in private if not any(map(path.is_relative_to, self._show))}
        access: dict[Path, _Access] = dict.fromkeys(filter(os.path.exists, hidden), "hidden")
        # The verifier runs on this Python too.
        access |= dict.fromkeys(
            (Path(p).resolve() for p in (sys.prefix, sys.base_prefix)), "read-only"
        )
        access |= dict.fromkeys(self._show, "writable")
        by_hand = (copy for path in self._hide for copy in _with_copies(path))
        return access | dict.fromkeys(by_hand, "hidden")


def _refusal(cause: str) -> SetupError:
    problem = "keeping --agent from the answers takes Linux's namespaces, which are not to be had"
    return SetupError(f"{problem} here ({cause}); {OPT_OUT}")


def _with_copies(path: Path) -> Iterator[Path]:
    """The path, and where Python and Git keep its content too."""
    if not os.path.exists(path):
        return
    yield path
    if is_python_file(path.name):
        yield from path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc")
    repositories = (folder / ".git" for folder in path.parents)
    yield from (each.resolve() for each in repositories if os.path.exists(each))


def _at(path: Path, access: dict[Path, _Access]) -> _Access:
    return next((access[each] for each in (path, *path.parents) if each in access), "writable")


def _mounts(access: dict[Path, _Access]) -> Iterator[str]:
    """Each access and its path, with each folder before what it holds."""
    changes = {path: kind for path, kind in access.items() if kind != _at(path.parent, access)}
    # A mount point cannot be renamed, so no agent can move a file to where the next one sees it.
    parents = {parent for path in changes for parent in path.parents[:-1]}
    pinned = {path: kind for path in parents if (kind := _at(path, access)) == "writable"}
    for path, kind in sorted((pinned | changes).items()):
        yield from (kind, str(path))
