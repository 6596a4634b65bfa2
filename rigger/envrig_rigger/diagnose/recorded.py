"""Turns recorded episodes into the task records that diagnosis reads."""

import json
import sys
from collections.abc import Iterable, Mapping

from envrig import Tool
from envrig.harness.schema import HarnessSpec
from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.observe.traces import Trace, action_of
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
    """Groups episodes by task. One task's seeds are kept apart if they open differently.

    `harnesses` are by digest. An episode under one is further evidence on a task that was also
    played bare, or with `as_bare` is read as a bare one. Passing replays join their task's record.
    """
    candidates = {digest: _candidate(harness) for digest, harness in (harnesses or {}).items()}
    records: dict[tuple[str, str, str], TaskRecord] = {}
    by_play: dict[tuple[str, str, int, str, str], TaskRecord] = {}
    variants: dict[tuple[str, str, int, str, str], list[Trace]] = {}
    replays = []
    for trajectory in trajectories:
        task, digest, key = trajectory.task.id, trajectory.harness_digest, play_key(trajectory)
        if trajectory.group == CHECK_GROUP:
            replays.append((key, [action_of(step.action) for step in trajectory.steps[1:]]))
        elif digest and not as_bare:
            variants.setdefault(key, []).append(Trace.of(trajectory, sys.maxsize))
        else:
            trace = Trace.of(trajectory, sys.maxsize)
            new = TaskRecord(task, trajectory.seed, Variant(candidates.get(digest)))
            by_play[key] = records.setdefault((task, digest, trace.first.key), new)
            by_play[key].bare.traces.append(trace)
    for key, actions in replays:
        if key in by_play:
            by_play[key].replays.append(actions)
    for (env, task, seed, digest, fingerprint), traces in variants.items():
        record = by_play.get((env, task, seed, "", fingerprint))
        if (
            record := record or records.get((task, "", traces[0].first.key))
        ) and digest in candidates:
            record.variants.append(HarnessedVariant(candidates[digest], traces))
    # The order in which episodes opened is a matter of timing.
    return sorted(records.values(), key=lambda record: (record.task, record.seed))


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
