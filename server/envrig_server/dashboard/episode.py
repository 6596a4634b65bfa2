"""One episode, step by step."""

import json
from typing import Any

from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.markup import Content, Markup, tag
from envrig_common.wording import count
from envrig_server.dashboard import observations
from envrig_server.dashboard.parts import (
    facts,
    harness_link,
    link,
    moment,
    name,
    outcome,
    task_link,
)
from envrig_server.dashboard.request import NoSuchPage, PageRequest
from envrig_server.dashboard.steps import step_card
from envrig_server.dashboard.terms import explained

STEPS_ON_A_PAGE = 40


def page(request: PageRequest) -> Content:
    request.take_only("number", "start", "step")
    number, marked = request.number("number"), request.number("step")
    record = stored_episode(request, number)
    request.env, harness = record.env, harness_of(request, record)
    start = (
        request.number("start") if "start" in request.query else marked - marked % STEPS_ON_A_PAGE
    )
    end = start + STEPS_ON_A_PAGE

    def to(text: str, first: int) -> Markup:
        return link(text, "episode", number=number, step=marked, start=str(first))

    pages = [
        to("Earlier steps", max(0, start - STEPS_ON_A_PAGE)) if start else None,
        to("Later steps", end) if record.steps[end:] else None,
    ]
    steps = enumerate(record.steps[start:end], start)
    terms = ["held out"] * record.held_out + ["fork"] * bool(record.forked_from)
    return [
        tag("h1", f"Episode {number:,} ", outcome(record)),
        _facts(record),
        explained("harness" if harness else "bare", "seed", "group", "verdict", *terms),
        _ending(record),
        (step_card(n, step, harness, at_fault=0 < n == marked) for n, step in steps),
        tag("nav", pages) if any(pages) else None,
    ]


def stored_episode(request: PageRequest, number: int) -> admin.Trajectory:
    if (record := request.reader.numbered(number)) is None:
        raise NoSuchPage("The store has no such episode. A full store drops its oldest.")
    return record


def harness_of(request: PageRequest, record: admin.Trajectory) -> Any:
    return json.loads(request.harness(record.harness_digest).content_json or "{}")


def _facts(record: admin.Trajectory) -> Markup:
    env, group, label = record.env, record.group, record.label
    return facts(
        ["task ", task_link(env, record.task.id)],
        ["harness ", harness_link(env, record.harness, record.harness_digest)]
        if record.harness
        else "bare",
        f"seed {record.seed}",
        link("its group", "group", env=env, name=group) if group and group != CHECK_GROUP else None,
        "a check of the rigger's" if group == CHECK_GROUP else None,
        ["label ", link(name(label), "episodes", env=env, label=label)] if label else None,
        "held out" if record.held_out else None,
        count(len(record.steps) - 1, "step"),
        f"opened {moment(record.opened_at)} UTC",
    )


def _ending(record: admin.Trajectory) -> Content:
    if record.HasField("fault"):
        fault = record.fault
        return tag(
            "p.warning", f"It has no score, for a fault of the kind {fault.kind}: {fault.message}"
        )
    if not record.HasField("verdict"):
        return None
    verdict = record.verdict
    legs = (
        f"{leg.env} {leg.task}: {wire.score_of(leg.verdict) if leg.HasField('verdict') else '-'}"
        for leg in verdict.legs
    )
    details = "\n".join([verdict.details_json, *legs]).strip() or "No details."
    return observations.folded(f"The verdict: score {wire.score_of(verdict):g}", details)
