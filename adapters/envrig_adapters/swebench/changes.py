"""Carries the agent's changes to a fresh copy of the repository.

They are found by comparing two listings of the files, so nothing in the agent's .git is read.
Only `find` and `tar` run in its sandbox, and it can alter neither.

The official harness takes any patch, while this leaves out:

- links, caches, files that Git ignores, and the files of the hidden tests;
- test folders, and the files that a test runner, an installer, Git or Python loads unasked;
- new top-level Python modules, also in `src` and `lib`, since a `pytest.py` could replace the
  runner.

A file that the gold patch changes is exempt from the last two, so every task stays solvable.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from envrig_adapters.sandbox import Sandbox
from envrig_adapters.swebench.grader import TestPlan
from envrig_adapters.swebench.testbeds import INTERNAL_LIMITS

_LIST = r"find . -name .git -prune -o ! -type d -printf '%y %i/%C@/%s %P\0' 2>/dev/null; true"
_PACK = "tar -c --ignore-failed-read --hard-dereference --no-recursion --null -T - 2>/dev/null"
_UNPACK = "tar -x --touch --no-same-owner"
_IGNORED = "git check-ignore -z --stdin 2>/dev/null"
_CACHE = re.compile(r"(^|/)(__pycache__|\.pytest_cache|\.tox)/|\.py[co]$")
_TESTS = re.compile(r"^(test|testing|bin/test)(/|$)|(^|/)tests(/|$)")
# A test runner, an installer, Git or Python loads these files without being asked to.
_SETTINGS = re.compile(
    r"""(^|/)(conftest\.py | \.?pytest\.(ini|toml) | tox\.(ini|toml) | \.git\w*
        | (site|user)customize(\.[^/]*)? | [^/]*\.(pth|egg-info|dist-info))(/|$)
        | ^(setup\.(py|cfg) | pyproject\.toml)(/|$)""",
    re.VERBOSE | re.IGNORECASE,
)


class UndeliverableChanges(Exception):
    """The agent left its files in a state that cannot be carried over."""


class FileState(NamedTuple):
    """What is recorded of a file, to tell later whether the agent changed it."""

    kind: str
    """As `find` has it: f for a regular file, l for a link."""
    stamp: str
    """The inode, the time of the last change and the size. Any write alters it."""


Listing = dict[str, FileState]


@dataclass(frozen=True)
class Changes:
    """The paths that the agent changed: those carried over, and those left out."""

    written: list[str]
    removed: list[str]
    left_out: list[str]


def list_files(sandbox: Sandbox) -> Listing:
    output = _run(sandbox, _LIST, b"", "the files are too many to list")
    rows = (row.split(" ", 2) for row in _split(output))
    return {path: FileState(kind, stamp) for kind, stamp, path in rows}


def carry_over(edited: Sandbox, before: Listing, fresh: Sandbox, plan: TestPlan) -> Changes:
    after = list_files(edited)
    changed = sorted(
        path
        for path in before.keys() | after.keys()
        if before.get(path) != after.get(path) and not _CACHE.search(path)
    )
    ignored = _split(fresh.run(["sh", "-c", _IGNORED], _join(changed), INTERNAL_LIMITS).output)
    unwanted = {path.removeprefix("./") for path in ignored} - {*plan.gold_files}
    changes = _select([path for path in changed if path not in unwanted], before, after, plan)
    clash = "the changes do not fit a fresh copy"
    if changes.removed:
        _run(fresh, "xargs -0 rm -f --", _join(changes.removed), clash)
    if changes.written:
        archive = _run(edited, _PACK, _join(changes.written), "the changed files are too large")
        _run(fresh, _UNPACK, archive, clash)
    return changes


def _select(changed: list[str], before: Listing, after: Listing, plan: TestPlan) -> Changes:
    links = tuple(f"{path}/" for path, entry in before.items() if entry.kind == "l")
    modules = {_top_module(path) for path in before}

    def counts(path: str) -> bool:
        if path in after and after[path].kind != "f":
            return False
        if path in plan.test_files or f"{path}/".startswith(links):
            return False
        if path in plan.gold_files:
            return True
        # A new top-level module could replace one that the test runner imports.
        is_new_module = path.endswith((".py", ".so")) and _top_module(path) not in modules
        return not (is_new_module or _TESTS.search(path) or _SETTINGS.search(path))

    changes = Changes([], [], [])
    for path in changed:
        kept = changes.written if path in after else changes.removed
        (kept if counts(path) else changes.left_out).append(path)
    return changes


def _top_module(path: str) -> tuple[str, ...]:
    parts = tuple(path.split("/", 2))
    return parts[:2] if parts[0] in ("src", "lib") else parts[:1]


def _run(sandbox: Sandbox, script: str, stdin: bytes, otherwise: str) -> bytes:
    result = sandbox.run(["sh", "-c", script], stdin, INTERNAL_LIMITS)
    if not result.ok or result.omitted:
        raise UndeliverableChanges(otherwise)
    return result.output


def _join(paths: Iterable[str]) -> bytes:
    """With ./ in front, no name reads as an option or a pattern."""
    return b"".join(b"./%b\0" % os.fsencode(path) for path in paths)


def _split(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]
