"""`demo`: `stress` or `rig`, on a built-in environment and a built-in agent with flaws."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import typer

from envrig_cli import flags, output, rig, stress
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_cli.target import TargetFlags

_TASK_COUNT = 10


@dataclass(frozen=True)
class _Demo:
    """What one demo rigs, and how it introduces that."""

    introduction: str
    env: str
    policy: str
    budget: int
    options: tuple[str, ...] = ()


_DEMOS = {
    "babyai": _Demo(
        f"A scripted novice plays {_TASK_COUNT} BabyAI tasks through a proxy.",
        "babyai",
        "envrig_adapters.babyai:Novice",
        options=("levels=PickupLoc,PickupDist,PutNextLocal",),
        budget=200,
    ),
    "tools": _Demo(
        f"A scripted clerk answers {_TASK_COUNT} tickets at a shop's help desk, by calling tools.\n"
        "It has three planted flaws, of which the rigger is not told: it gives up when a payment\n"
        "answers with an error, forgets a ticket's second request, and does not check an order.",
        "envrig_adapters.desk:Desk",
        "envrig_adapters.desk:Clerk",
        budget=250,
    ),
}


def demo(
    name: Annotated[
        Literal["stress", "tools", "babyai"],
        typer.Argument(
            metavar="[NAME]",
            help="stress: profile a good agent. tools, babyai: rig a help desk, or a grid game.",
        ),
    ] = "stress",
    out: Annotated[
        Path | None, flag("out", "Where to write. [default: a new temporary folder]", "DIR")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Stress or rig a built-in agent that has flaws. It needs no key and no download."""
    out = out or Path(tempfile.mkdtemp(prefix="envrig-demo-"))
    if name == "stress":
        _stress(out, as_json)
    else:
        _rig(_DEMOS[name], out, as_json)


def _stress(out: Path, as_json: bool) -> None:
    from envrig_rigger.perturbations.catalog import BUILT_IN
    from envrig_rigger.stress.job import StressJob

    output.remark(
        "A scripted bookkeeper pays invoices by calling tools, and passes nine tasks in ten.\n"
        "It has habits that these tasks never show, and of which envrig is not told.\n"
    )
    job = StressJob(
        policy="envrig_adapters.payables:Bookkeeper",
        out=out,
        perturbations=list(BUILT_IN.values()),
        task_count=_TASK_COUNT,
        rollouts=3,
        concurrency=128,
    )
    profile = run_async(stress.run_job(TargetFlags(envs=["payables"]), job))
    if as_json:
        output.print_json(profile.to_json())
    else:
        stress.show(profile)


def _rig(chosen: _Demo, out: Path, as_json: bool) -> None:
    from envrig_rigger.offline.job import OfflineJob

    output.remark(
        f"{chosen.introduction}\nThe rigger watches, finds its weaknesses, and reshapes each task "
        "that is too easy or too hard.\n"
    )
    job = OfflineJob(
        policy=chosen.policy,
        out=out,
        task_count=_TASK_COUNT,
        budget=chosen.budget,
        concurrency=128,
        env_options=chosen.options,
    )
    target = TargetFlags(envs=[chosen.env], options=list(chosen.options))
    results = run_async(rig.run_job(target, job))
    if as_json:
        output.print_json(results.summary() | {"out": str(out)})
    else:
        rig.show(results, out)
