"""Turns recorded episodes into the task records that diagnosis reads."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence

from envrig import Action, Tool
from envrig.harness.schema import HarnessSpec
from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.observe.provenance import Provenance
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord
from envrig_rigger.solutions.solution import Solution


def is_the_agents_own(head: admin.Trajectory) -> bool:
    """Whether it has a verdict, and is neither a check of the rigger's nor a copy of another."""
    return head.HasField("verdict") and head.group != CHECK_GROUP and not head.forked_from


def records_of(
    trajectories: Iterable[admin.Trajectory], harnesses: Mapping[str, admin.Harness] | None = None
) -> list[TaskRecord]:
    """Groups episodes by task. One task's seeds are kept apart if they open differently.

    An episode under one of `harnesses`, which are by digest, is further evidence on a task that was
    also played bare. Any other episode is read as a bare one.
    """
    return records_of_traces(((each, Trace.of(each)) for each in trajectories), harnesses)


def records_of_traces(
    episodes: Iterable[tuple[admin.Trajectory, Trace]],
    harnesses: Mapping[str, admin.Harness] | None = None,
) -> list[TaskRecord]:
    """As `records_of`, for a caller that will look for these very traces in the diagnosis."""
    records: dict[tuple[str, str], TaskRecord] = {}
    by_seed: dict[tuple[str, int], TaskRecord] = {}
    variants: dict[tuple[str, int, str], list[Trace]] = {}
    for trajectory, trace in episodes:
        task, seed = trajectory.task.id, trajectory.seed
        if trajectory.harness_digest in (harnesses or {}):
            variants.setdefault((task, seed, trajectory.harness_digest), []).append(trace)
        else:
            by_seed[task, seed] = records.setdefault(
                (task, trace.first.key), TaskRecord(task, seed)
            )
            by_seed[task, seed].bare.traces.append(trace)
    for (task, seed, digest), traces in variants.items():
        record = by_seed.get((task, seed)) or records.get((task, traces[0].first.key))
        if record and harnesses:
            record.variants.append(HarnessedVariant(_candidate(harnesses[digest]), traces))
    return list(records.values())


def tools_of(trajectories: Iterable[admin.Trajectory]) -> list[Tool]:
    """Every tool that was on offer at the start of any of them."""
    lists = (trajectory.steps[0].result.tools.tools for trajectory in trajectories)
    return wire.decode_tools({tool.name: tool for tools in lists for tool in tools}.values())


def unreplayed(actions: Sequence[Action], record: TaskRecord) -> Solution:
    """A solution that is taken on trust, for when no environment runs. Its results are unknown."""
    first = record.bare.scored[0].first
    provenance, turns = Provenance(first.text), []
    for action, following in itertools.zip_longest(actions, actions[1:]):
        sources, unseen = provenance.trace(action)
        # A solution that sends an action twice in a row is retrying it.
        retried = action == following
        turns.append(
            TracedTurn(action, TracedObservation(), retried, sources=sources, unseen=unseen)
        )
    endings = {
        a.tool for trace in record.bare.scored if trace.terminated for a in trace.actions[-1:]
    }
    ends = bool(actions) and actions[-1].tool in endings
    trace = Trace(success=True, first=first, turns=turns, terminated=ends)
    needed = frozenset(range(len(turns)))
    return Solution(trace=trace, source="file", needed=needed, grounded=False)


def _candidate(harness: admin.Harness) -> Candidate:
    spec = HarnessSpec.model_validate(json.loads(harness.content_json))
    layers = spec.model_dump(by_alias=True, exclude_defaults=True).get("layers", [])
    return Candidate(remedy=harness.name, layers=layers, description="", weakness="")
