"""`compare`: which of two labelled runs did better, and on which tasks."""

from pathlib import Path
from typing import Annotated, Any

import typer

from envrig import SetupError
from envrig.transport.admin import AdminConnection
from envrig.v1 import admin_pb2 as admin
from envrig_cli import flags, output
from envrig_cli.access import Calling
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_common.config import STORE
from envrig_common.wording import count
from envrig_rigger.observe import comparison
from envrig_rigger.play.runner import require_proxy

_VERSION = 1
_TASKS_SHOWN = 10
Runs = list[list[admin.Trajectory]]


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help="The --label of one run.")],
    second: Annotated[str, typer.Argument(metavar="B", help="That of the other.")],
    *,
    store: Annotated[
        str | None, flag("store", f"Read this store. [default: {STORE}]", "FILE")
    ] = None,
    address: Annotated[str | None, flag("admin", "Ask this running proxy.", "ADDR")] = None,
    env: flags.EnvName = None,
    access: Calling,
    as_json: flags.Json = False,
) -> None:
    """Give the paired difference of two labelled runs, B less A, and the tasks that changed."""
    if store and address:
        raise SetupError("give only one of --store and --admin")
    if not (first and second):
        raise SetupError("a label cannot be empty")
    wanted = [admin.ListTrajectoriesRequest(env=env, label=label) for label in (first, second)]
    if address:
        runs = run_async(_from_proxy(address, access, wanted))
    else:
        runs = _from_store(Path(store or STORE), wanted)
    for label, run in zip((first, second), runs, strict=True):
        if not run:
            raise SetupError(f"no episode{f' of {env}' * bool(env)} has the label {label!r}")
    if len(envs := sorted({head.env for run in runs for head in run})) > 1:
        raise SetupError(f"choose an environment with --env: {', '.join(envs)}")
    found = comparison.compare(*runs)
    if not found.same_harnesses:
        output.warn("the two runs were not under the same harnesses")
    if not found.same_environment:
        output.warn("the environment's code, options or tasks changed between these episodes")
    if as_json:
        head = {"version": _VERSION, "env": envs[0], "labels": [first, second]}
        output.print_json(head | _described(found))
    else:
        _show(found, envs[0], first, second)


def _from_store(path: Path, wanted: list[admin.ListTrajectoriesRequest]) -> Runs:
    from envrig_server.store.reader import open_reader

    with open_reader(path) as reader:
        for request in wanted:
            reader.require_label(request.label)
        return [[head for _, head in reader.episodes(r)] for r in wanted]


async def _from_proxy(
    address: str, access: Calling, wanted: list[admin.ListTrajectoriesRequest]
) -> Runs:
    async with AdminConnection(address, access.credentials()[1]) as proxy:
        await require_proxy(proxy)
        return [[head async for head in proxy.trajectories(r)] for r in wanted]


def _described(found: comparison.Comparison) -> dict[str, Any]:
    return {
        "tasks": len(found.tasks),
        "unpaired_tasks": found.unpaired,
        "success_rates": found.rates,
        "difference": found.difference,
        "interval": found.interval,
        "faults": found.faults,
        "marks": found.marks,
        "changed": [
            {"task": task.task, "successes": [task.first.wins, task.second.wins]}
            | {"trials": [task.first.total, task.second.total]}
            for task in found.tasks
            if task.change
        ],
    }


def _show(found: comparison.Comparison, env: str, first: str, second: str) -> None:
    low, high = found.interval
    verdict = (
        f"{second if low > 0 else first} is better" if low * high > 0 else "no clear difference"
    )
    output.say(f"{env}, {count(len(found.tasks), 'task')}: {verdict}", "bold")
    for label, rate, faults in zip((first, second), found.rates, found.faults, strict=True):
        unscored = f"; {count(faults, 'fault')}, not scored" * bool(faults)
        output.say(f"  {label:{max(len(first), len(second))}}  {rate:.1%}{unscored}")
    interval = f"95% interval {low * 100:+.1f} to {high * 100:+.1f}"
    output.say(f"  {second} less {first}: {found.difference * 100:+.1f} points, {interval}")
    if found.unpaired:
        output.say(
            f"  Left out: {count(found.unpaired, 'task')} with no verdict in both.", "yellow"
        )
    if rows := [[mark, f"{a:.1%}", f"{b:.1%}"] for mark, (a, b) in found.marks.items()]:
        output.say()
        output.table([["Rollouts with the mark", first, second], *rows])
    better = [task for task in reversed(found.tasks) if task.change > 0]
    worse = [task for task in found.tasks if task.change < 0]
    for word, tasks in (("Better", better), ("Worse", worse)):
        if tasks:
            output.say()
            rows = [[task.task, str(task.first), str(task.second)] for task in tasks[:_TASKS_SHOWN]]
            output.table([[f"{word} on {count(len(tasks), 'task')}", first, second], *rows])
        if hidden := len(tasks[_TASKS_SHOWN:]):
            output.say(f"--json lists {hidden} more.", "dim")
