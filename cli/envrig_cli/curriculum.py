"""`curriculum`: shows what a running proxy draws from, or replaces that."""

from pathlib import Path
from typing import Annotated, Any

import typer

from envrig import RequestError, SetupError, _address
from envrig._admin import Admin
from envrig.v1 import admin_pb2 as admin
from envrig_cli import flags, output
from envrig_cli.access import Calling
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_rigger.words import count

_ENTRIES_SHOWN = 40


def curriculum(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="Put this output of `rig` in force.")
    ] = None,
    *,
    address: Annotated[str, flag("admin", "The proxy's admin address.", "ADDR")] = _address.ADMIN,
    env: flags.EnvName = None,
    access: Calling,
    as_json: flags.Json = False,
) -> None:
    """Show a running proxy's curriculum, or replace it with the output of `rig`."""

    async def work() -> admin.Curriculum:
        async with Admin(address, access.credentials()[1]) as proxy:
            try:
                return await proxy.curriculum(await _load(proxy, folder) if folder else env or "")
            except RequestError as error:
                if error.code == "UNIMPLEMENTED":
                    raise SetupError(
                        f"{address} is no proxy's admin address; pass --admin"
                    ) from None
                raise

    described = _described(run_async(work()))
    if as_json:
        output.print_json(described)
    else:
        _show(described)


async def _load(proxy: Admin, folder: Path) -> str:
    from envrig._rigged import read_rigged

    rigged = read_rigged(folder)
    for loaded in rigged.harnesses:
        await proxy.put_harness(loaded.document.text, loaded.document.source, unlisted=True)
    await proxy.put_curriculum(rigged.curriculum)
    return rigged.curriculum.env


def _described(curriculum: admin.Curriculum) -> dict[str, Any]:
    from envrig_rigger.live.tracks import EntryNotes

    total = sum(entry.weight for entry in curriculum.entries)
    entries = [
        {
            "task": entry.task,
            "seed": entry.seed,
            "harness_digest": entry.harness or None,
            "share": (1 - curriculum.bare_share) * entry.weight / (total or 1),
            "notes": EntryNotes.of(entry).model_dump() if entry.notes_json else None,
        }
        for entry in sorted(curriculum.entries, key=lambda entry: -entry.weight)
    ]
    return {
        "env": curriculum.env,
        "curriculum_version": curriculum.version,
        "bare_share": curriculum.bare_share if total else 1,
        "splits": list(curriculum.splits),
        "skipped_tasks": list(curriculum.skipped_tasks),
        "entries": entries,
    }


def _show(described: dict[str, Any]) -> None:
    entries = described["entries"]
    output.say(
        f"{described['env']}, version {described['curriculum_version']}: "
        f"{described['bare_share']:.0%} of draws are bare and uniform."
    )
    rows = [["Task", "Draws", "State", "Lately", "Harness"]]
    for entry in entries[:_ENTRIES_SHOWN]:
        notes, digest = entry["notes"] or {}, entry["harness_digest"]
        lately = f"{notes['successes']} of {notes['trials']}" if notes.get("trials") else "-"
        harness = notes.get("description") or (digest[:19] if digest else "none")
        rows.append(
            [entry["task"], f"{entry['share']:.1%}", notes.get("state", "-"), lately, harness]
        )
    if entries:
        output.table(rows)
    if hidden := len(entries[_ENTRIES_SHOWN:]):
        output.say(f"--json lists {count(hidden, 'more task')}.", "dim")
