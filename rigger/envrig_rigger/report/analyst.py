"""The rigger's reading of recorded episodes, for the dashboard."""

from collections.abc import Sequence

from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.analysis import DiagnosedWeakness
from envrig_rigger.diagnose.recorded import records_of, tools_of
from envrig_rigger.diagnose.weaknesses import diagnose
from envrig_rigger.observe import lessons
from envrig_rigger.observe.routes import ActionKinds
from envrig_rigger.observe.traces import Trace


class RiggerAnalyst:
    """The dashboard's `Analyst`."""

    def weaknesses(
        self, bare: Sequence[admin.Trajectory], replays: Sequence[admin.Trajectory]
    ) -> list[DiagnosedWeakness]:
        places = {episode.episode_id: place for place, episode in enumerate(bare)}
        return [
            DiagnosedWeakness(
                name=weakness.name,
                habit=weakness.habit,
                description=weakness.description,
                steps_at_fault={
                    places[t.episode]: max(0, step) for t, step in weakness.steps_at_fault
                },
                proofs=[e.shown for e in weakness.examples if e.proof],
            )
            for weakness in diagnose(records_of([*bare, *replays]), tools_of(bare))
        ]

    def lesson(self, group: Sequence[admin.Trajectory]) -> str:
        traces = list(map(Trace.of, group))
        return lessons.lesson(traces, ActionKinds(traces, tools_of(group)))

    def winner_and_loser(self, group: Sequence[admin.Trajectory]) -> list[int]:
        traces = list(map(Trace.of, group))
        places = {trace.episode: place for place, trace in enumerate(traces)}
        pair = lessons.winner_and_loser(traces, ActionKinds(traces, tools_of(group)))
        return [places[trace.episode] for trace in pair]
