"""The design's guarantees, over seeded random harnesses and actions."""

import asyncio
import contextlib
import random

import pytest

from costly import COSTLY
from dice import Dice, spelled_out
from envrig import Fault
from envrig.protocol import json_fields, wire
from envrig.transport.connection import Connection
from envrig.transport.remote_episode import RemoteEpisode
from envrig.transport.streams import AioTransport
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from exports import chats
from support import chain, contract, mortal_proxy, proxy, server

SEEDS = range(120)


class Bench:
    def __init__(self, site, through, direct, store):
        self.site, self.through, self.direct, self.store = site, through, direct, store

    async def harnessed(self, dice, draw=Dice.harness):
        """A harness that opens: a Stage drawn at random may well be invalid or end the episode."""
        while True:
            request = rpc.ResetRequest(**dice.reset, harness=await self.site.put(*draw(dice)))
            if isinstance((await played(self.through, request, []))[-1], bytes):
                return request


async def played(connection, request, actions, fork_at=None, before_step=None, cancel=None):
    """Everything that the client gets, as bytes; a harness fault ends the list as its message.

    `cancel` is given each Step and Verify first, to send and give up on.
    """
    request = rpc.ResetRequest.FromString(request.SerializeToString())
    got = []
    try:
        episode, opening = await RemoteEpisode.reset(connection, request)
        opening.episode_id = ""
        got.append(opening.SerializeToString())
        for number, action in enumerate(actions):
            if number == fork_at:
                original, (episode, _) = episode, await episode.fork()
                with contextlib.suppress(Fault):  # it may end a leg, and meet a bad Stage
                    await original.step(actions[0].SerializeToString())
                await original.close()
            if before_step:
                await before_step(number)
            if cancel:
                step = rpc.StepRequest(episode_id=episode.id, action=action, sequence=number + 1)
                await cancel(connection.call(step=step))
            result = await episode.step(action.SerializeToString())
            got += [result.SerializeToString(), (await episode.observe()).SerializeToString()]
            if result.terminated or result.truncated:
                break
        if cancel:
            await cancel(connection.call(verify=rpc.VerifyRequest(episode_id=episode.id)))
        got.append((await episode.verify()).SerializeToString())
        await episode.close()
    except Fault as fault:
        if fault.kind != "harness":
            raise
        got.append(str(fault))
    return got


@pytest.fixture(scope="module")
async def bench(tally, tmp_path_factory):
    store = tmp_path_factory.mktemp("properties") / "db"
    async with (
        server("babyai", options={"levels": "GoToLocal"}) as babyai,
        server(COSTLY) as costly,
        proxy(tally, babyai, costly, store=str(store)) as site,
    ):
        sites = site, tally, babyai, costly
        through, *direct = [Connection(AioTransport(running.listen)) for running in sites]
        by_name = dict(zip(["tally", "babyai", "costly"], direct, strict=True))
        yield Bench(site, through, by_name, store)
        for connection in (through, *direct):
            await connection.close()


@pytest.fixture(scope="module")
async def plays(bench):
    """For each seed: its dice, its harnessed request, the actions, and all that the client got."""

    async def play(seed):
        dice = Dice(seed)
        request, actions = await bench.harnessed(dice), dice.agent_actions()
        named = rpc.ResetRequest(episode_id=f"verdict-{seed}", group=f"verdict-{seed}")
        named.MergeFrom(request)
        return dice, request, actions, await played(bench.through, named, actions)

    return await asyncio.gather(*map(play, SEEDS))


async def test_an_empty_harness_is_indistinguishable_from_the_bare_server(bench):
    empties = [
        "",
        await bench.site.put(),
        await bench.site.put(contract(), {"stage": {"actions": []}}),
    ]

    async def check(seed):
        dice = Dice(seed)
        actions = dice.agent_actions() * dice.choice([1, 1, 6])
        bare = await played(bench.direct[dice.env], rpc.ResetRequest(**dice.reset), actions)
        request = rpc.ResetRequest(**dice.reset, harness=dice.choice(empties), group="g")
        assert await played(bench.through, request, actions) == bare, seed

    await asyncio.gather(*map(check, SEEDS))


async def test_a_verdict_is_that_of_a_bare_replay_of_what_reached_the_environment(bench, plays):
    successes, reshaped = [], []

    async def check(seed):
        dice, request, _, (*_, got) = plays[seed]
        if isinstance(got, str):
            return
        verdict = pb.Verdict.FromString(got)
        record = await bench.site.admin.trajectory(f"verdict-{seed}")
        calls = [call for step in record.steps for call in step.calls]
        opened = sorted(call.leg for call in calls if not call.HasField("action"))
        judged = [leg for leg in verdict.legs if leg.HasField("verdict")]
        legs = judged or [pb.Leg(env=dice.env, task=request.task, verdict=verdict)]
        # Legs that were never reached come last, and the record has none of their calls.
        assert all(leg.verdict.score < 0 for leg in legs[len(opened) :]), seed
        if judged:
            scores = [wire.score_of(leg.verdict) for leg in judged]
            assert verdict.score == pytest.approx(sum(scores) / len(verdict.legs)), seed
        for index, leg in zip(opened, legs[: len(opened)], strict=True):
            reached = [c.action for c in calls if c.leg == index and c.HasField("action")]
            bare = rpc.ResetRequest(task=leg.task, seed=request.seed, lift_step_limit=True)
            replayed = await played(bench.direct[leg.env], bare, reached)
            assert replayed[-1] == (leg.verdict.SerializeToString() if judged else got), seed
            successes.append(leg.verdict.success)
        for step in record.steps[1:]:
            earned = [
                call.result.reward
                for call in step.calls
                if call.HasField("action") and not call.by_harness
            ]
            assert [step.result.reward] == (earned or [0]), seed
        reshaped.append(any(step.fired for step in record.steps))

    await asyncio.gather(*map(check, SEEDS))
    assert len(successes) > len(SEEDS)
    assert sum(successes) > 10
    assert sum(reshaped) > len(SEEDS) / 3


async def test_the_same_harness_task_seed_and_actions_give_the_same_episode_forked_or_not(
    bench, plays
):
    async def check(seed):
        dice, request, actions, first = plays[seed]
        assert await played(bench.through, request, actions) == first, seed
        fork_at = dice.randrange(max(1, (len(first) - 2) // 2))
        assert await played(bench.through, request, actions, fork_at) == first, seed

    await asyncio.gather(*map(check, SEEDS))


async def test_a_call_that_is_cancelled_and_made_again_happens_once(bench, plays):
    cancelled = []

    async def check(seed):
        _, request, actions, first = plays[seed]
        chance = random.Random(seed)

        async def cancel(call):
            sent = asyncio.ensure_future(call)
            for _ in range(chance.randrange(1, 8)):
                await asyncio.sleep(0)
            cancelled.append(sent.cancel())
            await asyncio.gather(sent, return_exceptions=True)

        assert await played(bench.through, request, actions, cancel=cancel) == first, seed

    await asyncio.gather(*map(check, SEEDS[:40]))
    assert sum(cancelled) > 100


async def test_writing_out_a_default_changes_nothing(bench, plays):
    async def check(seed):
        _, request, actions, first = plays[seed]
        assert await played(bench.through, request, list(map(spelled_out, actions))) == first, seed

    async def only_costly(seed):
        """The same words are a mistake in another environment."""
        dice, request, *_ = plays[seed]
        content = (await bench.site.admin.harness(request.harness)).content_json
        return dice.env == "costly" and not any(f'"{e}"' in content for e in ("tally", "babyai"))

    seeds = [seed for seed in SEEDS if await only_costly(seed)]
    await asyncio.gather(*map(check, seeds))
    assert len(seeds) > 30


def test_no_edit_of_an_observation_is_made_twice(plays):
    refused = 0
    for seed, (*_, got) in enumerate(plays):
        for step in map(rpc.StepResponse.FromString, got[1:-1:2]):
            marks = json_fields.load(step.observation.data_json).get("marks", [])
            added = [c.args_json for c in step.observation.choices if "mark" in c.args_json]
            assert (len(marks), len(added)) == (len(set(marks)), len(set(added))), seed
            refused += bool(marks and step.blocked)
    assert refused > 20


async def test_ending_early_never_pays_better_than_playing_on_and_failing(bench):
    compared = []

    def chained(dice):
        legs = [
            {"name": name, "task": dice.task("costly"), "layers": dice.layers("costly")}
            for name in "ab"
        ]
        order = dice.order()
        if order.get("order") == "branch":
            legs[0] |= dice.some(0.5, on_success="b", on_failure="b")
        return [*dice.layers("costly"), chain(*legs, **order)]

    async def check(seed):
        dice = Dice(seed, "costly")
        request, begun = await bench.harnessed(dice, chained), dice.agent_actions()[:8]
        failing = [pb.Action(tool="give_up")] * 36
        ends = [(await played(bench.through, request, begun + rest))[-1] for rest in ([], failing)]
        if not all(isinstance(end, bytes) for end in ends):
            return
        early, late = map(pb.Verdict.FromString, ends)
        # A rule may turn giving up into a move that wins, which is no failing.
        if [leg.verdict.success for leg in early.legs] == [
            leg.verdict.success for leg in late.legs
        ]:
            assert early.score <= late.score, seed
            compared.append(early.score)

    await asyncio.gather(*map(check, SEEDS[:60]))
    assert sum(score < 0 for score in compared) > 10
    assert sum(score > 0 for score in compared) > 5


async def test_what_a_chat_teaches_wins_without_any_contract(bench, plays):
    taught = 0
    for seed, (dice, *_) in enumerate(plays):
        found = chats(bench.store, group=f"verdict-{seed}")
        record = found and await bench.site.admin.trajectory(f"verdict-{seed}")
        if not record or record.verdict.legs:
            continue
        staged = [call.action for call in record.steps[0].calls if call.HasField("action")]
        learned = [
            pb.Action(tool=call["function"]["name"], args_json=call["function"]["arguments"])
            for message in found[0]["messages"]
            for call in message.get("tool_calls", [])
            if message.get("weight", 1)
        ]
        bare = rpc.ResetRequest(**dice.reset, lift_step_limit=True)
        *_, verdict = await played(bench.direct[dice.env], bare, staged + learned)
        assert pb.Verdict.FromString(verdict).success, seed
        taught += 1
    assert taught > 5


async def test_a_proxy_that_is_killed_resumes_every_episode_as_it_would_have_gone(
    bench, plays, tmp_path
):
    backends = [connection.address for connection in bench.direct.values()]
    async with mortal_proxy(tmp_path, *backends) as front:
        through = Connection(AioTransport(front.listen))
        plans = []
        for seed, (_, request, actions, expected) in enumerate(plays[:50]):
            harness = await bench.site.admin.harness(request.harness)
            await front.admin.put_harness(harness.content_json)
            if steps := (len(expected) - 2) // 2:
                fork_at, pause_at = random.Random(seed).choices(range(steps), k=2)
                plans.append((request, actions, expected, fork_at, pause_at))
        paused, restarted = asyncio.Barrier(len(plans) + 1), asyncio.Event()

        async def play(request, actions, expected, fork_at, pause_at):
            async def before_step(number):
                if number == pause_at:
                    await paused.wait()
                    await restarted.wait()

            assert await played(through, request, actions, fork_at, before_step) == expected

        playing = asyncio.gather(*(play(*plan) for plan in plans))
        await paused.wait()
        await front.kill()
        restarted.set()
        await front.start()
        await playing
        await through.close()
    assert len(plans) > 40
