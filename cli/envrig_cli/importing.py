"""`import`: a corpus of google-research/envharness, as a curriculum."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from envrig_cli import flags, output
from envrig_cli.flags import flag
from envrig_common.wording import count
from envrig_rigger.importing import ImportedCorpus

_VERSION = 1


def import_(
    file: Annotated[Path, typer.Argument(metavar="CORPUS", help="Its JSON Lines file.")],
    *,
    out: Annotated[Path, flag("out", "The folder to write.", "DIR")],
    env: Annotated[str, flag("env", "The environment of its tasks.", "NAME")] = "alfworld",
    as_json: flags.Json = False,
) -> None:
    """Turn a corpus of google-research/envharness into a curriculum."""
    corpus = ImportedCorpus.read(file, env)
    corpus.write(out)
    if as_json:
        counts = {"entries": len(corpus.entries), "harnesses": len(corpus.harnesses)}
        omissions = list(map(dataclasses.asdict, corpus.omissions))
        output.print_json({"version": _VERSION, "env": env, **counts, "omissions": omissions})
        return
    for omission in corpus.omissions:
        output.say(f"Line {omission.line}, {omission.task}", "yellow")
        output.say(f"  Left out: {omission.what}")
    staged = sum(name is not None for _, name in corpus.entries)
    output.say(f"{count(len(corpus.entries), 'task')} in the curriculum, {staged} with a Stage.")
    output.say(f"To draw from it: envrig up {env} --curriculum {out}")
