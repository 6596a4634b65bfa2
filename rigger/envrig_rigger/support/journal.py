"""Remembers what a run has paid for, so that the same command can resume it.

A resumed run starts from the beginning and makes the same decisions, but finds the answers here.
"""

import fcntl
import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from envrig import SetupError
from envrig_common.files import append_whole
from envrig_common.json_lines import decode_lines

VERSION = 2
T = TypeVar("T")


class Journal:
    """JSON Lines: a header with the run's settings, then a line for each piece of work.

    Version 1 has fewer settings. A run that resumes it adds a second header, with the rest.
    """

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self._path = path
        self.values: dict[str, Any] = {}
        self.rollouts = 0
        self.tokens = {"policy": 0, "designer": 0}
        self._settings = json.loads(json.dumps(settings))
        self._has_all_settings = True
        self._file = path.open("a+b", buffering=0)
        try:
            self._lock()
            self._load()
        except BaseException:
            self._file.close()
            raise

    def put(self, key: str | None, value: Any = None, **costs: int) -> None:
        """Keeps a value, and what it cost in `rollouts`, `policy` tokens or `designer` tokens."""
        entry = {"key": key, "value": value} | {name: n for name, n in costs.items() if n}
        self._append(entry)
        self._apply(entry)

    def keep_settings(self) -> None:
        """Records any that the journal lacks, once its run is known to be this one."""
        if not self._has_all_settings:
            self._append({"version": VERSION, "settings": self._settings})
            self._has_all_settings = True

    def refusal(self, changed: list[str]) -> SetupError:
        return SetupError(
            f"{self._path.parent} holds a run that differs in: {', '.join(changed)}. "
            "Repeat its command to resume it, or choose another --out"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._file.close()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another run is writing to {self._path.parent}") from None

    def _load(self) -> None:
        self._file.seek(0)
        content = self._file.read()
        # Whatever follows the last line break was cut short by a kill.
        whole = content[: content.rfind(b"\n") + 1]
        entries = [self._checked(entry, n) for n, entry in decode_lines(whole.splitlines())]
        headers = [*entries[:1], *(entry for entry in entries[1:] if "version" in entry)]
        for header in headers:
            self._check_version(header)
        if not any(entry.get("scored") or entry.get("designer") for entry in entries):
            # Nothing came of it, probably because of a mistake since mended, so start afresh.
            self._file.truncate(0)
            self._append({"version": VERSION, "settings": self._settings})
            return
        self._check_settings(headers[-1].get("settings", {}))
        self._file.truncate(len(whole))
        for entry in entries[1:]:
            self._apply(entry)

    def _checked(self, entry: Any, number: int) -> dict[str, Any]:
        if not isinstance(entry, dict):
            fix = "delete that line to resume without it, or choose another --out"
            raise SetupError(f"{self._path}:{number} is damaged; {fix}")
        return entry

    def _check_version(self, header: dict[str, Any]) -> None:
        if "version" not in header:
            raise SetupError(f"{self._path} is no journal of envrig's; choose another --out")
        if header["version"] not in range(1, VERSION + 1):
            versions = f"has version {header['version']}, and this envrig reads {VERSION}"
            raise SetupError(f"{self._path} {versions}; upgrade envrig")

    def _check_settings(self, then: dict[str, Any]) -> None:
        now = self._settings
        if changed := [name for name in now if then.get(name, now[name]) != now[name]]:
            raise self.refusal(changed)
        self._has_all_settings = then.keys() >= now.keys()

    def _apply(self, entry: dict[str, Any]) -> None:
        if entry.get("key") is not None:
            self.values[entry["key"]] = entry.get("value")
        self.rollouts += entry.get("rollouts", 0)
        for spender in self.tokens:
            self.tokens[spender] += entry.get(spender, 0)

    def _append(self, entry: dict[str, Any]) -> None:
        append_whole(self._file, json.dumps(entry, separators=(",", ":")).encode() + b"\n")


def open_journal(journal: Path, settings: dict[str, Any], summary: str = "") -> Journal:
    """A run that will write a `summary` refuses a folder with one, or a report, of another's."""
    folder = journal.parent
    try:
        taken = [name for name in (summary, "report.html") if (folder / name).exists()]
        if summary and taken and not journal.exists():
            raise SetupError(f"{folder} has a {taken[0]} already; choose another --out")
        (folder / "harnesses").mkdir(parents=True, exist_ok=True)
        return Journal(journal, settings)
    except OSError as error:
        raise SetupError(f"cannot write to {folder}: {error.strerror}") from None


async def remember(journal: Journal | None, key: str, work: Callable[[], Awaitable[T]]) -> T:
    """The JSON value that some free work gives. With a journal, the work is done only once."""
    if journal is None:
        return await work()
    if key not in journal.values:
        journal.put(key, await work())
    return cast("T", journal.values[key])
