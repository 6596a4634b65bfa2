"""`diagnose`: an agent's weaknesses, from episodes that it has played already."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from envrig import Error, SetupError
from envrig_cli import flags, model_flags, output
from envrig_cli.access import Calling
from envrig_cli.diagnosing import evidence as sources
from envrig_cli.diagnosing.evidence import Evidence, Selecting
from envrig_cli.diagnosing.replays import Replaying, Spent, prove
from envrig_cli.diagnosing.showing import show_weaknesses
from envrig_cli.flags import flag
from envrig_cli.running import run_async
from envrig_common.config import STORE
from envrig_common.wording import count
from envrig_rigger.diagnose import saved
from envrig_rigger.diagnose.weaknesses import Diagnosis
from envrig_rigger.solutions.files import SolutionFile

_VERSION = 2


def diagnose(
    folder: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The output of `rig`, finished or not.")
    ] = None,
    *,
    store: Annotated[
        str | None, flag("store", f"Read this store. [default: {STORE}]", "FILE")
    ] = None,
    address: Annotated[str | None, flag("admin", "Ask this running proxy.", "ADDR")] = None,
    traces: Annotated[
        list[Path] | None, flag("traces", "Read logs: Harbor's jobs, or chats; repeatable.", "PATH")
    ] = None,
    passing_reward: Annotated[
        float, flag("passing-reward", "With --traces, the least reward of a success.", "X")
    ] = 1,
    wanted: Selecting,
    solutions: Annotated[
        Path | None, flag("solutions", "Solutions to compare failures with.", "FILE")
    ] = None,
    replaying: Replaying,
    access: Calling,
    model: model_flags.PolicyModel,
    as_json: flags.Json = False,
) -> None:
    """Name an agent's weaknesses, from a store, a proxy, the output of `rig`, or its own logs."""
    # With logs, --admin says only where to replay.
    if sum(map(bool, (folder, store, traces or address))) > 1:
        raise SetupError("give only one of DIR, --store, --admin and --traces")
    replays = replaying.is_wanted(address)
    file = SolutionFile(solutions) if solutions else None
    if folder:
        evidence = sources.from_folder(folder, wanted)
    elif traces:
        evidence = sources.from_logs(traces, wanted, passing_reward)
    elif address:
        evidence = run_async(sources.from_proxy(address, access, wanted))
    else:
        evidence = sources.from_store(Path(store or STORE), wanted)
    if file:
        evidence.add_solutions(file)
    spent = None
    try:
        if replays:
            target = replaying.target(address, access, evidence.env)
            proving = prove(evidence, target, replaying, model.settings(), wanted.allow_held_out)
            spent = run_async(proving)
    except Error as error:
        if replaying.replay or replaying.policy:
            raise
        output.warn(f"the repairs are only likely: {error}")
    diagnosis = Diagnosis.of(evidence.records, evidence.tools)
    if spent:
        proven = [each for each in diagnosis.repairs if each.repair.proven]
        diagnosis = dataclasses.replace(diagnosis, repairs=proven)
    elif folder and not (wanted.task or file) and (found := saved.saved_weaknesses(folder)):
        diagnosis = dataclasses.replace(diagnosis, weaknesses=found)
    _report(evidence, diagnosis, spent, bool(wanted.harness), as_json)


def _report(
    evidence: Evidence, diagnosis: Diagnosis, spent: Spent | None, is_harnessed: bool, as_json: bool
) -> None:
    bare = [trace for record in evidence.records for trace in record.bare.scored]
    successes = sum(bool(trace.success) for trace in bare)
    if evidence.held_out:
        episodes = count(evidence.held_out, "held-out episode")
        output.warn(f"this reads {episodes}; what you change because of it spoils that measure")
    if is_harnessed and not successes:
        output.warn(
            "nothing has passed under this harness, so it may be to blame and not the agent"
        )
    if as_json:
        unreadable = evidence.logs.unreadable if evidence.logs else {}
        output.print_json(
            {"version": _VERSION, "env": evidence.env, "episodes": len(bare)}
            | {"successes": successes, "held_out": evidence.held_out}
            | {"weaknesses": [weakness.to_json() for weakness in diagnosis.weaknesses]}
            | {"repairs": [repair.to_json() for repair in diagnosis.repairs]}
            | dataclasses.asdict(spent or Spent())
            | {"unreadable": [{"record": at, "reason": why} for at, why in unreadable.items()]}
        )
        return
    tasks = count(len({record.task for record in evidence.records}), "task")
    passed = f"{successes} of {count(len(bare), 'episode')} passed, on {tasks}."
    output.say(f"{evidence.env}: {passed}" if evidence.env else passed)
    if failures := sum(not (trace.success or trace.has_choices) for trace in bare):
        output.say(_repaired(diagnosis, failures, spent))
    show_weaknesses(diagnosis.weaknesses)


def _repaired(diagnosis: Diagnosis, failures: int, spent: Spent | None) -> str:
    proven = sum(each.repair.proven for each in diagnosis.repairs)
    text = f"Repairs of the {count(failures, 'failure')}: {proven} proven"
    if spent:
        forks = f" and {count(spent.rollouts, 'rollout')}" * bool(spent.rollouts)
        return f"{text}, by {count(spent.replays, 'replay')}{forks}."
    likely = len(diagnosis.repairs) - proven
    return f"{text}, {likely} likely." + " --replay ENV asks the verifier." * (proven < failures)
