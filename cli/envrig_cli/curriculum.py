"""`curriculum`: shows what a running proxy draws from, or replaces that."""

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
from envrig_common import curriculum_notes
from envrig_common.wording import count

_ENTRIES_SHOWN = 40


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

    async def work() -> admin.Curriculum:
        async with AdminConnection(address, access.credentials()[1]) as proxy:
            try:
                name = await _load(proxy, folder, env) if folder else env or ""
                return await proxy.curriculum(name)
            except RequestError as error:
                if error.code == "UNIMPLEMENTED":
                    raise SetupError(
                        f"{address} is no proxy's admin address; pass --admin"
                    ) from None
                raise

    found = run_async(work())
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


def _described(curriculum: admin.Curriculum) -> dict[str, Any]:
    entries = [
        {
            "task": entry.task,
            "seed": entry.seed,
            "harness_digest": entry.harness or None,
            "share": share,
            "notes": curriculum_notes.EntryNotes.of(entry).model_dump()
            if entry.notes_json
            else None,
        }
        for entry, share in curriculum_notes.shares(curriculum)
    ]
    return {
        "env": curriculum.env,
        "curriculum_version": curriculum.version,
        "bare_share": curriculum_notes.bare_share(curriculum),
        "splits": list(curriculum.splits),
        "skipped_tasks": list(curriculum.skipped_tasks),
        "entries": entries,
    }


def _show(curriculum: admin.Curriculum) -> None:
    bare = f"{curriculum_notes.bare_share(curriculum):.0%} of draws are bare and uniform."
    output.say(f"{curriculum.env}, version {curriculum.version}: {bare}")
    if rows := [curriculum_notes.cells(*pair) for pair in curriculum_notes.shares(curriculum)]:
        output.table([curriculum_notes.HEADINGS, *rows[:_ENTRIES_SHOWN]])
    if hidden := len(rows[_ENTRIES_SHOWN:]):
        output.say(f"--json lists {count(hidden, 'more task')}.", "dim")
