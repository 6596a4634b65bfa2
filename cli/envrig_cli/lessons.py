"""`lessons`: writes a skill file of advice that has been shown to help an agent."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from envrig import SetupError
from envrig_cli import flags, model_flags, output
from envrig_cli.access import Calling, Confining
from envrig_cli.flags import flag
from envrig_cli.progress import show_progress
from envrig_cli.running import run_async
from envrig_cli.target import Reaching, TargetFlags, reach
from envrig_common.wording import count
from envrig_rigger.lessons import skill_file
from envrig_rigger.models.providers import MODEL_FORMS, names_model

if TYPE_CHECKING:
    from envrig_rigger.lessons.job import LessonJob
    from envrig_rigger.lessons.results import LessonResults


def lessons(
    *,
    playing: model_flags.Playing,
    confining: Confining,
    envs: flags.Envs = None,
    out: Annotated[
        Path | None, flag("out", "The skill file to write, or its folder.", "FILE")
    ] = None,
    designer: Annotated[
        str | None, flag("designer", "A model, as for --policy, to word the lessons.", "MODEL")
    ] = None,
    perturbation: flags.Perturbations = None,
    bare: Annotated[bool, flag("bare", "Learn from bare rollouts alone, with no stress.")] = False,
    split: Annotated[
        str | None, flag("split", "Only this split's tasks. [default: all not held out]", "NAME")
    ] = None,
    tasks: Annotated[
        int | None, flag("tasks", "Draw this many tasks, by --seed. [default: 144]", "N", min=2)
    ] = None,
    task: Annotated[list[str] | None, flag("task", "Use this task; repeatable.", "ID")] = None,
    rollouts: Annotated[
        int | None,
        flag("rollouts", "Of each studied task and perturbation. [default: 16 in all]", "N", min=1),
    ] = None,
    pairs: Annotated[int, flag("pairs", "The most pairs of rollouts in a test.", "N", min=8)] = 128,
    budget: Annotated[
        int | None, flag("budget", "The most rollouts to spend. [default: 2000]", "ROLLOUTS", min=1)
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
    designer_model: model_flags.DesignerModel,
    as_json: flags.Json = False,
) -> None:
    """Write a skill file of lessons, each shown to help this agent.

    It drafts a lesson for each weakness, and keeps it if paired rollouts on other tasks show that
    it helps and does no harm. Give the file to the agent with --skill. The same command resumes a
    run that was stopped.
    """
    from envrig_rigger.lessons.job import LessonJob
    from envrig_rigger.perturbations.catalog import load_perturbations

    if not (policy := playing.spec(max_steps)):
        raise SetupError("pass --policy POLICY, or --agent COMMAND")
    if out is None:
        raise SetupError(f"pass --out, such as --out my-skill/{skill_file.NAME}")
    if designer and not names_model(designer):
        raise SetupError(f"only a model words lessons; --designer takes {', '.join(MODEL_FORMS)}")
    if bare and perturbation:
        raise SetupError("give only one of --bare and --perturbation")
    out = out / skill_file.NAME if out.is_dir() or not out.suffix else out
    for_agent = {"mcp": bool(playing.agent), "unconfined": confining.unconfined}
    wanted = reaching.target(envs, access, store=store, **for_agent)
    job = LessonJob(
        policy=policy,
        out=out,
        perturbations=[] if bare else load_perturbations(perturbation or ()),
        pairs=pairs,
        designer=designer,
        designer_chat=designer_model.settings(model.retries),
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
        confinement=confining.confinement(*LessonJob.beside(out), solutions),
        env_options=reaching.option or (),
        policy_chat=model.settings(),
    )
    results = run_async(_run(wanted, job))
    if as_json:
        output.print_json(results.to_json())
    else:
        _show(results)


async def _run(wanted: TargetFlags, job: "LessonJob") -> "LessonResults":
    from envrig_rigger.lessons.job import find_lessons

    async with reach(wanted) as target:
        return await find_lessons(target.client, target.admin, target.info, job, show_progress)


def _show(results: "LessonResults") -> None:
    output.say(results.headline(), "bold")
    for outcome in results.outcomes:
        if trial := outcome.kept:
            output.say(f"\n{trial.lesson}")
            changes = (
                f"{p.under}: {p.passed_without} to {p.passed_with} of {p.count}"
                for p in trial.pairs
            )
            output.say(f"  Successes, {'; '.join(changes)}", "dim")
    if without := [outcome for outcome in results.outcomes if not outcome.kept]:
        output.say("\nNo lesson", "bold")
    for outcome in without:
        output.say(f"  {outcome.topic.name}: {outcome.reason}")
    total = sum(results.tokens.values())
    output.say(
        f"\nSpent {count(results.rollouts, 'rollout')}{f' and {total:,} tokens' * bool(total)}."
    )
    if not results.is_finished:
        output.say("The budget ran out. Raise it, and the same command goes on.", "yellow")
    for (kind, message), times in Counter(
        (t.fault_kind, t.fault) for t in results.faults
    ).most_common(3):
        output.say(f"Not scored: {count(times, f'{kind} fault')}: {message}", "yellow")
    output.say(f"Evidence: {results.page}")
    output.say(f"Skill: {results.skill}", "bold")
    name = skill_file.name_for(results.skill, results.profile.env)
    if results.skill.resolve().parts[-2:] != (name, skill_file.NAME):
        output.say(
            f"An agent that finds skills by itself needs it as {name}/{skill_file.NAME}.", "dim"
        )
