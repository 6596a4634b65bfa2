"""`curriculum`: shows what a running proxy draws from, or replaces that."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from envrig import RequestError, SetupError
from envrig.transport import addresses
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_cli import flags, output
from envrig_cli.access import Calling
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_common.steering.bans import bans_of
from envrig_common.steering.messages import of_environment
from envrig_common.steering.shares import DrawnEntry, shares

_ENTRIES_SHOWN = 40
_HEADINGS = ("Task", "Draws", "State", "Lately", "Harness")


@dataclass(frozen=True)
class _Drawn:
    """What a proxy draws for one environment, by its curriculum and its steering."""

    curriculum: admin.Curriculum
    bare_share: float
    entries: list[DrawnEntry]
    harness_names: dict[str, str]
    problem: str


def curriculum(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Put this output of `rig` in force.")
    ] = None,
    *,
    address: Annotated[str, flag("admin", "The proxy's admin address.", "ADDR")] = addresses.ADMIN,
    env: flags.EnvName = None,
    access: Calling,
    as_json: flags.Json = False,
) -> None:
    """Show a running proxy's curriculum, or replace it with the output of `rig`."""

    async def work() -> _Drawn:
        async with AdminConnection(address, access.credentials()[1]) as proxy:
            try:
                name = await _load(proxy, folder, env) if folder else env or ""
                return await _read(proxy, name)
            except RequestError as error:
                if error.code == "UNIMPLEMENTED":
                    raise SetupError(
                        f"{address} is no proxy's admin address; pass --admin"
                    ) from None
                raise

    found = run_async(work())
    if found.problem:
        output.warn(f"the last good steering stays in force:\n{found.problem}")
    if as_json:
        output.print_json(_described(found))
    else:
        _show(found)


async def _load(proxy: AdminConnection, folder: Path, env: str | None) -> str:
    from envrig_common.rigger_output import read_rigger_output

    rigged = read_rigger_output(folder)
    rigged.curriculum.env = env or rigged.curriculum.env
    for loaded in rigged.harnesses:
        await proxy.put_harness(loaded.document.text, loaded.document.source, unlisted=True)
    await proxy.put_curriculum(rigged.curriculum)
    return rigged.curriculum.env


async def _read(proxy: AdminConnection, env: str) -> _Drawn:
    curriculum, state = await proxy.curriculum(env), await proxy.steering()
    digests = {pin.harness for pin in of_environment(state.steering, curriculum.env).pins}
    if bans_of(state.steering):
        digests |= {entry.harness for entry in curriculum.entries if entry.weight}
    harnesses = {digest: await proxy.harness(digest) for digest in digests if digest}
    names = {digest: harness.name for digest, harness in harnesses.items()}
    drawn = shares(curriculum, state.steering, harnesses.__getitem__)
    return _Drawn(curriculum, *drawn, names, state.problem)


def _described(drawn: _Drawn) -> dict[str, Any]:
    curriculum = drawn.curriculum
    listed = [
        {
            "task": e.task or None,
            "seed": e.seed,
            "harness_digest": e.harness_digest or None,
            "share": e.share,
        }
        | ({} if e.task else {"tag": e.tag or None})
        | ({} if e.is_pinned else {"notes": e.notes and e.notes.model_dump()})
        for e in drawn.entries
    ]
    pins = sum(entry.is_pinned for entry in drawn.entries)
    return {
        "env": curriculum.env,
        "curriculum_version": curriculum.version,
        "bare_share": drawn.bare_share,
        "splits": list(curriculum.splits),
        "skipped_tasks": list(curriculum.skipped_tasks),
        "pins": listed[:pins],
        "entries": listed[pins:],
    }


def _show(drawn: _Drawn) -> None:
    def cells(entry: DrawnEntry) -> list[str]:
        notes, digest = entry.notes, entry.harness_digest
        lately = f"{notes.successes} of {notes.trials}" if notes and notes.trials else "-"
        name = (notes and notes.harness) or drawn.harness_names.get(digest) or digest[:19]
        harness = ": ".join(filter(None, [name, entry.description])) or "none"
        return [entry.tasks, f"{entry.share:.1%}", entry.state or "-", lately, harness]

    bare = f"{drawn.bare_share:.0%} of draws are bare and uniform."
    output.say(f"{drawn.curriculum.env}, version {drawn.curriculum.version}: {bare}")
    if rows := list(map(cells, drawn.entries)):
        output.table([_HEADINGS, *rows[:_ENTRIES_SHOWN]])
    if hidden := len(rows[_ENTRIES_SHOWN:]):
        output.say(f"--json lists {hidden} more.", "dim")
