"""`run`: a policy plays many tasks.

`--json` prints the fields of `Evaluation`, such as `success_rate`, its 95% `interval`, `faults` by
kind, and `stopped`, which says why a run could not go on. Faults count in no rate. It also has:

- `pass_at_k` and `pass_all_k`: for each k, the chance that any, or all, of k rollouts pass.
- `tags` and `marks`: the results for each tag of the tasks, and for each mark of the harness.
- `weaknesses`: the costliest ones, as in the rigger's `summary.json`.

On a running proxy, `marks` and `weaknesses` need `--admin`.
"""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from envrig import Fault, RequestError, SetupError
from envrig.v1 import admin_pb2 as admin
from envrig_cli import flags, model_flags, output
from envrig_cli.access import Calling, Confining
from envrig_cli.flags import flag
from envrig_cli.progress import show_progress
from envrig_cli.running import run_async
from envrig_cli.target import Reaching, Target, reach
from envrig_common.config import STORE
from envrig_common.wording import count

if TYPE_CHECKING:
    from envrig_rigger.diagnose.breakdown import Breakdown
    from envrig_rigger.play.evaluation import Evaluation, RolloutResult

_FAULTS_SHOWN = 3
_TAGS_SHOWN = 20


def run(
    *,
    playing: model_flags.Playing,
    confining: Confining,
    envs: flags.Envs = None,
    split: Annotated[str | None, flag("split", "Only this split's tasks.", "NAME")] = None,
    tasks: Annotated[
        int | None, flag("tasks", "Draw this many tasks, by --seed. [default: all]", "N", min=1)
    ] = None,
    task: Annotated[list[str] | None, flag("task", "Play this task; repeatable.", "ID")] = None,
    rollouts: Annotated[int, flag("rollouts", "Rollouts of each task and seed.", "N", min=1)] = 1,
    seed: flags.Seed = 0,
    seeds: Annotated[
        int, flag("seeds", "Play each task with this many seeds, from --seed on.", "N", min=1)
    ] = 1,
    label: Annotated[
        str | None,
        flag("label", f"Name this run for `compare`. With ENV it is kept in {STORE}.", "NAME"),
    ] = None,
    harness: flags.HarnessChoice = None,
    concurrency: model_flags.Concurrency = 16,
    max_steps: model_flags.MaxSteps = None,
    no_replay: Annotated[
        bool, flag("no-replay", "Do not replay failures to prove their weaknesses.")
    ] = False,
    store: flags.OwnStore = None,
    reaching: Reaching,
    access: Calling,
    model: model_flags.PolicyModel,
    as_json: flags.Json = False,
) -> None:
    """Have a policy play many tasks, and report how it does.

    Faults are counted apart, never as failures. The exit status is 1 if no rollout got a verdict,
    or if the run had to stop, as on a full disk.

    An episode with no step limit is verified after 1,000 steps, or after --max-steps.
    """
    from envrig_rigger.diagnose.breakdown import break_down
    from envrig_rigger.play.evaluation import choose_tasks, evaluate
    from envrig_rigger.play.rollouts import Assignment
    from envrig_rigger.play.runner import EpisodeRunner
    from envrig_rigger.policies.naming import make_policy

    if not (policy := playing.spec(max_steps)):
        raise SetupError("pass --policy POLICY, or --agent COMMAND")
    if label == "":
        raise SetupError("--label is empty; give a name, such as that of a checkpoint")
    store = store or (STORE if label else None)
    for_agent = {"mcp": bool(playing.agent), "unconfined": confining.unconfined}
    wanted = reaching.target(envs, access, harness=harness, store=store, **for_agent)
    chat, confinement = model.settings(), confining.confinement()

    async def work() -> tuple["Evaluation", "Breakdown"]:
        async with reach(wanted) as target:
            info = target.info
            listed = await target.client.tasks(info.name, split)
            chosen = choose_tasks(listed, task, tasks, seed)
            assignments = [
                Assignment(id_, seed + offset, target.harness, attempt, label=label)
                for attempt in range(rollouts)
                for offset in range(seeds)
                for id_ in chosen
            ]
            if label:
                await _check_label(label, target)
            player = make_policy(
                policy, target.admin, concurrency, chat, playing.agent_timeout, confinement
            )
            async with contextlib.aclosing(player):
                with show_progress("rollouts") as update:
                    advance = _tallying(len(assignments), update)
                    done = await evaluate(
                        target.client, info, player, assignments, concurrency, max_steps, advance
                    )
            runner = EpisodeRunner(target.client, target.admin, info, concurrency, max_steps)
            replays = not (no_replay or done.stopped)
            return done, await break_down(done, listed, runner, target.harness, replays)

    evaluation, breakdown = run_async(work())
    if as_json:
        about = {"policy": policy, "harness": harness, "label": label}
        output.print_json(about | dataclasses.asdict(evaluation) | breakdown.to_json())
    else:
        _report(evaluation, f"{policy} on {evaluation.env}{f', under {harness}' * bool(harness)}")
        _report_breakdown(breakdown, rollouts * seeds)
    if evaluation.stopped:
        output.complain(f"the run stopped: {evaluation.stopped}")
    if evaluation.stopped or not evaluation.scored:
        raise typer.Exit(1)


async def _check_label(label: str, target: Target) -> None:
    """A run may join one of the same label, unless that played something else."""
    info = target.info
    wanted = admin.ListTrajectoriesRequest(env=info.name, label=label)
    try:
        heads = target.admin.trajectories(wanted)
        played = {head.fingerprint async for head in heads if head.HasField("verdict")}
    except (Fault, RequestError):  # Without the admin address there is no telling.
        return
    if info.fingerprint and played - {"", info.fingerprint}:
        raise SetupError(
            f"the label {label!r} has episodes from before {info.name}'s code, options or tasks "
            "changed; choose another --label"
        )
    if played:
        output.warn(f"the label {label!r} has episodes already, and this run joins them")


def _tallying(
    total: int, update: Callable[[int, int, str], None]
) -> Callable[["RolloutResult"], None]:
    outcomes: Counter[bool | None] = Counter()

    def advance(result: "RolloutResult") -> None:
        outcomes[result.success] += 1
        tally = f"{outcomes[True]} succeeded, {count(outcomes[None], 'fault')}"
        update(outcomes.total(), total, tally)

    return advance


def _report(run: "Evaluation", title: str) -> None:
    output.say(f"{title}: {count(run.rollouts, 'rollout')}", "bold")
    if run.interval:
        low, high = run.interval
        rate = f"{run.success_rate:.1%} ({run.successes} of {run.scored})"
        output.say(f"  success     {rate}, 95% interval {low:.1%} to {high:.1%}")
        output.say(f"  mean score  {run.mean_score:.3g}")
        output.say(f"  mean steps  {run.mean_steps:.1f}")
    else:
        output.say("  success     not known: no rollout got a verdict")
    if run.tokens:
        output.say(f"  tokens      {run.tokens:,}")
    if run.cut_off:
        advice = "raise the limit with --sampling max_tokens=N"
        output.say(f"  cut off     {run.cut_off} of the model's replies; {advice}", "yellow")
    if run.not_started:
        cause = "the run stopped" if run.stopped else "the token budget is spent"
        output.say(f"  not started {run.not_started}, since {cause}", "yellow")
    verdicts = {result.task for result in run.results if not result.fault}
    if verdicts and (unscored := {result.task for result in run.results} - verdicts):
        output.say(f"  left out    {count(len(unscored), 'task')} with no verdict", "yellow")
    kinds = ", ".join(f"{number} {kind}" for kind, number in run.faults.items())
    output.say(f"  faults      {f'{kinds}; not scored' if kinds else 'none'}")
    messages = dict.fromkeys(result.fault["message"] for result in run.results if result.fault)
    for message in list(messages)[:_FAULTS_SHOWN]:
        output.say(f"    {message}", "red")


def _report_breakdown(breakdown: "Breakdown", rollouts_of_a_task: int) -> None:
    if rows := [[str(r.k), f"{r.at_least_one:.1%}", f"{r.all:.1%}"] for r in breakdown.pass_rates]:
        output.say()
        output.table([["k", "pass@k: any of k pass", "pass^k: all k pass"], *rows])
        if (last := breakdown.pass_rates[-1].k) < rollouts_of_a_task:
            output.say(f"k ends at {last}, since a task has only {count(last, 'verdict')}.", "dim")
    if len(breakdown.tags) > 1:
        rows = [
            [
                tag,
                str(rate.clusters),
                f"{rate.rate:.1%}",
                "{:.1%} to {:.1%}".format(*rate.interval()),
            ]
            for tag, rate in breakdown.tags.items()
        ]
        output.say()
        output.table([["Tag", "Tasks", "Success", "95% interval"], *rows[:_TAGS_SHOWN]])
        if hidden := len(rows[_TAGS_SHOWN:]):
            output.say(f"--json lists {count(hidden, 'more tag')}, which do no worse.", "dim")
    if marks := breakdown.marks:
        output.say()
        rows = [[mark, str(tally.total), f"{tally.rate:.1%}"] for mark, tally in marks.items()]
        output.table([["Mark", "Rollouts", "Their success"], *rows])
    if breakdown.weaknesses:
        output.say("\nTop weaknesses", "bold")
    for weakness in breakdown.weaknesses:
        output.say(f"  {weakness.name}: {weakness.extent}")
        output.say(f"    {weakness.description}", "dim")
    if breakdown.undiagnosed:
        output.remark(f"No weaknesses are listed, since {breakdown.undiagnosed}.")
