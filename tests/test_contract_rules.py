import pytest

import envrig
from envrig.protocol.limits import Limits
from support import add, contract, proxy, say, server

ADD = {"tool": "add"}


async def play(episode, *actions):
    return [await episode.step(action["tool"], action["args"]) for action in actions]


async def blocks(rig, rule, *actions, **more):
    episode = await rig.under(contract({"block": "No."} | rule), task="20", **more)
    return [step.blocked for step in await play(episode, *actions)]


async def test_a_block_keeps_the_action_from_the_environment_and_spends_a_step(rig):
    episode = await rig.under(contract({"when": ADD, "block": "Nothing happens."}))
    before = episode.observation
    steps = await play(episode, *[add(1)] * 12)
    seen = envrig.Observation("Nothing happens.", data=before.data, choices=before.choices)
    assert steps[0] == envrig.Step(observation=seen, blocked=True)
    assert [step.truncated for step in steps] == [False] * 11 + [True]
    assert (await episode.verify()).details["trail"] == []


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({}, [1, 1, 1, 1]),
        ({"when": ADD}, [1, 0, 1, 1]),
        ({"when": {"args": {"n": "^1$"}}}, [1, 0, 0, 1]),
        ({"when": {"args": {"text": "ell"}}}, [0, 1, 0, 0]),
        ({"when": {"observation": "^hello"}}, [0, 0, 1, 0]),
        ({"when": {"from_step": 2, "until_step": 3}}, [0, 1, 1, 0]),
        ({"when": {"after": {"tool": "say"}}}, [0, 0, 1, 1]),
        ({"when": ADD | {"unless_after": {"tool": "say"}}}, [1, 0, 0, 0]),
        ({"when": ADD, "times": 2}, [1, 0, 1, 0]),
        ({"probability": 0}, [0, 0, 0, 0]),
        ({"probability": 1, "times": 3}, [1, 1, 1, 0]),
    ],
)
async def test_conditions_and_doses(rig, rule, expected):
    assert await blocks(rig, rule, add(1), say("hello"), add(11), add(1)) == expected


async def test_after_ignores_invalid_and_blocked_actions(rig):
    gate = {"when": ADD | {"unless_after": {"tool": "say"}}, "block": "Speak first."}
    hush = {"when": {"args": {"text": "loud"}}, "block": "Hush."}
    episode = await rig.under(contract(hush), contract(gate))
    steps = await play(episode, say("nonsense"), say("loud"), add(1), say("hi"), add(1))
    assert [step.observation.text for step in steps[2:]] == ["Speak first.", "hi", "Total: 1."]


@pytest.mark.integration
async def test_luck_follows_the_seed_and_the_step_and_not_the_agent(rig):
    rule = {"probability": 0.3}
    by_seed = [await blocks(rig, rule, *[say("a")] * 12, seed=seed) for seed in range(30)]
    assert await blocks(rig, rule, *[add(1)] * 12, seed=7) == by_seed[7]
    assert len(set(map(tuple, by_seed))) > 20
    assert 0.22 < sum(map(sum, by_seed)) / 360 < 0.38


@pytest.mark.parametrize(("luck", "blocked"), [(0.29, True), (0.3, False)])
async def test_fixed_luck_stands_for_every_draw_of_rules_and_code(rig, luck, blocked):
    code = "def on_observation(seen, context):\n    return {'text': str(context['luck'])}"
    episode = await rig.under(
        contract({"probability": 0.3, "block": ""}, code=code, fixed_luck=luck)
    )
    steps = await play(episode, *[say("a")] * 6)
    assert {(step.blocked, step.observation.text) for step in steps} == {(blocked, str(luck))}


async def test_each_rule_sees_the_earlier_ones_edits(rig):
    episode = await rig.under(
        contract(
            {"when": {"tool": "give_up"}, "rewrite": add(5)},
            {"when": {"args": {"n": "5"}}, "rewrite": {"args": {"n": 6}}},
            {"when": ADD, "append": "Keep going."},
            {"when": {"observation": "Keep"}, "replace": {"pattern": r"(\d)", "with": r"é\1\\"}},
        )
    )
    step = await episode.step("give_up")
    assert (step.observation.text, step.reward) == ("Total: é6\\.\nKeep going.", 1.5)


async def test_actions_pass_from_the_last_layer_and_observations_from_the_first(rig):
    def layer(name):
        return contract({"when": {"tool": "say"}, "rewrite": say(name)}, {"append": name})

    episode = await rig.under(layer("inner"), layer("outer"))
    assert episode.observation.text == "Reach 9.\ninner\nouter"
    assert (await play(episode, say("x")))[0].observation.text == "inner\ninner\nouter"


async def test_a_block_skips_inner_layers_and_transitions_but_not_observations(rig):
    follow = {"follow_with": [add(1)]}
    inner = contract(follow, {"append": "inner"}, max_steps=2)
    middle = contract({"block": "No."}, {"block": "Unreached."}, follow, {"append": "middle"})
    episode = await rig.under(inner, middle, contract(follow, {"append": "outer"}))
    first, second = await play(episode, add(1), add(1))
    assert (first.observation.text, second.truncated) == ("No.\nmiddle\nouter", True)
    assert (await episode.verify()).details["trail"] == []


async def test_a_follow_up_spends_no_step_and_earns_no_reward(rig):
    episode = await rig.under(
        contract({"when": ADD, "follow_with": [add(-3), add(2)]}, max_steps=3)
    )
    steps = await play(episode, add(1), add(1), add(1))
    assert [(s.observation.text, s.reward) for s in steps] == [("Total: 0.", 0.25)] * 3
    assert [step.truncated for step in steps] == [False, False, True]


async def test_a_follow_up_may_end_the_episode_and_never_follows_an_end_or_a_mistake(rig):
    layer = contract({"follow_with": [say("nonsense"), add(1), say("late")]})
    episode = await rig.under(layer, task="2")
    mistake, step = await play(episode, say("nonsense"), add(1))
    assert (mistake.invalid, step.invalid, step.terminated) == (True, False, True)
    assert (await episode.verify()).details["trail"] == ["nonsense", 1, "nonsense", 1]
    episode = await rig.under(layer, task="2")
    await play(episode, add(2))
    assert (await episode.verify()).details["trail"] == [2]


async def test_effects_on_the_observation_apply_from_the_first(rig):
    rules = [{"truncate": 5}, {"hide_choices": "^(2|say)$"}, {"drop_data": ["total", "absent"]}]
    episode = await rig.under(contract(*rules))
    only = [envrig.Action("add", {"n": 1})]
    assert episode.observation == envrig.Observation("Reach", data={"seed": 0}, choices=only)
    (step,) = await play(episode, add(2))
    assert step.observation == envrig.Observation("Total", data={"seed": 0}, choices=only)


async def test_an_edit_that_changes_nothing_is_no_firing(rig):
    episode = await rig.under(contract({"replace": {"pattern": "hi", "with": "ho"}, "times": 1}))
    steps = await play(episode, add(1), say("hi"), say("hi"))
    assert [step.observation.text for step in steps] == ["Total: 1.", "ho", "hi"]


async def test_pictures_pass_an_edit_untouched(rig):
    episode = await rig.under(contract({"append": "!"}), env="unruly")
    step = await episode.step("picture", {"size": 3})
    assert step.observation.parts == [envrig.Part("image/png", b"\x89" * 3)]


@pytest.mark.parametrize("hide", [{"hide_tool": "add"}, {"hide_tool": True, "tool": "add"}])
async def test_a_hidden_tool_reads_like_one_that_never_existed_until_it_returns(rig, hide):
    when = {"unless_after": {"tool": "say"}} | ({"tool": hide["tool"]} if "tool" in hide else {})
    episode = await rig.under(contract({"when": when, "hide_tool": hide["hide_tool"]}))
    assert [tool.name for tool in episode.tools] == ["say", "give_up"]
    assert [choice.tool for choice in episode.observation.choices] == ["say"]
    for name in ("add", "other"):
        step = await episode.step(name, {"n": 1})
        assert (step.invalid, step.blocked) == (True, False)
        assert (
            step.observation.text
            == f"There is no tool named {name!r}. The tools are: say, give_up."
        )
    await play(episode, say("hi"))
    assert [tool.name for tool in episode.tools] == ["add", "say", "give_up"]
    assert len(episode.observation.choices) == 3
    assert not (await episode.step("add", {"n": 1})).invalid


async def test_a_tool_returns_on_time_even_when_an_outer_layer_blocks(rig):
    hide = contract({"when": {"until_step": 2}, "hide_tool": "add"})
    episode = await rig.under(hide, contract({"block": "No."}))
    offered = []
    for _ in range(3):
        offered.append(len(episode.tools))
        await play(episode, say("hi"))
    assert offered == [2, 2, 3]


async def test_max_steps_can_only_tighten_the_limit(rig):
    assert (await rig.under(contract(max_steps=99))).max_steps == 12
    episode = await rig.under(contract(max_steps=1), task="1")
    step = await episode.step("add", {"n": 1})
    assert (step.terminated, step.truncated) == (True, False)


async def test_rules_that_multiply_the_text_meet_the_message_limit():
    grow = {"replace": {"pattern": ".", "with": r"\0" * 10}}
    async with (
        server("Tally") as backend,
        proxy(backend, limits=Limits(message_bytes=50_000)) as site,
    ):
        with pytest.raises(envrig.Fault, match=r"harness fault.*message_bytes"):
            await site.under(contract(*[grow] * 20))
