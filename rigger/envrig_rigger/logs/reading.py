"""Finds the records under a path, and reads each by itself, so that a bad one costs no other."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from envrig import SetupError
from envrig.harness.legs import spell_location
from envrig_common.json_lines import decode_lines, read_text, well_formed
from envrig_rigger.logs import harbor
from envrig_rigger.logs.chats import MESSAGE_KEYS, ChatRecord
from envrig_rigger.logs.episode import RESPOND, LoggedEpisode, play_of
from envrig_rigger.observe.routes import Route
from envrig_rigger.records import TaskRecord

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_Reader = Callable[[str], LoggedEpisode]


@dataclass
class Logs:
    """The episodes that could be read, and for each other record's place why it could not."""

    passing_reward: float
    episodes: list[LoggedEpisode] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)

    def records(self, speaks: Route | None = RESPOND) -> list[TaskRecord]:
        """One for each task and seed, however its episodes open."""
        records: dict[tuple[str, int], TaskRecord] = {}
        for episode in self.episodes:
            key = episode.task, episode.seed
            record = records.setdefault(key, TaskRecord(*key))
            record.bare.traces.append(episode.trace(self.passing_reward, speaks))
            if episode.reference is not None and not record.references:
                record.references.append(play_of(episode.reference, speaks))
        return list(records.values())


def read_logs(paths: Sequence[Path], passing_reward: float = 1) -> Logs:
    """Raises SetupError if there is no episode to read."""
    logs = Logs(passing_reward)
    for place, read in _at(paths):
        try:
            logs.episodes.append(read(place))
        except (OSError, RecursionError, TypeError, ValueError) as error:
            logs.unreadable[place] = _reason(error)
    if not logs.episodes:
        place, reason = next(iter(logs.unreadable.items()), (str(paths[0]), "it has no record"))
        forms = "give Harbor's job folder, or JSON or JSON Lines with messages, task_id and reward"
        raise SetupError(f"no episode can be read. {place}: {reason}; {forms}")
    return logs


def _at(paths: Sequence[Path]) -> Iterator[tuple[str, _Reader]]:
    for path in dict.fromkeys(paths):
        if path.is_dir():
            prefix = f"{path}/" if paths[1:] else ""
            yield from ((prefix + place, read) for place, read in _in_folder(path))
        else:
            yield from _in_file(path, str(path) if paths[1:] else path.name)


def _in_folder(folder: Path) -> Iterator[tuple[str, _Reader]]:
    holders = {folder, *(path.parent for path in folder.rglob("agent") if path.is_dir())}
    holders |= {path.parent for path in folder.rglob(harbor.RESULT)}
    trials = set(filter(harbor.is_trial, holders))
    # What lies within a trial, such as a step's folder or an agent's own files, is no trial.
    for trial in sorted(trial for trial in trials if trials.isdisjoint(trial.parents)):
        place = str(trial.relative_to(folder)) if trial != folder else folder.resolve().name
        yield place, functools.partial(harbor.read_trial, trial)
    for file in () if trials else sorted(folder.rglob("*")):
        if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and file.is_file():
            yield from _in_file(file, str(file.relative_to(folder)))


def _in_file(file: Path, name: str) -> Iterator[tuple[str, _Reader]]:
    """A record's place is its line in JSON Lines, and its index from 0 in a list."""
    text = ""
    try:
        whole = json.loads(text := read_text(file))
    except (OSError, RecursionError, ValueError) as error:
        if not text.strip() or text.lstrip().startswith(("[\n", "[{", "[ ", "[\r", "{\n", "{\r")):
            yield name, functools.partial(_of, error)
            return
        for number, value in decode_lines(text):
            yield f"{name}:{number}", functools.partial(_of, value)
        return
    if isinstance(whole, dict) and not _is_record(whole):
        lists = (rows for rows in whole.values() if isinstance(rows, list))
        whole = next((rows for rows in lists if any(map(_is_record, rows))), whole)
    if isinstance(whole, list):
        yield from ((f"{name}[{n}]", functools.partial(_of, row)) for n, row in enumerate(whole))
    else:
        yield name, functools.partial(_of, whole)


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in MESSAGE_KEYS)


def _of(fields: Any, place: str) -> LoggedEpisode:
    if isinstance(fields, Exception):
        raise fields
    if not isinstance(fields, dict):
        raise ValueError("it is no JSON object")
    return ChatRecord.model_validate(well_formed(fields)).episode(place)


def _reason(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return ": ".join(filter(None, [spell_location(first["loc"]), first["msg"]]))
    if isinstance(error, OSError):
        return f"cannot read {Path(error.filename or '').name}: {error.strerror}"
    if isinstance(error, UnicodeError):
        return "it is not UTF-8 text"
    return (
        f"it is no valid JSON: {error}" if isinstance(error, json.JSONDecodeError) else str(error)
    )
