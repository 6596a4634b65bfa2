"""`rig`: finds a policy's weaknesses, and writes harnesses that train them."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envrig import SetupError
from envrig.errors import suggest
from envrig.transport import addresses
from envrig_cli import flags, live, model_flags, output
from envrig_cli.access import Calling, Confining
from envrig_cli.flags import flag
from envrig_cli.progress import show_progress
from envrig_cli.running import run_async
from envrig_cli.solution_flags import Solving
from envrig_cli.target import Reaching, TargetFlags, reach
from envrig_common.wording import count
from envrig_rigger.models.providers import names_model
from envrig_rigger.observe.band import Band
from envrig_rigger.options import LAYER_KINDS, RigOptions

if TYPE_CHECKING:
    from envrig_rigger.offline.job import OfflineJob
    from envrig_rigger.report.results import OfflineResults

_WEAKNESSES_SHOWN = 5
_TASKS_SHOWN = 8

BandFlag = Annotated[str, flag("band", "The success rates to aim for.", "LOW:HIGH")]
Allow = Annotated[str, flag("allow", "The kinds of layer that harnesses may have.", "KINDS")]


def rig(
    *,
    playing: model_flags.Playing,
    confining: Confining,
    out: Annotated[Path | None, flag("out", "Where to write, or the run to resume.", "DIR")] = None,
    is_live: Annotated[
        bool, flag("live", "Follow the trainers at each --admin, and keep their curriculum fresh.")
    ] = False,
    bare_share: Annotated[
        float | None,
        flag("bare-share", "With --live, the least share of bare draws.", "P", min=0.01, max=1),
    ] = None,
    no_expert: Annotated[
        bool, flag("no-expert", "Write no harness that needs the expert.")
    ] = False,
    envs: flags.Envs = None,
    designer: Annotated[
        str, flag("designer", "search, file.py:Class, or a model as for --policy.", "DESIGNER")
    ] = "search",
    designer_rollouts: Annotated[
        int, flag("designer-rollouts", "The most of --budget that a model may spend.", "N", min=0)
    ] = RigOptions.designer_rollouts,
    designer_tokens: Annotated[
        int, flag("designer-tokens", "The most tokens that a model designer may use.", "N", min=1)
    ] = RigOptions.designer_tokens,
    split: Annotated[
        str | None, flag("split", "Only this split's tasks. [default: all not held out]", "NAME")
    ] = None,
    tasks: Annotated[
        int | None, flag("tasks", "Draw this many tasks, by --seed. [default: 20]", "N", min=1)
    ] = None,
    task: Annotated[list[str] | None, flag("task", "Rig this task; repeatable.", "ID")] = None,
    band: BandFlag = "0.2:0.8",
    budget: Annotated[
        int | None,
        flag(
            "budget", "The most rollouts to spend. [default: 150, and 50 a task]", "ROLLOUTS", min=1
        ),
    ] = None,
    weakness: Annotated[
        str | None, flag("weakness", "Target this, and not what is diagnosed.", "TEXT")
    ] = None,
    perturbation: flags.Perturbations = None,
    allow: Allow = "stage,contract,chain",
    candidates: Annotated[
        int, flag("candidates", "The most harnesses to try on a task.", "N", min=1)
    ] = 10,
    allow_held_out: Annotated[bool, flag("allow-held-out", "Rig on held-out tasks.")] = False,
    audit: Annotated[
        Path | None, flag("audit", "Skip the tasks that this `audit --json` flagged.", "FILE")
    ] = None,
    steer: flags.Steer = None,
    seed: flags.Seed = 0,
    concurrency: model_flags.Concurrency = 16,
    max_steps: model_flags.MaxSteps = None,
    store: flags.OwnStore = None,
    solving: Solving,
    reaching: Reaching,
    access: Calling,
    model: model_flags.PolicyModel,
    designer_model: model_flags.DesignerModel,
    as_json: flags.Json = False,
) -> None:
    """Find a policy's weaknesses, and write and validate harnesses that train them.

    It needs --policy and --out, and the same command resumes a run that was stopped. The exit
    status is 1 if no rollout got a verdict. With --live it needs neither, and runs until Ctrl-C.
    """
    from envrig_rigger.offline.job import OfflineJob

    options = RigOptions(
        band=Band.parse(band),
        allow=layer_kinds(allow),
        weakness=weakness,
        perturbations=perturbation or (),
        candidates=candidates,
        designer=designer,
        designer_chat=designer_model.settings(model.retries),
        designer_rollouts=designer_rollouts,
        designer_tokens=designer_tokens,
        expert=not no_expert,
        split=split,
        audit=audit,
        steering=Path(steer) if steer else None,
        solutions=solving.options(model.retries),
    )
    policy = playing.spec(max_steps)
    if designer_model.guidance and not names_model(designer):
        output.warn(f"the {designer} designer reads no --guidance; a model does")
    if is_live:
        from envrig_rigger.live.service import LiveJob

        _refuse_with_live(policy=playing.policy, agent=playing.agent, tasks=tasks)
        _refuse_with_live(out=out and not names_model(designer))
        _refuse_with_live(task=task, budget=budget, allow_held_out=allow_held_out)
        _refuse_with_live(max_steps=max_steps, store=store)
        live_job = LiveJob(
            admins=",".join(reaching.admin or [addresses.ADMIN]).split(","),
            credentials=access.credentials()[1],
            env=reaching.env or next(iter(envs or []), None),
            options=options,
            out=out or LiveJob.out,
            bare_share=bare_share,
            concurrency=concurrency,
        )
        run_async(live.follow(live_job, as_json), stopping_is_success=True)
        return
    if not (policy and out):
        raise SetupError(f"pass {'--out DIR' if policy else '--policy POLICY'}, or else --live")
    job = OfflineJob(
        policy=policy,
        out=out,
        options=options,
        task_ids=task or (),
        task_count=tasks,
        allow_held_out=allow_held_out,
        seed=seed,
        budget=budget,
        concurrency=concurrency,
        max_steps=max_steps,
        agent_timeout=playing.agent_timeout,
        confinement=confining.confinement(out, audit, steer, solving.solutions),
        env_options=reaching.option or (),
        policy_chat=model.settings(),
    )
    for_agent = {"mcp": bool(playing.agent), "unconfined": confining.unconfined}
    wanted = reaching.target(envs, access, store=store, **for_agent)
    results = run_async(run_job(wanted, job))
    if as_json:
        output.print_json(results.summary())
    else:
        show(results, out)
    if not any(record.bare.scored for record in results.records):
        output.complain(f"no rollout got a verdict: {results.records[0].dropped}")
        raise typer.Exit(1)


async def run_job(wanted: TargetFlags, job: "OfflineJob") -> "OfflineResults":
    from envrig_rigger.offline.job import rig

    async with reach(wanted) as target:
        with show_progress("tasks") as update:
            return await rig(target.client, target.admin, target.info, job, update, output.warn)


def show(results: "OfflineResults", out: Path) -> None:
    from envrig_rigger.offline.folder import OutputFolder

    if costly := [each for each in results.ladders if each.costs_success]:
        output.say("Trouble that the agent does not cope with", "bold")
        for each in costly:
            rates = f"{each.bare.rate:.0%} of rollouts pass bare, and {each.under} under it"
            output.say(f"  {each.ladder.name:22} {rates}")
            output.say(f"    {each.ladder.rungs[0].description}", "dim")
        output.say("")
    output.say("Weaknesses" if results.weaknesses else "No weakness shows in the failures.", "bold")
    for weakness in results.weaknesses[:_WEAKNESSES_SHOWN]:
        output.say(f"  {weakness.name:22} {weakness.extent}")
        output.say(f"    {weakness.description} {weakness.explanation}".rstrip(), "dim")
    if opened := [each.ladder.name for each in results.ladders if each.weights]:
        output.say(f"\nThe curriculum draws these on any task: {', '.join(opened)}.", "bold")
    if results.harnesses:
        output.say("\nHarnesses for single tasks", "bold")
    elif not opened:
        output.say("\nNo harness was accepted.", "bold")
    for name, uses in results.harnesses.items():
        candidate = uses[0][1].candidate
        output.say(f"  {name}, for {candidate.weakness}")
        output.say(f"    {candidate.description}", "dim")
        output.say(f"    {uses[0][1].lesson}", "dim")
        for record, variant in uses:
            output.say(f"    {record.task}: {record.bare.tally} bare, {variant.tally} under it")
    records, folder = results.records, OutputFolder(out)
    bare = sum(record.kept is record.bare for record in records)
    kept = sum(record.kept is not None for record in records)
    tokens = sum(results.tokens.values())
    output.say(
        f"\nKept {kept} of {count(len(records), 'task')}, {bare} of them bare, for "
        f"{count(results.rollouts, 'rollout')}{f' and {tokens:,} tokens' * bool(tokens)}."
    )
    if faults := ", ".join(f"{number} {kind}" for kind, number in results.faults.items()):
        output.say(f"Faults, not scored: {faults}.", "yellow")
    if spent := results.solutions.spending():
        output.say(spent)
    _show_dropped(results)
    if results.designs:
        output.say(f"The designer's ladders: {', '.join(map(str, results.designs))}")
    elif names_model(results.options.designer):
        output.say("The designer got no ladder accepted.", "yellow")
    if results.drawn:
        output.say(f"Harnesses: {folder.harnesses}")
        output.say(f"To train on them: envrig up ENV --curriculum {shlex.quote(str(out))}")
    output.say(f"Report: {folder.report}", "bold")


def _show_dropped(results: "OfflineResults") -> None:
    by_advice: dict[str, list[str]] = {}
    for record in results.records:
        if not record.kept:
            by_advice.setdefault(results.advice(record), []).append(record.task)
    for text, tasks in by_advice.items():
        listed = ", ".join(tasks[:_TASKS_SHOWN]) + ", ..." * bool(tasks[_TASKS_SHOWN:])
        output.say(f"Dropped {count(len(tasks), 'task')}: {listed}", "yellow")
        output.say(f"  {text}")


def _refuse_with_live(**values: object) -> None:
    if given := [name.replace("_", "-") for name, value in values.items() if value]:
        raise SetupError(f"--live follows a trainer's own rollouts, and takes no --{given[0]}")


def layer_kinds(allow: str) -> list[str]:
    kinds = [kind.strip().lower() for kind in allow.split(",")]
    for kind in kinds:
        if kind not in LAYER_KINDS:
            raise SetupError(
                f"--allow names no kind of layer in {kind!r}; {suggest(kind, LAYER_KINDS)}"
            )
    return [kind for kind in LAYER_KINDS if kind in kinds]
