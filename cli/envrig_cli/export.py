"""`export`: recorded episodes, or checked solutions, as JSON Lines or a folder of ATIF."""

import datetime
import hashlib
import itertools
import json
import math
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, TextIO

from envrig import SetupError
from envrig.errors import suggest
from envrig.v1 import admin_pb2 as admin
from envrig_cli import flags, output
from envrig_cli.flags import flag
from envrig_common import private_paths
from envrig_common.config import STORE
from envrig_common.files import replacing, writing_errors
from envrig_common.wording import count

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_ATIF = "atif"


def export(
    store: flags.Store = STORE,
    # It is no Path, which would lose the slash that marks a folder.
    out: Annotated[
        str | None,
        flag("out", "Write here; ATIF also to a folder, DIR/. [default: standard output]", "FILE"),
    ] = None,
    env: Annotated[str, flag("env", "Only this environment's episodes.", "NAME")] = "",
    task: Annotated[str, flag("task", "Only this task's.", "ID")] = "",
    harness: Annotated[
        str, flag("harness", "Only this harness's, by name or digest.", "NAME")
    ] = "",
    group: Annotated[str, flag("group", "Only this group's.", "NAME")] = "",
    label: Annotated[str, flag("label", "Only those of this labelled run.", "NAME")] = "",
    since: Annotated[
        str | None,
        flag("since", "Only those that opened from then on: ISO 8601, or as 2h.", "TIME"),
    ] = None,
    until: Annotated[str | None, flag("until", "Only those that opened before.", "TIME")] = None,
    bare: Annotated[bool, flag("bare", "Only those with no harness.")] = False,
    harnessed: Annotated[bool, flag("harnessed", "Only those under a harness.")] = False,
    marks: Annotated[
        list[str] | None, flag("mark", "Only those with this mark; repeatable.", "NAME")
    ] = None,
    without_marks: Annotated[
        list[str] | None, flag("without-mark", "Only those without it; repeatable.", "NAME")
    ] = None,
    chat: Annotated[
        bool, flag("chat", "Only successes that may be trained on, as chats for fine-tuning.")
    ] = False,
    corrections: Annotated[
        bool, flag("corrections", "Failures' decisive steps, as pairs with a better call.")
    ] = False,
    replay: Annotated[
        str | None,
        flag("replay", "With --corrections, start this environment to prove them.", "ENV"),
    ] = None,
    data: flags.Data = None,
    option: flags.Options = None,
    form: Annotated[
        str | None,
        flag(
            "format",
            "For chats or pairs: openai, the default, or trl. For episodes: atif, Harbor's format.",
            "NAME",
        ),
    ] = None,
    distinct: Annotated[bool, flag("distinct", "Write each chat or pair only once.")] = False,
    solutions: Annotated[
        Path | None, flag("solutions", "With --chat, this output of `solve`, and no store.", "FILE")
    ] = None,
    as_json: Annotated[bool, flag("json", "Changes nothing: it is always JSON Lines.")] = True,
) -> None:
    """Write a store's episodes as JSON Lines, also while its proxy runs.

    Times are in UTC unless they name a zone. The replays that envrig played as checks come only
    with --group envrig:check. --out is replaced only by a whole export that is not empty.
    """
    from envrig_server.store import preferences
    from envrig_server.store.atif import as_atif
    from envrig_server.store.chats import FORMATS, chat_of, successes
    from envrig_server.store.export import Selection, exported, selected
    from envrig_server.store.reader import open_reader

    if form and form not in (names := [*FORMATS, _ATIF]):
        raise SetupError(f"--format takes {', '.join(names[:-1])} or {names[-1]}, not {form!r}")
    if form == _ATIF and (chat or corrections or solutions or distinct):
        others = "--chat, --corrections, --solutions or --distinct"
        raise SetupError(f"--format atif writes whole episodes, and does not go with {others}")
    if (distinct or form in FORMATS) and not (chat or corrections):
        given = "--distinct" if distinct else f"--format {form}"
        raise SetupError(f"{given} goes with --chat or --corrections")
    if replay and not corrections:
        raise SetupError("--replay goes with --corrections")
    if bare and harnessed:
        raise SetupError("give only one of --bare and --harnessed")
    path = None if out is None else Path(out)
    folder = path if form == _ATIF and _is_folder(out) else None
    if not folder:
        flags.require_writable(path)
    lines_of = FORMATS.get(form or "", FORMATS["openai"])
    left_out, named = Counter[str](), [*(marks or ()), *(without_marks or ())]
    if solutions:
        from envrig_rigger.solutions.output import examples

        if not chat or any(
            [corrections, harness, group, label, since, until, bare, harnessed, *named]
        ):
            raise SetupError("--solutions goes with --chat, and selects by --env and --task alone")
        if path and path.exists() and solutions.exists() and path.samefile(solutions):
            raise SetupError("--out is the --solutions file itself; name another file")
        chats = itertools.starmap(chat_of, examples(solutions, env, task, left_out))
        _write(map(lines_of, chats), path, "solution", distinct, left_out)
        return
    selection = Selection(
        admin.ListTrajectoriesRequest(
            env=env, task=task, harness=harness, group=group, label=label
        ),
        since=_moment("since", since) if since else -math.inf,
        until=_moment("until", until) if until else math.inf,
        harnessed=harnessed if bare or harnessed else None,
        marks=frozenset(marks or ()),
        without_marks=frozenset(without_marks or ()),
    )
    with open_reader(Path(store)) as reader:
        if label:
            reader.require_label(label)
        # A misspelt --without-mark would let through what it was to keep out.
        for mark in named:
            reader.require_mark(mark)
        if env and env not in (known := reader.environments()):
            raise SetupError(f"{store} has no environment {env!r}; {suggest(env, known)}")
        if corrections:
            from envrig_cli.corrections import Corrections

            pairs = Corrections(reader, selection, left_out).find(replay, data, option)
        if corrections and not chat:
            lines_of_pair = preferences.FORMATS[form or "openai"]
            _write(map(lines_of_pair, pairs), path, "episode", distinct, left_out, "correction")
        elif corrections:
            both = preferences.with_successes(pairs, reader, selection, left_out)
            _write(map(lines_of, both), path, "episode", distinct, left_out)
        elif chat:
            episodes = map(lines_of, successes(reader, selection, left_out))
            _write(episodes, path, "episode", distinct, left_out)
        elif form == _ATIF:
            whole = ((e, reader.instructions(e.env)) for e in selected(reader, selection, left_out))
            if folder:
                _write_folder(whole, folder, left_out)
            else:
                _write(([as_atif(*each)] for each in whole), path, "episode", False, left_out)
        else:
            lines = exported(reader, selection, left_out)
            _write(([line] for line in lines), path, "episode", distinct, left_out)


def _is_folder(out: str | None) -> bool:
    return bool(out and (os.fspath(out).endswith("/") or os.path.isdir(out)))


def _moment(name: str, text: str) -> float:
    """Seconds since the epoch. A time with no zone is in UTC, as all that envrig shows."""
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smhd])", text):
        return time.time() - float(age[1]) * _SECONDS[age[2]]
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        forms = "a time such as 2030-01-31T09:00, or an age such as 30m, 2h or 7d"
        raise SetupError(f"--{name} takes {forms}, not {text!r}") from None
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _write(
    episodes: Iterable[Iterable[object]],
    out: Path | None,
    noun: str,
    distinct: bool,
    left_out: Counter[str],
    written_as: str = "",
) -> None:
    """Writes each episode's lines, and says what was left out. An empty export replaces nothing."""
    seen = set[bytes]()

    def is_new(line: str) -> bool:
        known = len(seen)
        seen.add(hashlib.sha256(line.encode()).digest())
        return len(seen) > known

    def write_to(stream: TextIO) -> int:
        written = 0
        for episode in episodes:
            lines = filter(is_new if distinct else None, map(json.dumps, episode))
            if sum(stream.write(f"{line}\n") for line in lines):
                written += 1
            else:
                left_out["with the same chat as another"] += 1
        return written

    def reasons() -> str:
        return _reasons(left_out, noun)

    nothing = f"No {written_as or noun} matches."
    if out:
        with replacing(out) as stream:
            if not (written := write_to(stream)):
                raise SetupError(f"nothing was written to {out}. {reasons() or nothing}")
        output.remark(f"Wrote {count(written, written_as or noun)} to {out}. {reasons()}".rstrip())
        return
    with writing_errors(Path("standard output")):
        written = write_to(sys.stdout)
        sys.stdout.flush()
    if left_out or not written:
        output.remark(reasons() or nothing)


def _write_folder(
    episodes: Iterable[tuple[admin.Trajectory, str]], out: Path, left_out: Counter[str]
) -> None:
    """Writes each episode, which comes with its instructions, as a file of ATIF."""
    from envrig_server.store.atif_folder import AtifFolder

    folder = AtifFolder(out)
    # Episodes hold answers.
    private_paths.remember([out])
    for episode, instructions in episodes:
        folder.add(episode, instructions)
    reasons = _reasons(left_out, "episode")
    if not folder.written:
        raise SetupError(f"nothing was written to {out}. {reasons or 'No episode matches.'}")
    output.remark(f"Wrote {count(folder.written, 'episode')} to {out}. {reasons}".rstrip())


def _reasons(left_out: Counter[str], noun: str) -> str:
    listed = ", ".join(f"{number} {reason}" for reason, number in left_out.most_common())
    return f"Left out {count(left_out.total(), noun)}: {listed}." if left_out else ""
