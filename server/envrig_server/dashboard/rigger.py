"""Whether the rigger is at work, and what it has decided."""

import re
import time
from collections import Counter
from collections.abc import Sequence

from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.markup import Content, Markup, tag, with_code
from envrig_common.wording import clip, count
from envrig_server.dashboard.parts import (
    harness_link,
    ladder_link,
    link,
    moment,
    strength,
    task_link,
)
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.terms import explained, is_term
from envrig_server.store.notes import DECISIONS_KEPT

# It reports every two seconds, but a round may wait for a slow proxy.
SILENT_SECONDS = 30.0
_SUMMED_UP = 100
_ON_ITS_PAGE = 500
_IN_A_SECTION = 30
_LONGEST_DESCRIPTION = 300


def answer(request: PageRequest) -> Markup:
    seen_at = request.notes.rigger_seen_at(request.env)
    if not seen_at:
        style, state, detail = "plain", "No rigger has reported", "Start one with envrig up --rig."
    elif request.proxy_runs and time.time() - seen_at < SILENT_SECONDS:
        style, state, detail = "success", "It is running", "It waits for the trainer's groups."
    else:
        style, state, detail = "failure", "It is stopped", ""
    if latest := request.decisions[:_SUMMED_UP]:
        kinds = Counter(decision.kind for decision in latest).most_common()
        listed = ", ".join(f"{number} {kind}" for kind, number in kinds)
        detail = f"Its latest {count(len(latest), 'decision')}: {listed}."
    last_word = f" It last reported at {moment(seen_at)} UTC." * (style == "failure")
    return tag(
        "section.card.answer",
        tag("h2", "What is the rigger doing?"),
        tag(f"b.{style}.live", state),
        tag("b.plain.unreached", "Not known"),
        tag("p", detail, last_word),
        id="rigger",
    )


def decision_list(request: PageRequest, decisions: Sequence[admin.RiggerDecision]) -> Content:
    def item(decision: admin.RiggerDecision) -> Markup:
        when = tag("time", moment(decision.decided_at, "%b %d %H:%M:%S"))
        return tag(
            "li",
            tag("p", tag("span.pill", decision.kind), " ", _subject(request, decision)),
            tag("p.quiet", when, " ", decision.reason),
            _before_and_after(request, decision),
        )

    kinds = filter(is_term, (decision.kind for decision in decisions))
    of_ladders = ["strength"] * any(decision.ladder for decision in decisions)
    return [tag("ul.decisions", map(item, decisions)), explained(*kinds, *of_ladders, "band")]


def decision_section(request: PageRequest, decisions: Sequence[admin.RiggerDecision]) -> Content:
    if not decisions:
        return None
    shown = decisions[:_IN_A_SECTION]
    cut = f"The latest {len(shown)} of {len(decisions):,}." * (len(shown) < len(decisions))
    return [tag("h2", "The rigger's decisions"), tag("p.quiet", cut), decision_list(request, shown)]


def _subject(request: PageRequest, decision: admin.RiggerDecision) -> Content:
    env = request.env
    harness = harness_link(env, decision.harness, decision.harness_digest)
    if not decision.ladder:
        return [harness, " on ", task_link(env, decision.task)]
    ladder, now = ladder_link(env, decision.ladder), strength(decision.strength)
    if not (decision.harness or decision.harness_digest):
        return ladder
    before = request.ladders[decision.ladder].rungs.get(decision.replaced_digest)
    if before and (was := strength(before.notes.strength)) != now:
        return [ladder, f" from strength {was} to {now}"]
    return [ladder, f" at strength {now}: ", harness]


def _before_and_after(request: PageRequest, decision: admin.RiggerDecision) -> Content:
    """Two names that differ only in their digits say little, so each has its description.

    Of two rungs, only what tells them apart is given.
    """
    if not (decision.replaced or decision.replaced_digest):
        return None
    sides = {
        "Before": (decision.replaced, decision.replaced_digest),
        "After": (decision.harness, decision.harness_digest),
    }
    sentences = [re.split(r"(?<=\.) ", request.description(digest)) for _, digest in sides.values()]
    shared = set(sentences[0]) & set(sentences[1]) if decision.ladder else set()
    own = [" ".join(each for each in side if each not in shared) for side in sentences]
    return [
        tag(
            "p.quiet",
            [f"{side}: ", harness_link(request.env, harness, digest), ". "],
            with_code(clip(description, _LONGEST_DESCRIPTION)),
        )
        for (side, (harness, digest)), description in zip(sides.items(), own, strict=True)
    ]


def latest_decisions(request: PageRequest, most: int) -> Content:
    if not request.decisions:
        return None
    return tag(
        "div.card",
        tag("h3", "The rigger's latest decisions"),
        decision_list(request, request.decisions[:most]),
        tag("p", link("Earlier decisions", "decisions", env=request.env)),
    )


def decisions_page(request: PageRequest) -> Content:
    request.take_only()
    shown = request.decisions[:_ON_ITS_PAGE]
    kept = f"The latest {len(shown):,}, with times in UTC. A store keeps {DECISIONS_KEPT:,}."
    return [
        tag("h1", "The rigger's decisions"),
        tag("p.quiet", kept if shown else "No rigger has reported one."),
        explained("rigger", "harness", "bare", *["ladder"] * bool(request.ladders)),
        decision_list(request, shown) if shown else None,
    ]
