"""`audit`: finds tasks whose verifier is weak."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envrig_cli import flags, output
from envrig_cli.access import Calling
from envrig_cli.flags import flag
from envrig_cli.progress import show_progress
from envrig_cli.running import run_async
from envrig_cli.target import Reaching, reach
from envrig_common.files import replace_file
from envrig_common.wording import count

if TYPE_CHECKING:
    from envrig_rigger.audit.findings import Audit, AuditedTask


def audit(
    envs: Annotated[str | None, typer.Argument(metavar="[ENV]", help=flags.ENV_HELP)] = None,
    *,
    task: Annotated[list[str] | None, flag("task", "Audit this task; repeatable.", "ID")] = None,
    split: Annotated[str | None, flag("split", "Only this split's tasks.", "NAME")] = None,
    tasks: Annotated[
        int | None, flag("tasks", "Draw this many tasks, by --seed. [default: all]", "N", min=1)
    ] = None,
    random: Annotated[int, flag("random", "Random rollouts of each task.", "N", min=0)] = 3,
    repeats: Annotated[int, flag("repeats", "Plays of the same actions.", "N", min=1)] = 3,
    no_cheats: Annotated[bool, flag("no-cheats", "Try no cheats in a shell.")] = False,
    seed: flags.Seed = 0,
    concurrency: Annotated[int, flag("concurrency", "Tasks at once.", "N", min=1)] = 4,
    out: Annotated[Path | None, flag("out", "Also write the JSON here.", "FILE")] = None,
    reaching: Reaching,
    access: Calling,
    as_json: flags.Json = False,
) -> None:
    """Find tasks whose verifier passes too much, fails its own solution, or wavers.

    `rig --audit FILE` skips them. The exit status is 1 if every task had a fault.
    """
    from envrig_rigger.audit import checks
    from envrig_rigger.play.evaluation import choose_tasks

    flags.require_writable(out)
    wanted = reaching.target([envs] if envs else [], access)

    async def work() -> "Audit":
        async with reach(wanted) as target:
            client, info, flagged = target.client, target.info, []
            chosen = choose_tasks(await client.tasks(info.name, split), task, tasks, seed)
            with show_progress("tasks") as update:

                def advance(audited: "AuditedTask") -> None:
                    flagged.append(bool(audited.findings))
                    update(len(flagged), len(chosen), f"{sum(flagged)} flagged")

                effort = checks.AuditEffort(random, repeats, seed, cheats=not no_cheats)
                return await checks.audit(
                    client, target.admin, info, chosen, effort, concurrency, advance
                )

    found = run_async(work())
    if as_json:
        output.print_json(found.model_dump())
    else:
        _report(found)
    if out:
        replace_file(out, found.model_dump_json(indent=1) + "\n")
    if all(audited.faults for audited in found.tasks):
        raise typer.Exit(1)


def _report(found: "Audit") -> None:
    for task in found.tasks:
        for finding in task.findings:
            output.say(f"{task.id}  {finding.kind}: {finding.evidence}")
        for fault in dict.fromkeys(task.faults):
            output.say(f"{task.id}  not fully audited: {fault}", "yellow")
    for cheat in found.cheats:
        fallen = [task.id for task in found.tasks if any(f.cheat == cheat for f in task.findings)]
        output.say(f"The cheat `{cheat}` passes {', '.join(fallen) or 'no task'}.")
    flagged = sum(bool(task.findings) for task in found.tasks)
    output.say(f"{found.env}: {flagged} of {count(len(found.tasks), 'task')} flagged", "bold")
    if not found.has_reference:
        output.remark("It has no expert or reference solution, so no false negative can show.")
    elif lacking := sum(not task.has_reference for task in found.tasks):
        output.remark(f"No false negative can show for {count(lacking, 'task')} with no reference.")
