import asyncio

import pytest

import envrig
from costly import COSTLY
from support import add, chain, contract, proxy, server, stage

BRANCH = chain(
    {"name": "hard", "task": "8", "on_failure": "easy"},
    {"name": "easy", "task": "1"},
    order="branch",
    on_success="hard",
    on_failure="easy",
)


def outcomes(verdict):
    return [(leg.task, leg.verdict and leg.verdict.success) for leg in verdict.legs]


async def test_a_sequence_moves_on_across_environments_and_tells_the_agent(rig):
    episode = await rig.under(chain({"env": "doors", "task": "only"}), task="2")
    step = await episode.step("add", {"n": 2})
    assert (step.reward, step.terminated, step.truncated) == (0.5, False, False)
    assert step.observation.text.split("\n\n") == [
        "Total: 2.",
        "Task 1 is over. Task 2 begins.",
        "Async throughout, with its own schemas and dispatcher, and tools that change.",
        "Two doors.",
    ]
    assert [tool.name for tool in episode.tools] == ["open"]
    await episode.step("open", {"door": "a"})
    assert (await episode.step("leave")).terminated
    first = envrig.Verdict(True, 1, {"trail": [2], "big": 2**60 + 1})
    legs = [envrig.Leg("tally", "2", first), envrig.Leg("doors", "only", envrig.Verdict(True))]
    assert await episode.verify() == envrig.Verdict(True, 1, legs=legs)


async def test_success_needs_every_leg_and_an_unreached_one_counts_zero(rig):
    episode = await rig.under(chain({"task": "2"}, {"task": "3"}, {"task": "4"}), task="1")
    await episode.step("give_up")
    await episode.step("add", {"n": 2})
    verdict = await episode.verify()
    assert outcomes(verdict) == [("1", False), ("2", True), ("3", False), ("4", None)]
    assert (verdict.success, verdict.score) == (False, (1 / 2 + 1 + 1 / 4 + 0) / 4)


async def test_each_leg_has_its_own_layers_and_the_seed_and_later_contracts_are_for_all(rig):
    leg = {"task": "8", "layers": [stage(add(5))]}
    shared = contract({"when": {"tool": "add"}, "times": 1, "block": "No."})
    episode = await rig.under(contract(max_steps=2), chain(leg), shared, seed=4)
    steps = [await episode.step("add", {"n": 3}) for _ in range(4)]
    assert [step.blocked for step in steps] == [True, False, True, False]
    assert steps[1].observation.text.endswith("Reach 8.\n\nTotal: 5.")
    assert (steps[1].observation.data, steps[1].reward) == ({"total": 5, "seed": 4}, 0.75)
    assert [step.terminated for step in steps] == [False, False, False, True]


async def test_a_blocked_step_that_ends_a_leg_earns_nothing_from_the_next_legs_stage(rig):
    leg = {"task": "8", "layers": [stage(add(4))]}
    episode = await rig.under(contract({"block": "No."}, max_steps=1), chain(leg))
    step = await episode.step("add", {"n": 1})
    assert (step.blocked, step.reward, step.observation.data["total"]) == (True, 0, 4)


async def test_legs_may_share_a_step_limit(rig):
    episode = await rig.under(chain({"task": "5"}, {"task": "6"}, max_steps=3), task="1")
    steps = [await episode.step("add", {"n": 1}) for _ in range(3)]
    assert [step.truncated for step in steps] == [False, False, True]
    assert outcomes(await episode.verify()) == [("1", True), ("5", False), ("6", None)]


async def test_an_interleave_switches_every_n_steps_and_skips_finished_legs(rig):
    episode = await rig.under(
        chain({"task": "1"}, {"task": "5"}, order="interleave", every=2), task="3"
    )
    texts = []
    while not episode.done:
        texts.append((await episode.step("add", {"n": 1})).observation.text.replace("\n\n", " "))
    assert texts == [
        "Total: 1.",
        "Total: 2. Task 1 is paused. Task 2 begins. Reach 1.",
        "Total: 1. Task 2 is over. Task 3 begins. Reach 5.",
        "Total: 1.",
        "Total: 2. Task 3 is paused. Back to task 1, where you last saw: Total: 2.",
        "Total: 3. Task 1 is over. Back to task 3, where you last saw: Total: 2.",
        "Total: 3.",
        "Total: 4.",
        "Total: 5.",
    ]
    assert (await episode.verify()).success


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ([2, 8], [("2", True), ("8", True)]),
        ([None, 1], [("2", False), ("1", True)]),
        ([2, None, 1], [("2", True), ("8", False), ("1", True)]),
        ([], [("2", False), ("1", None)]),
        ([2], [("2", True), ("8", False), ("1", None)]),
    ],
)
async def test_a_branch_follows_the_verdict_and_one_not_taken_is_no_leg(rig, moves, expected):
    episode = await rig.under(BRANCH, task="2")
    for n in moves:
        await (episode.step("add", {"n": n}) if n else episode.step("give_up"))
    assert episode.done == (expected[-1][1] is True)
    assert outcomes(await episode.verify()) == expected


@pytest.mark.parametrize(
    ("layers", "spoil", "kind"),
    [
        (chain({"task": "1"}), True, "verifier"),
        (chain({"task": "crash"}), False, "environment"),
        (chain({"task": "1", "layers": [stage(add(1))]}), False, "harness"),
    ],
)
async def test_a_fault_in_any_leg_is_the_episodes_fault(rig, layers, spoil, kind):
    episode = await rig.under(layers, env="unruly", task="1")
    await episode.step("spoil_verifier", {"how": "raises" if spoil else "sound"})
    for call in (episode.step("add", {"n": 1}), episode.verify()):
        with pytest.raises(envrig.Fault) as raised:
            await call
        assert raised.value.kind == kind


@pytest.fixture(scope="module")
async def costly():
    async with server(COSTLY, max_episodes=1) as backend, proxy(backend) as front:
        yield front


@pytest.mark.parametrize(
    "layer",
    [
        chain({"task": "2"}, {"task": "3"}),
        chain({"task": "2"}, {"task": "3"}, max_steps=1),
        chain(
            {"name": "a", "task": "2", "on_failure": "b"},
            {"name": "b", "task": "3"},
            order="branch",
            on_failure="a",
        ),
    ],
)
async def test_with_scores_below_zero_stopping_costs_what_failing_does(costly, layer):
    for failures in range(4):
        episode = await costly.under(layer, env="costly", task="1")
        for _ in range(failures):
            if not episode.done:
                await episode.step("give_up")
        verdict = await episode.verify()
        assert [leg.verdict.score for leg in verdict.legs] == [-3.25, -2.5, -1.75]
        assert (verdict.success, verdict.score) == (False, -2.5)


async def test_an_unreached_leg_is_verified_after_its_stage_and_never_earns(costly):
    staged = {"task": "2", "layers": [stage(add(7))]}
    episode = await costly.under(chain(staged, {"task": "9"}), env="costly", task="1")
    verdict = await episode.verify()
    assert outcomes(verdict) == [("1", False), ("2", False), ("9", None)]
    assert verdict.legs[1].verdict.details["trail"] == [7]
    assert verdict.score == pytest.approx((-3.25 - 2.5) / 3)


async def test_stopping_escapes_neither_a_later_legs_fault_nor_its_split(rig):
    episode = await rig.under(chain({"task": "crash"}))
    with pytest.raises(envrig.Fault, match="environment fault"):
        await episode.verify()
    episode = await rig.under(chain({"task": "20"}))
    await episode.verify()
    assert (await rig.admin.trajectory(episode.id)).held_out


async def test_a_sequence_needs_only_one_place():
    async with server("Tally", max_episodes=1) as one, proxy(one) as site:
        episode = await site.under(chain({"task": "1"}, {"task": "1"}), task="1")
        for _ in range(3):
            await episode.step("add", {"n": 1})
        assert (await episode.verify()).success


@pytest.mark.integration
async def test_interleaves_take_all_their_places_or_none_and_never_deadlock():
    async with server("Tally", max_episodes=3) as small, proxy(small) as one, proxy(small) as other:
        pair = chain({"task": "1"}, order="interleave")

        async def play(site):
            async with await site.under(pair, task="1", timeout=60) as episode:
                while not episode.done:
                    await episode.step("add", {"n": 1})
                return (await episode.verify()).success

        assert all(await asyncio.gather(*map(play, [one, other] * 8)))
        holder = await one.under(pair)
        for call in (one.under(pair, timeout=0.2), holder.fork(timeout=0.2)):
            with pytest.raises(envrig.Fault, match="capacity"):
                await call
        await one.client.reset(task="1", timeout=0)
        with pytest.raises(envrig.RequestError, match=r"4 legs .* max_episodes \(3\)"):
            await one.put(chain(*[{"task": "1"}] * 3, order="interleave"))
