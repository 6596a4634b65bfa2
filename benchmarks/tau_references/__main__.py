"""On how many tasks is each perturbation certified, from the reference actions alone?

No agent plays. It counts the training tasks whose reference fails without its writes. Run it with
`benchmarks` on PYTHONPATH. With the same --out, it resumes.
"""

import argparse
import contextlib
from pathlib import Path

from envrig_cli.running import run_async
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.perturbations.catalog import BUILT_IN
from envrig_rigger.perturbations.certifying import PerturbationCertifier
from envrig_rigger.perturbations.sampling import survey_tasks
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import Journal
from running_env import running_env
from tau_references.customer import scripted_customer

_CONCURRENCY = 4


async def has_a_write(sample: Sample, survey: Survey, runner: EpisodeRunner) -> bool:
    kept = [a for a in sample.play.actions if survey.route(a) not in survey.write_routes]
    return not (await TaskReplayer(runner, sample.task, 0).play(kept)).success


async def measure(env: str, options: list[str], data: str | None, out: Path) -> None:
    async with running_env(env, options, data) as running:
        target = running.target
        runner = EpisodeRunner(target.client, target.admin, target.info, _CONCURRENCY)
        listed = await target.client.tasks(split="train")
        surveyed = await survey_tasks(runner, [TaskRecord(task.id, 0) for task in listed], None)
        survey = surveyed.survey
        writing = await together(has_a_write(sample, survey, runner) for sample in survey.samples)
        tasks = {s.task for s, writes in zip(survey.samples, writing, strict=True) if writes}
        print(f"{len(survey.samples)} of {len(listed)} references pass, and {len(tasks)} write.")
        print(f"The survey took {surveyed.replays} replays.", flush=True)
        with Journal(out, {"the environment": target.info.name}) as journal:
            # A journal with nothing scored is taken for a false start.
            journal.put(None, scored=1)
            certifier = PerturbationCertifier(surveyed, runner, journal)
            for name, kind in BUILT_IN.items():
                found = await certifier.certify(kind, 1)
                share = len(tasks & found.harnesses.keys()) / len(tasks)
                found.refusals = {t: why for t, why in found.refusals.items() if t in tasks}
                most, why = (
                    max(found.replays.values(), default=0),
                    found.refusals and found.usual_refusal,
                )
                print(f"| {name} | {share:.0%} | {most} | {why or ''} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tau_references", description=__doc__)
    parser.add_argument("domain", choices=["retail", "airline", "tau-bench"])
    parser.add_argument("--data", help="for tau-bench: the folder that has its package")
    parser.add_argument("--out", type=Path, required=True, help="a file for the certificates")
    flags = parser.parse_args()
    with contextlib.ExitStack() as resources:
        env, options = "tau_references.airline:TauAirline", []
        if flags.domain != "tau-bench":
            env = "tau2"
            options = [f"domain={flags.domain}", *resources.enter_context(scripted_customer())]
        run_async(measure(env, options, flags.data, flags.out))


if __name__ == "__main__":
    main()
