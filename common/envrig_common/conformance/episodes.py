"""Rules for the life of an episode. A rule's name is its function's."""

import math

from envrig.errors import RequestError
from envrig.protocol import json_fields, statuses, wire
from envrig.protocol.replay import goes_on
from envrig.schemas import members
from envrig.transport.channel import aio_channel
from envrig.transport.remote_episode import new_episode_id
from envrig.v1 import environment_pb2 as rpc
from envrig.v1 import values_pb2 as pb
from envrig_common.conformance.probe import (
    MISTAKE,
    NO_SUCH,
    Inapplicable,
    Probe,
    expect,
    expect_refusal,
    stub,
)

_OTHER_MISTAKE = pb.Action(tool=NO_SUCH + "-either")
_LONGEST_LIMIT_TESTED = 2000


async def reset_opens_an_episode(probe: Probe) -> None:
    opening = await probe.reset(episode_id="")
    seen = opening.observation
    expect(len(opening.episode_id) >= 22, "a drawn id is too short to hold 128 random bits")
    expect(seen.text or seen.data_json or seen.parts, "the first observation is empty")
    expect(opening.statement in seen.text, "the statement is not part of the first observation")
    expect(opening.env == probe.info.name, "`env` is not the environment's name")
    listed, task = (await probe.tasks())[0], opening.task
    expect((task.id, task.split) == (listed.id, listed.split), "`task` is not as ListTasks has it")
    offered = {tool.name for tool in opening.tools}
    expect(offered, "no tool is on offer")
    expect(offered <= {tool.name for tool in probe.info.tools}, "Describe lacks a tool on offer")
    expect(all(c.tool in offered for c in seen.choices), "a choice names a tool not on offer")
    wire.decode_observation(seen)
    renewed = await probe.call("Renew", rpc.RenewRequest(episode_id=opening.episode_id))
    expect(opening.lease_seconds > 0 and renewed.lease_seconds > 0, "there is no lease")


async def reset_is_safe_to_repeat(probe: Probe) -> None:
    request = await probe.request()
    opening = await probe.call("Reset", request)
    expect(opening.episode_id == request.episode_id, "the client's episode_id was not used")
    step = await probe.step(request.episode_id, MISTAKE)
    expect(await probe.call("Reset", request) == opening, "the same Reset gave another response")
    latest = await probe.observe(request.episode_id)
    expect(latest == step.observation, "the same Reset started the episode again")
    request.seed += 1
    await expect_refusal("ALREADY_EXISTS", "the id with another seed", probe.call("Reset", request))


async def observe_changes_nothing(probe: Probe) -> None:
    opening = await probe.reset()
    episode = opening.episode_id
    expect(await probe.observe(episode) == opening.observation, "it differs from Reset's")
    step = await probe.step(episode, probe.some_action(opening.observation, opening.tools), 1)
    for _ in range(2):
        expect(await probe.observe(episode) == step.observation, "it differs from the last Step's")
    seen = await probe.call("Observe", rpc.ObserveRequest(episode_id=episode))
    expect(seen.steps == 1, f"it counts {seen.steps} steps after one")


async def mistakes_are_observations(probe: Probe) -> None:
    opening = await probe.reset(lift_step_limit=True)
    tool = opening.tools[0]
    mistakes = {
        "an unknown tool": MISTAKE,
        "arguments that are not JSON": pb.Action(tool=tool.name, args_json="{"),
        "arguments that are no object": pb.Action(tool=tool.name, args_json="[]"),
    }
    for needy in opening.tools:
        if members.required(json_fields.load(needy.parameters_json)):
            mistakes["a missing argument"] = pb.Action(tool=needy.name)
    for what, action in mistakes.items():
        step = await probe.step(opening.episode_id, action)
        expect(step.invalid, f"{what} was not marked invalid")
        expect(step.observation.text, f"{what} got no helpful text")
        expect(not (step.terminated or step.truncated), f"{what} ended the episode")


async def step_is_safe_to_repeat(probe: Probe) -> None:
    opening = await probe.reset(lift_step_limit=True)
    episode = opening.episode_id
    await probe.step(episode, MISTAKE, 1)
    action = probe.some_action(opening.observation, opening.tools)
    step = await probe.step(episode, action, 2)
    expect(await probe.step(episode, action, 2) == step, "the same Step gave another response")
    for what, other, sequence in [
        ("the latest number with another action", _OTHER_MISTAKE, 2),
        ("an older number", MISTAKE, 1),
        ("a gap in the numbers", MISTAKE, 4),
    ]:
        await expect_refusal("FAILED_PRECONDITION", what, probe.step(episode, other, sequence))
    if not (step.terminated or step.truncated):
        await probe.step(episode, MISTAKE, 3)


async def play_means_the_same_as_steps(probe: Probe) -> None:
    opening = await probe.reset(lift_step_limit=True)
    actions = [probe.some_action(opening.observation, opening.tools), MISTAKE, _OTHER_MISTAKE]
    steps = [await probe.step(opening.episode_id, actions[0])]
    if goes_on(steps[0]):
        steps.append(await probe.step(opening.episode_id, MISTAKE))
    verdict = await probe.verify(opening.episode_id)
    # Twice, since a server may answer the second from a snapshot of the first.
    for _ in range(2):
        episode = (await probe.reset(lift_step_limit=True)).episode_id
        request = rpc.PlayRequest(episode_id=episode, actions=actions, sequence=1)
        try:
            played = await probe.call("Play", request)
        except RequestError as refusal:
            if refusal.code == "UNIMPLEMENTED":
                raise Inapplicable("it does not offer Play") from None
            raise
        results = list(played.results)
        expect(results and all(map(goes_on, results[:-1])), "it gave no result, or did not stop")
        expect(await probe.call("Play", request) == played, "the same Play gave another response")
        seen = await probe.call("Observe", rpc.ObserveRequest(episode_id=episode))
        expect(seen.steps == len(results), f"it counts {seen.steps} steps after {len(results)}")
        same_verdict = await probe.verify(episode) == verdict or len(results) < len(steps)
        if probe.info.replay == rpc.REPLAY_EXACT:
            expect(results == steps[: len(results)], "its results differ from those of Step")
            expect(same_verdict, "the verdict differs after it; does the snapshot leave state out?")


async def step_limit_truncates_unless_lifted(probe: Probe) -> None:
    for lifted in (False, True):
        opening = await probe.reset(lift_step_limit=lifted)
        limit, episode = opening.max_steps, opening.episode_id
        if not 0 < limit <= _LONGEST_LIMIT_TESTED:
            raise Inapplicable("the step limit is too long" if limit else "there is no step limit")
        for number in range(1, limit + 1 + lifted):
            step = await probe.step(episode, MISTAKE)
            due = number == limit and not lifted
            at = f"at step {number} of {limit}{', with the limit lifted' * lifted}"
            expect(step.truncated == due, f"`truncated` is {step.truncated} {at}")
        if not lifted:
            late = probe.step(episode, MISTAKE)
            await expect_refusal("FAILED_PRECONDITION", "a Step after the end", late)
        await probe.close(episode)


async def first_verdict_is_final(probe: Probe) -> None:
    episode = (await probe.reset()).episode_id
    verdict = await probe.verify(episode)
    expect(math.isfinite(wire.decode_verdict(verdict).score), "the score is not finite")
    await expect_refusal("FAILED_PRECONDITION", "a Step after Verify", probe.step(episode, MISTAKE))
    expect(await probe.verify(episode) == verdict, "a second Verify gave another verdict")
    await probe.close(episode)
    expect(await probe.verify(episode) == verdict, "Verify after Close gave another verdict")


async def closed_ids_are_remembered(probe: Probe) -> None:
    request = await probe.request()
    episode = request.episode_id
    await probe.call("Reset", request)
    for closing in (episode, episode, NO_SUCH):
        await probe.close(closing)
    await expect_refusal("FAILED_PRECONDITION", "a Step after Close", probe.step(episode, MISTAKE))
    await expect_refusal("FAILED_PRECONDITION", "a first Verify after Close", probe.verify(episode))
    await expect_refusal("FAILED_PRECONDITION", "a Reset after Close", probe.call("Reset", request))


async def episodes_outlive_connections(probe: Probe) -> None:
    request = await probe.request()
    async with aio_channel(probe.address, probe.credentials) as other:
        opening = await probe.call("Reset", request, through=stub(other))
    expect(await probe.observe(request.episode_id) == opening.observation, "the episode changed")


async def fork_is_an_independent_copy(probe: Probe) -> None:
    opening = await probe.reset(lift_step_limit=True)
    parent, twin = opening.episode_id, new_episode_id()
    if not probe.info.can_fork:
        await expect_refusal("FAILED_PRECONDITION", "Fork", probe.fork(parent, twin))
        return
    probe.need_two_places()
    step = await probe.step(parent, probe.some_action(opening.observation, opening.tools))
    fork = await probe.fork(parent, twin)
    expect(fork.episode_id == twin, "the client's fork_id was not used")
    expect((fork.observation, fork.steps) == (step.observation, 1), "it is not at the same step")
    expect(await probe.fork(parent, twin) == fork, "the same Fork gave another response")
    await expect_refusal("ALREADY_EXISTS", "a fork_id in use", probe.fork(twin, parent))
    if not (step.terminated or step.truncated):
        action = probe.some_action(fork.observation, fork.tools)
        in_twin = await probe.step(twin, action, 2)
        expect(await probe.observe(parent) == step.observation, "its step changed the original")
        in_parent = await probe.step(parent, action, 2)
        exact = probe.info.replay == rpc.REPLAY_EXACT
        expect(in_twin == in_parent or not exact, "the same action went another way in the fork")
    await probe.close(parent)
    await probe.verify(twin)


async def exchange_means_the_same_as_unary_calls(probe: Probe) -> None:
    request = await probe.request()
    episode = request.episode_id
    step = rpc.StepRequest(episode_id=episode, action=MISTAKE, sequence=1)
    calls = [
        rpc.Call(id=7, observe=rpc.ObserveRequest(episode_id=NO_SUCH)),
        rpc.Call(id=5, reset=request),
        rpc.Call(id=9, step=step),
        rpc.Call(id=2, describe=rpc.DescribeRequest()),
    ]
    batches = [rpc.ExchangeRequest(calls=calls[:3]), rpc.ExchangeRequest(calls=calls[3:])]
    stream = probe.stub.Exchange(iter(batches), timeout=probe.timeout)
    replies = [reply async for batch in stream for reply in batch.replies]
    ids = sorted(reply.id for reply in replies)
    expect(ids == [2, 5, 7, 9], f"calls 2, 5, 7 and 9 got the replies {ids}")
    by_id = {reply.id: reply for reply in replies}
    code = statuses.CODES.get(by_id[7].error.code)
    expect(code and code.name == "NOT_FOUND", "an unknown episode did not give NOT_FOUND")
    expect(by_id[5].reset == await probe.call("Reset", request), "Reset differs")
    expect(by_id[9].step == await probe.call("Step", step), "Step differs")
    expect(probe.info in by_id[2].describe.environments, "Describe differs")


RULES = [
    reset_opens_an_episode,
    reset_is_safe_to_repeat,
    observe_changes_nothing,
    mistakes_are_observations,
    step_is_safe_to_repeat,
    play_means_the_same_as_steps,
    step_limit_truncates_unless_lifted,
    first_verdict_is_final,
    closed_ids_are_remembered,
    episodes_outlive_connections,
    fork_is_an_independent_copy,
    exchange_means_the_same_as_unary_calls,
]
