"""`stress`: measures how much success each kind of trouble costs an agent."""

import itertools
import tempfile
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from envrig import SetupError
from envrig_cli import flags, model_flags, output
from envrig_cli.access import Calling, Confining
from envrig_cli.flags import flag
from envrig_cli.progress import show_progress
from envrig_cli.running import run_async
from envrig_cli.target import Reaching, TargetFlags, reach
from envrig_common.wording import clip, count

if TYPE_CHECKING:
    from envrig_rigger.stress.job import StressJob
    from envrig_rigger.stress.profile import Drop, Played, Profile

_STEPS_SHOWN = 3
_LONGEST_TEXT = 200


def stress(
    *,
    playing: model_flags.Playing,
    confining: Confining,
    envs: flags.Envs = None,
    out: Annotated[
        Path | None,
        flag("out", "Where to write, or the run to resume. [default: a temporary folder]", "DIR"),
    ] = None,
    perturbation: flags.Perturbations = None,
    strength: Annotated[
        float, flag("strength", "From just above 0, the mildest, to 1.", "S", min=0.01, max=1)
    ] = 1,
    split: Annotated[
        str | None, flag("split", "Only this split's tasks. [default: all not held out]", "NAME")
    ] = None,
    tasks: Annotated[
        int | None, flag("tasks", "Draw this many tasks, by --seed. [default: 20]", "N", min=1)
    ] = None,
    task: Annotated[list[str] | None, flag("task", "Play this task; repeatable.", "ID")] = None,
    rollouts: Annotated[
        int | None,
        flag("rollouts", "Of each task and perturbation. [default: 40 in all]", "N", min=1),
    ] = None,
    budget: Annotated[
        int | None, flag("budget", "The most rollouts to spend.", "ROLLOUTS", min=1)
    ] = None,
    fail_below: Annotated[
        float | None,
        flag("fail-below", "Exit with 1 if any success is lower, as in 0.8.", "RATE", min=0, max=1),
    ] = None,
    solutions: Annotated[
        Path | None, flag("solutions", "JSON Lines of solutions, or of exported episodes.", "FILE")
    ] = None,
    allow_held_out: Annotated[bool, flag("allow-held-out", "Use held-out tasks.")] = False,
    seed: flags.Seed = 0,
    concurrency: model_flags.Concurrency = 16,
    max_steps: model_flags.MaxSteps = None,
    store: flags.OwnStore = None,
    reaching: Reaching,
    access: Calling,
    model: model_flags.PolicyModel,
    as_json: flags.Json = False,
) -> None:
    """Measure how an agent copes with the trouble that real tools cause.

    It plays tasks bare, and then under each perturbation that replays show to be fair. With the
    same --out, the command resumes a run that was stopped.
    """
    from envrig_rigger.perturbations.catalog import load_perturbations
    from envrig_rigger.stress.job import StressJob

    if not (policy := playing.spec(max_steps)):
        raise SetupError("pass --policy POLICY, or --agent COMMAND")
    perturbations, chat = load_perturbations(perturbation or ()), model.settings()
    for_agent = {"mcp": bool(playing.agent), "unconfined": confining.unconfined}
    wanted = reaching.target(envs, access, store=store, **for_agent)
    if out is None:
        out = Path(tempfile.mkdtemp(prefix="envrig-stress-"))
        output.remark(f"To resume this run, add --out {out}")
    job = StressJob(
        policy=policy,
        out=out,
        perturbations=perturbations,
        strength=strength,
        split=split,
        rollouts=rollouts,
        solutions=solutions,
        task_ids=task or (),
        task_count=tasks,
        allow_held_out=allow_held_out,
        seed=seed,
        budget=budget,
        concurrency=concurrency,
        max_steps=max_steps,
        agent_timeout=playing.agent_timeout,
        confinement=confining.confinement(out, solutions),
        env_options=reaching.option or (),
        policy_chat=chat,
    )
    profile = run_async(run_job(wanted, job))
    if as_json:
        output.print_json(profile.to_json())
    else:
        show(profile)
    if problem := _problem(profile, fail_below):
        output.complain(problem)
        raise typer.Exit(1)


async def run_job(wanted: TargetFlags, job: "StressJob") -> "Profile":
    from envrig_rigger.stress.job import stress

    async with reach(wanted) as target:
        return await stress(target.client, target.admin, target.info, job, show_progress)


def show(profile: "Profile") -> None:
    from envrig_rigger.stress.profile import WITHOUT_REPLAYS

    rate, tasks = profile.bare_rate, count(len(profile.tasks), "task")
    bare = f"{rate.rate:.0%} of {count(rate.total, 'rollout')}" if rate else "not known"
    output.say(f"Success with no harness, on {tasks} of {profile.env}: {bare}.")
    output.say(profile.headline(), "bold")
    if profile.drops:
        output.say()
        headings = ["Perturbation", "Tasks", "Bare", "Under it", "Drop", "95% interval"]
        output.table([headings, *map(_row, profile.drops)])
    for drop in profile.drops:
        if drop.example and drop.drop > 0:
            _show_example(drop, drop.example)
    if profile.skipped:
        output.say("\nSkipped", "bold")
    for name, reason in profile.skipped.items():
        output.say(f"  {name}: {reason}")
    tokens = f" and {profile.tokens:,} tokens" * bool(profile.tokens)
    output.say(f"\nSpent {count(profile.rollouts, 'rollout')}{tokens}.")
    if profile.drops and not profile.by_replay:
        output.say(WITHOUT_REPLAYS, "yellow")
    if profile.not_played:
        advice = f"Raise it, with --out {profile.out}, to go on."
        output.say(
            f"The budget left {count(profile.not_played, 'rollout')} unplayed. {advice}", "yellow"
        )
    for (kind, message), times in Counter(
        (t.fault_kind, t.fault) for t in profile.faults
    ).most_common(3):
        output.say(f"Not scored: {count(times, f'{kind} fault')}: {message}", "yellow")
    output.say(f"Report: {profile.report}", "bold")


def _row(drop: "Drop") -> list[str]:
    from envrig_rigger.stress.profile import in_points

    rates = f"{drop.bare:.0%}", f"{drop.success:.0%}"
    interval = " to ".join(map(in_points, drop.interval))
    return [drop.name, str(len(drop.certified.harnesses)), *rates, in_points(drop.drop), interval]


def _show_example(drop: "Drop", example: "Played") -> None:
    """From the step at which the trouble began, or else the last steps."""
    turns = example.trace.turns
    troubled = itertools.chain(
        (n for n, turn in enumerate(turns) if turn.fired),
        (n for n, turn in enumerate(turns) if turn.invalid),
    )
    start = next(troubled, max(0, len(turns) - _STEPS_SHOWN))
    output.say(f"\n{drop.name}: {drop.description}", "bold")
    output.say(f"  A failure of {example.task}, from step {start + 1}:", "dim")
    for turn in turns[start : start + _STEPS_SHOWN]:
        sent = str(turn.action) if turn.action.tool else f"No call: {turn.note}"
        output.say(f"  {_one_line(sent)}")
        output.say(f"    {_one_line(turn.observation.text)}", "dim")


def _one_line(text: str) -> str:
    return clip(" ".join(text.split()), _LONGEST_TEXT)


def _problem(profile: "Profile", least: float | None) -> str:
    """Why the exit status is 1, if it is."""
    if not (rate := profile.bare_rate):
        return "no rollout got a verdict" + "".join(f": {t.fault}" for t in profile.faults[:1])
    if least is None:
        return ""
    rates = {"bare": rate.rate} | {drop.name: drop.success for drop in profile.drops}
    if low := [f"{name} {own:.1%}" for name, own in rates.items() if round(own, 9) < least]:
        return f"success is below {least:.1%}: {', '.join(low)}"
    if profile.unscored:
        return f"--fail-below cannot judge {', '.join(profile.unscored)}, which gave only faults"
    return "--fail-below cannot judge a run that the budget cut short" * bool(profile.not_played)
