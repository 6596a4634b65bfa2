"""Fills a proxy's store with ladders as a rigger would, but by a script."""

import asyncio
import contextlib
import json
import random
import time

from dashboard_story import dashboard_proxy
from envrig.v1 import admin_pb2 as admin
from envrig_adapters.desk import CarefulClerk, Clerk
from envrig_common.curriculum_notes import EntryNotes
from in_memory import server
from support import contract

MARKUP = "<img src=x onerror=alert(1)>&<script>"
GIVES_UP = "gives-up-after-error"
_OUTAGE = {"when": {"tool": "find_user"}, "times": 1, "block": "Error 503: try again."}
_HINT = {"hint": "Hint: after an error, try again."}
# By name: the ladder, the strength, the weakness, the description and the rules.
RUNGS = {
    "outage-00000001": ("outage", 1, GIVES_UP, "Two calls fail.", [_OUTAGE | {"times": 2}]),
    "outage-00000002": ("outage", 0.75, GIVES_UP, "One call fails.", [_OUTAGE]),
    "outage-00000003": ("outage", 0.5, GIVES_UP, "One fails, with a hint.", [_OUTAGE, _HINT]),
    "outage-00000004": ("outage", 0.25, GIVES_UP, "Only a hint.", [_HINT]),
    "hint-00000005": (MARKUP, 0.5, "skips-call", MARKUP, [{"hint": "Hint: check first."}]),
    "my-own-v1-00000006": ("my-own-v1", 1, GIVES_UP, "The user's own.", [{"hint": "Go."}]),
}
_BANS = {"tasks": ["ticket-29"], "harnesses": ["my-own.v1", "hint-00000007", "outgae"]}


@contextlib.asynccontextmanager
async def ladder_story(folder):
    """A clerk learns, and the ladder `outage` climbs with it from 0.5 to 1.

    The proxy has `digests`, by the harness's name.
    """
    (steering := folder / "steer.yaml").write_text(
        json.dumps({"environments": {"desk": {"bans": _BANS}}})
    )
    async with (
        server("envrig_adapters.desk:Desk") as desk,
        dashboard_proxy(folder / "store.db", desk, steering=str(steering)) as front,
    ):
        front.digests = {
            name: await front.put(contract(*rules), name=name, description=description)
            for name, (*_, description, rules) in RUNGS.items()
        }
        for name in ("hint-00000007", "hint-00000008", "hint-00000009"):
            front.digests[name] = await front.put(contract({"hint": name}), name=name)
        await _climb(front)
        yield front


async def _climb(front):
    before = ""
    for number, skill in (3, 0), (2, 0.5), (1, 0.9):
        name = f"outage-{number:08}"
        weights = {name: 5, "hint-00000005": 2, "my-own-v1-00000006": 1}
        await front.admin.put_curriculum(_curriculum(front.digests, weights))
        await report(front, _decision(front.digests, name, before))
        await train(front, skill, [f"{name} {n}" for n in range(36)])
        before = name
    await report(
        front,
        admin.RiggerDecision(kind="rejected", ladder="pages", reason="No result is long enough."),
        admin.RiggerDecision(
            kind="retuned",
            task="ticket-3",
            harness="hint-00000008",
            harness_digest=front.digests["hint-00000008"],
            replaced="hint-00000009",
            replaced_digest=front.digests["hint-00000009"],
        ),
    )


def _curriculum(digests, weights):
    def entry(name, weight, task="", **notes):
        content = EntryNotes(harness=name, **notes).model_dump_json()
        return admin.CurriculumEntry(
            task=task, harness=digests[name], weight=weight, notes_json=content
        )

    entries = [
        entry(name, weights.get(name, 0), ladder=ladder, strength=strength, weakness=weakness)
        for name, (ladder, strength, weakness, *_) in RUNGS.items()
    ]
    entries += [
        entry("hint-00000007", 1, "ticket-1", weakness=GIVES_UP),
        entry("hint-00000008", 0.5, "ticket-3", weakness=GIVES_UP),
        entry("hint-00000009", 0, "ticket-4", weakness=GIVES_UP),
        admin.CurriculumEntry(harness=digests["hint-00000009"], weight=0.5),
    ]
    return admin.Curriculum(env="desk", entries=entries, bare_share=0.4)


def _decision(digests, name, replaced):
    ladder, strength, weakness, *_ = RUNGS[name]
    return admin.RiggerDecision(
        kind="retuned" if replaced else "written",
        reason="The agent passes nearly every rollout." if replaced else MARKUP,
        harness=name,
        harness_digest=digests[name],
        replaced=replaced,
        replaced_digest=digests.get(replaced),
        ladder=ladder,
        strength=strength,
        weakness=weakness,
    )


async def report(front, *decisions):
    for decision in decisions:
        decision.decided_at = time.time()
    request = admin.ReportRiggerRequest(env="desk", decisions=decisions)
    await front.admin.call(request, admin.ReportRiggerResponse)


async def train(front, skill, groups, reset=lambda dice: {}):
    """`skill` is the chance that a rollout is careful. `reset` gives a group's further fields."""

    async def rollout(group, member):
        dice, fields = random.Random(f"{group} {member}"), reset(random.Random(group))
        async with await front.client.reset("desk", group=group, **fields) as episode:
            clerk = CarefulClerk if dice.random() < skill else Clerk
            agent = clerk(episode.tools, dice.getrandbits(31))
            while not episode.done:
                await episode.step(await agent.act(episode.observation))
            await episode.verify()

    for group in groups:
        await asyncio.gather(*(rollout(group, member) for member in range(4)))
