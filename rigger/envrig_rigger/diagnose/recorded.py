"""Turns recorded episodes into the task records that diagnosis reads."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from envrig import Tool
from envrig.harness.schema import HarnessSpec
from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.observe.provenance import OPENING
from envrig_rigger.observe.traces import Trace, TracedTurn, action_of
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord, Variant


def is_the_agents_own(head: admin.Trajectory) -> bool:
    """Whether it has a verdict, and is neither a check of the rigger's nor a copy of another."""
    return head.HasField("verdict") and head.group != CHECK_GROUP and not head.forked_from


def play_key(head: admin.Trajectory) -> tuple[str, str, int, str, str]:
    """Where this is equal, what passes in one episode passes in the other."""
    return head.env, head.task.id, head.seed, head.harness_digest, head.fingerprint


def records_of(
    trajectories: Iterable[admin.Trajectory],
    harnesses: Mapping[str, admin.Harness] | None = None,
    as_bare: bool = False,
) -> list[TaskRecord]:
    """Groups episodes by task and seed. Passing replays join their task's record.

    `harnesses` are by digest. An episode under one is further evidence on a task that was also
    played bare, or with `as_bare` is read as a bare one.
    """
    candidates = {digest: _candidate(harness) for digest, harness in (harnesses or {}).items()}
    records: dict[tuple[str, int, str], TaskRecord] = {}
    variants = defaultdict[tuple[str, int, str], list[Trace]](list)
    replays = []
    for trajectory in trajectories:
        key = task, seed, digest = trajectory.task.id, trajectory.seed, trajectory.harness_digest
        if trajectory.group == CHECK_GROUP:
            replays.append((key, [action_of(step.action) for step in trajectory.steps[1:]]))
        elif digest and not as_bare:
            variants[key].append(Trace.of(trajectory, sys.maxsize))
        else:
            new = TaskRecord(task, seed, Variant(candidates.get(digest)))
            trace = _with_its_stage_as_opening(Trace.of(trajectory, sys.maxsize))
            records.setdefault(key, new).bare.traces.append(trace)
    for key, actions in replays:
        if key in records:
            records[key].replays.append(actions)
    for (task, seed, digest), traces in variants.items():
        if (record := records.get((task, seed, ""))) and digest in candidates:
            record.variants.append(HarnessedVariant(candidates[digest], traces))
    # The order in which episodes opened is a matter of timing.
    ordered = [records[key] for key in sorted(records)]
    _share_successes(ordered)
    return ordered


def _share_successes(records: Sequence[TaskRecord]) -> None:
    """Many tasks ignore their seed. A success may serve another seed that opens in the same way."""
    wins = {(r.task, t.first.key): t for r in records for t in r.bare.scored if t.success}
    for record in records:
        win = wins.get((record.task, record.bare.traces[0].first.key))
        # If the same calls have failed here, the seed does matter.
        if win and not any(t.success or t.play == win.play for t in record.bare.scored):
            record.found = win


def _with_its_stage_as_opening(trace: Trace) -> Trace:
    """A replay under the same harness has the Stage played for it."""
    if not (staged := len(trace.staged)):
        return trace
    shown = "\n".join([trace.first.text, *(turn.observation.text for turn in trace.staged)])

    def shifted(turn: TracedTurn) -> TracedTurn:
        sources = {k: [max(OPENING, i - staged) for i in own] for k, own in turn.sources.items()}
        return replace(turn, sources=sources)

    first = replace(trace.first, text=shown)
    return replace(trace, first=first, staged=[], turns=list(map(shifted, trace.turns)))


def tools_of(trajectories: Iterable[admin.Trajectory]) -> list[Tool]:
    """Every tool that was on offer at the start of any of them."""
    lists = (trajectory.steps[0].result.tools.tools for trajectory in trajectories)
    return wire.decode_tools({tool.name: tool for tools in lists for tool in tools}.values())


def _candidate(harness: admin.Harness) -> Candidate:
    spec = HarnessSpec.model_validate(json.loads(harness.content_json))
    layers = spec.model_dump(by_alias=True, exclude_defaults=True).get("layers", [])
    return Candidate(
        remedy=harness.name,
        layers=layers,
        description="",
        weakness="",
        recorded=harness.content_json,
    )
