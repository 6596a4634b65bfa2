"""The rigger's reading of recorded episodes, for the dashboard."""

from collections.abc import Sequence

from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.analysis import DiagnosedWeakness
from envrig_rigger.diagnose.recorded import records_of_traces, tools_of
from envrig_rigger.diagnose.verbs import ActionKinds
from envrig_rigger.diagnose.weaknesses import diagnose
from envrig_rigger.observe.traces import Trace
from envrig_rigger.validate import lessons


class RiggerAnalyst:
    """The dashboard's `Analyst`."""

    def weaknesses(self, bare: Sequence[admin.Trajectory]) -> list[DiagnosedWeakness]:
        traces = list(map(Trace.of, bare))
        places = {id(trace): place for place, trace in enumerate(traces)}
        found = diagnose(records_of_traces(zip(bare, traces, strict=True)), tools_of(bare))
        return [
            DiagnosedWeakness(
                weakness.name,
                weakness.meaning,
                weakness.description,
                {places[id(trace)]: max(0, step) for trace, step in weakness.steps_at_fault},
            )
            for weakness in found
        ]

    def lesson(self, group: Sequence[admin.Trajectory]) -> str:
        traces = list(map(Trace.of, group))
        return lessons.lesson(traces, ActionKinds(traces, tools_of(group)))
