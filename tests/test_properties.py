"""The design's guarantees, over generated harnesses and actions."""

import asyncio
import contextlib
import itertools

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from costly import COSTLY
from envrig import Action, Fault
from envrig.protocol import json_fields, wire
from envrig.transport.connection import Connection
from envrig.transport.remote_episode import RemoteEpisode
from envrig.transport.streams import AioTransport
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from exports import chats
from generated_harnesses import (
    DEFAULTS,
    chained,
    contracts,
    markings,
    plays,
    unchained,
    with_own_marks,
)
from hypothesis_profiles import examples
from in_memory import proxy, server
from support import add, contract, mortal_proxy, stage

NAMES = (f"episode-{number}" for number in itertools.count())
STEPS = st.integers(0, 23)


class Bench:
    def __init__(self, site, through, direct, store):
        self.site, self.through, self.direct, self.store = site, through, direct, store

    async def request(self, play):
        harness = await self.site.put(*play.layers)
        return rpc.ResetRequest(env=play.env, task=play.task, seed=play.seed, harness=harness)

    async def played(self, play, name="", **how):
        """As `played`, through the proxy. `name` is the episode's id and its group."""
        request = await self.request(play)
        request.episode_id = request.group = name
        got = await played(self.through, request, play.actions, **how)
        # A generated Stage may well be invalid, or end the episode.
        assume(isinstance(got[0], bytes))
        return got

    async def replayed(self, env, task, seed, actions):
        """The verdict on these actions, with no proxy and no step limit."""
        request = rpc.ResetRequest(task=task, seed=seed, lift_step_limit=True)
        return (await played(self.direct[env], request, actions))[-1]


def encoded(action):
    match action:
        case dict():
            return wire.encode_action(Action(**action))
        case (tool, text):
            return pb.Action(tool=tool, args_json=text)
    return action


def steps_in(got):
    return len(got[1:-2])


async def played(connection, request, actions, fork_at=None, before_step=None, cancel=None):
    """Everything that the client gets, as bytes; a harness fault ends the list as its message.

    `cancel` is given each Step and Verify first, to send and give up on.
    """
    request = rpc.ResetRequest.FromString(request.SerializeToString())
    actions, got = list(map(encoded, actions)), []
    try:
        episode, opening = await RemoteEpisode.reset(connection, request)
        opening.episode_id = ""
        got.append(opening.SerializeToString())
        for number, action in enumerate(actions):
            if number == fork_at:
                original, (episode, _) = episode, await episode.fork()
                # The original plays on first, and so spends whatever the two wrongly share.
                with contextlib.suppress(Fault):  # it may end a leg, and meet a bad Stage
                    for later in actions[number : number + 4]:
                        result = await original.step(later.SerializeToString())
                        if result.terminated or result.truncated:
                            break
                await original.close()
            if before_step:
                await before_step(number)
            if cancel:
                step = rpc.StepRequest(episode_id=episode.id, action=action, sequence=number + 1)
                await cancel(connection.call(step=step))
            result = await episode.step(action.SerializeToString())
            got.append(result.SerializeToString())
            if result.terminated or result.truncated:
                break
        got.append((await episode.observe()).SerializeToString())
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


EMPTY = st.sampled_from([[], [contract()], [stage()], [contract(), stage()]])


@examples(10)
@given(plays(lambda env: EMPTY), st.sampled_from([1, 6]), st.booleans())
async def test_an_empty_harness_is_indistinguishable_from_the_bare_server(
    bench, play, repeats, is_named
):
    request, actions = await bench.request(play), play.actions * repeats
    bare = rpc.ResetRequest(env=play.env, task=play.task, seed=play.seed)
    expected = await played(bench.direct[play.env], bare, actions)
    assert await played(bench.through, request if is_named else bare, actions) == expected


@examples(40)
@given(plays())
async def test_a_verdict_is_that_of_a_bare_replay_of_what_reached_the_environment(bench, play):
    *_, got = await bench.played(play, name := next(NAMES))
    assume(isinstance(got, bytes))
    verdict, record = pb.Verdict.FromString(got), await bench.site.admin.trajectory(name)
    calls = [call for step in record.steps for call in step.calls]
    opened = sorted(call.leg for call in calls if not call.HasField("action"))
    judged = [leg for leg in verdict.legs if leg.HasField("verdict")]
    legs = judged or [pb.Leg(env=play.env, task=play.task, verdict=verdict)]
    # Legs that were never reached come last, and the record has none of their calls.
    assert all(leg.verdict.score < 0 for leg in legs[len(opened) :])
    if judged:
        scores = [wire.score_of(leg.verdict) for leg in judged]
        assert verdict.score == pytest.approx(sum(scores) / len(verdict.legs))
    for index, leg in zip(opened, legs[: len(opened)], strict=True):
        reached = [c.action for c in calls if c.leg == index and c.HasField("action")]
        replayed = await bench.replayed(leg.env, leg.task, play.seed, reached)
        assert replayed == (leg.verdict.SerializeToString() if judged else got)
    for step in record.steps[1:]:
        earned = [c.result.reward for c in step.calls if c.HasField("action") and not c.by_harness]
        assert [step.result.reward] == (earned or [0])


@examples(20)
@given(plays(), STEPS, st.lists(st.integers(1, 7), max_size=2))
async def test_a_play_gives_the_same_episode_again_if_forked_and_with_calls_cancelled(
    bench, play, fork_at, delays
):
    """Each call is first sent and cancelled, after one of `delays` turns of the event loop."""
    turns = itertools.cycle(delays)

    async def cancel(call):
        sent = asyncio.ensure_future(call)
        for _ in range(next(turns)):
            await asyncio.sleep(0)
        sent.cancel()
        await asyncio.gather(sent, return_exceptions=True)

    first = await bench.played(play)
    fork_at %= max(1, steps_in(first))
    assert await bench.played(play, fork_at=fork_at, cancel=delays and cancel) == first


@examples(10)
@given(plays(lambda env: unchained(env) | chained(env, [env]), ["costly"]))
async def test_writing_out_a_default_changes_nothing(bench, play):
    def spelled_out(action):
        if isinstance(action, tuple):
            return action
        return action | {"args": DEFAULTS.get(action["tool"], {}) | action["args"]}

    actions = list(map(spelled_out, play.actions))
    assume(actions != play.actions)
    assert await bench.played(play._replace(actions=actions)) == await bench.played(play)


def marked(env):
    others = st.lists(contracts(env) | markings(env), max_size=2)
    return st.builds(lambda below, own, above: [*below, own, *above], others, markings(env), others)


@examples(10)
@given(plays(lambda env: marked(env).map(with_own_marks)))
async def test_no_edit_of_an_observation_is_made_twice(bench, play):
    for step in map(rpc.StepResponse.FromString, (await bench.played(play))[1:-2]):
        marks = json_fields.load(step.observation.data_json).get("marks", [])
        added = [c.args_json for c in step.observation.choices if "mark" in c.args_json]
        assert (len(marks), len(added)) == (len(set(marks)), len(set(added)))


@examples(10)
@given(plays(lambda env: chained(env, [env]), ["costly"]))
async def test_ending_early_never_pays_better_than_playing_on_and_failing(bench, play):
    failing = play._replace(actions=play.actions + [("give_up", "")] * 36)
    ends = [(await bench.played(each))[-1] for each in (play, failing)]
    assume(all(isinstance(end, bytes) for end in ends))
    early, late = map(pb.Verdict.FromString, ends)
    # A rule may turn giving up into a move that wins, which is no failing.
    assume(
        [leg.verdict.success for leg in early.legs] == [leg.verdict.success for leg in late.legs]
    )
    assert early.score <= late.score


@examples(12)
@given(plays(unchained, ["tally", "costly"]))
async def test_what_a_chat_teaches_wins_without_any_contract(bench, play):
    name = next(NAMES)
    await bench.played(play._replace(actions=play.actions + [add(1)] * 9), name)
    assume(found := chats(bench.store, group=name))
    opening = (await bench.site.admin.trajectory(name)).steps[0]
    staged = [call.action for call in opening.calls if call.HasField("action")]
    learned = [
        (call["function"]["name"], call["function"]["arguments"])
        for message in found[0]["messages"]
        for call in message.get("tool_calls", [])
        if message.get("weight", 1)
    ]
    verdict = await bench.replayed(play.env, play.task, play.seed, staged + learned)
    assert pb.Verdict.FromString(verdict).success


@pytest.fixture(scope="module")
async def mortal(bench, tmp_path_factory):
    backends = [connection.address for connection in bench.direct.values()]
    async with mortal_proxy(tmp_path_factory.mktemp("mortal"), *backends) as front:
        yield front


@pytest.mark.integration
@examples(2)
@given(st.lists(st.tuples(plays(), STEPS, STEPS), min_size=6, max_size=12))
async def test_a_proxy_that_is_killed_resumes_every_episode_as_it_would_have_gone(
    bench, mortal, drawn
):
    """Each play comes with the step before which it forks, and the one that the kill precedes."""
    plans = []
    for play, fork_at, pause_at in drawn:
        request = await bench.request(play)
        expected = await played(bench.through, request, play.actions)
        if (steps := steps_in(expected)) > 0:
            await mortal.put(*play.layers)
            plans.append((request, play.actions, expected, fork_at % steps, pause_at % steps))
    assume(plans)
    paused, restarted = asyncio.Barrier(len(plans) + 1), asyncio.Event()

    async def resume(request, actions, expected, fork_at, pause_at):
        async def before_step(number):
            if number == pause_at:
                await paused.wait()
                await restarted.wait()

        assert await played(through, request, actions, fork_at, before_step) == expected

    through = Connection(AioTransport(mortal.listen))
    playing = asyncio.gather(*(resume(*plan) for plan in plans))
    await paused.wait()
    await mortal.kill()
    restarted.set()
    await mortal.start()
    await playing
    await through.close()
