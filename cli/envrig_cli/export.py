"""`export`: recorded episodes, or checked solutions, as JSON Lines."""

import contextlib
import datetime
import hashlib
import json
import math
import re
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from envrig import SetupError
from envrig.v1 import admin_pb2 as admin
from envrig_cli import flags, output
from envrig_cli.flags import flag
from envrig_common.config import STORE
from envrig_common.wording import count

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def export(
    store: flags.Store = STORE,
    out: Annotated[
        Path | None, flag("out", "Write here. [default: standard output]", "FILE")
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
    chat: Annotated[
        bool, flag("chat", "Only successes that may be trained on, as chats for fine-tuning.")
    ] = False,
    distinct: Annotated[bool, flag("distinct", "With --chat, write each chat only once.")] = False,
    solutions: Annotated[
        Path | None, flag("solutions", "With --chat, this output of `solve`, and no store.", "FILE")
    ] = None,
    as_json: Annotated[bool, flag("json", "Changes nothing: it is always JSON Lines.")] = True,
) -> None:
    """Write a store's episodes as JSON Lines, also while its proxy runs."""
    from envrig_server.store.chats import chat_of, chats
    from envrig_server.store.export import Selection, exported
    from envrig_server.store.reader import open_reader

    if out and out.resolve() == Path(store).resolve():
        raise SetupError("--out is the store itself; name another file")
    if distinct and not chat:
        raise SetupError("--distinct drops duplicate chats, and so goes with --chat")
    if bare and harnessed:
        raise SetupError("give only one of --bare and --harnessed")
    if solutions:
        from envrig_rigger.solutions.output import examples

        if not chat or any([harness, group, label, since, until, bare, harnessed]):
            raise SetupError("--solutions goes with --chat, and selects by --env and --task alone")
        if out and out.resolve() == solutions.resolve():
            raise SetupError("--out is the --solutions file itself; name another file")
        # All are read first, so that a bad line leaves --out as it was.
        lines = [chat_of(*example) for example in examples(solutions, env, task)]
        _write(lines, out, "example", distinct)
        return
    selection = Selection(
        admin.ListTrajectoriesRequest(
            env=env, task=task, harness=harness, group=group, label=label
        ),
        since=_moment("since", since) if since else -math.inf,
        until=_moment("until", until) if until else math.inf,
        harnessed=harnessed if bare or harnessed else None,
    )
    with open_reader(Path(store)) as reader:
        if label:
            reader.require_label(label)
        _write((chats if chat else exported)(reader, selection), out, "episode", distinct)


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


def _write(lines: Iterable[object], out: Path | None, noun: str, distinct: bool) -> None:
    written, duplicates, seen = 0, 0, set[bytes]()
    try:
        with out.open("w") if out else contextlib.nullcontext(sys.stdout) as stream:
            for text in map(json.dumps, lines):
                if distinct:
                    if (digest := hashlib.sha256(text.encode()).digest()) in seen:
                        duplicates += 1
                        continue
                    seen.add(digest)
                stream.write(text + "\n")
                written += 1
    except BrokenPipeError:
        raise  # The reader, such as `head`, has had enough, and click exits quietly.
    except OSError as error:
        raise SetupError(f"cannot write {out or 'the output'}: {error.strerror}") from None
    if out:
        dropped = f", and dropped {count(duplicates, 'duplicate')}" * distinct
        output.remark(f"Wrote {count(written, noun)} to {out}{dropped}.")
