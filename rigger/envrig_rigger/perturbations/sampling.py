"""Gathers passing plays of some tasks, from the agent and from solutions, and surveys them."""

from collections.abc import Sequence
from dataclasses import dataclass

from envrig import Action, Fault
from envrig.protocol import wire
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.traces import Trace
from envrig_rigger.perturbations.surveying import make_survey
from envrig_rigger.play.runner import EpisodeRunner, is_outage
from envrig_rigger.records import TaskRecord, Variant
from envrig_rigger.repair.passing import passing_traces
from envrig_rigger.solutions.files import SolutionFile
from envrig_rigger.support.concurrency import together

WINS_SURVEYED = 3


@dataclass(frozen=True)
class Surveyed:
    """A survey, whether its plays can be replayed, and how many replays it took."""

    survey: Survey
    by_replay: bool
    replays: int


async def survey_tasks(
    runner: EpisodeRunner, records: Sequence[TaskRecord], file: SolutionFile | None
) -> Surveyed:
    """The records have the agent's bare rollouts of each task."""
    info = runner.info
    replayers = {r.task: TaskReplayer(runner, r.task, r.seed) for r in records}

    async def replayed(record: TaskRecord) -> Sample | None:
        task, seed, (wins, failures) = record.task, record.seed, _split(record.bare.traces)
        # An environment that has snapshots keeps its effects to itself, but an agent's play may
        # depend on answers that will not come again. Solutions are written not to.
        own = [] if info.replay == "never" else [win.actions for win in wins]
        scripts = dict.fromkeys(map(tuple, [*own, *await _solutions(runner, task, seed, file)]))
        plays = [play for s in scripts if (play := await replayers[task].play(s)).success]
        if not plays:
            return None
        others = plays[1:] if own else [*plays[1:], *wins]
        return Sample(task=task, seed=seed, play=plays[0], others=others, failures=failures)

    can_replay = info.replay != "never" or info.can_fork
    samples = list(filter(None, await together(map(replayed, records)))) if can_replay else []
    if not (by_replay := bool(samples)):
        for r in records:
            wins, failures = _split(r.bare.traces)
            samples += [
                Sample(task=r.task, seed=r.seed, play=p, failures=failures) for p in wins[:1]
            ]
    survey = await make_survey(info, samples, replayers if by_replay else None)
    return Surveyed(survey, by_replay, sum(replayer.count for replayer in replayers.values()))


def with_few_wins(record: TaskRecord) -> TaskRecord:
    """As a survey needs it, since each success costs a replay."""
    failures = [trace for trace in record.bare.scored if not trace.success]
    played = Variant(None, [*passing_traces(record)[:WINS_SURVEYED], *failures])
    return TaskRecord(record.task, record.seed, played)


def _split(traces: Sequence[Trace]) -> tuple[list[Play], list[Play]]:
    plays = list(map(Play.of_trace, traces))
    return [p for p in plays if p.success], [p for p in plays if p.success is False]


async def _solutions(
    runner: EpisodeRunner, task: str, seed: int, file: SolutionFile | None
) -> list[list[Action]]:
    env = runner.info.name
    found = [listed.actions for listed in file.for_task(env, task, seed)] if file else []
    try:
        given = runner.info.has_solution and await runner.admin.solution(env, task, seed)
    except Fault as fault:
        if is_outage(fault):
            raise
        return found
    return (
        [*found, list(map(wire.decode_action, given.actions))] if given and given.found else found
    )
