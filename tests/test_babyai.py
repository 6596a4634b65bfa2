import itertools

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minigrid.core.constants import IDX_TO_COLOR, IDX_TO_OBJECT

import envrig
from envrig.protocol import wire
from envrig_adapters.babyai import BabyAI
from envrig_adapters.babyai.levels import COMMANDS, level_specs
from hypothesis_profiles import examples
from in_memory import server

# minigrid's own documentation says that its bot cannot solve these.
BEYOND_THE_BOT = {"KeyInBox", "PutNextS5N2Carrying", "PutNextS6N3Carrying", "PutNextS7N4Carrying"}


@pytest.fixture(scope="module")
async def babyai():
    async with server("babyai", options={"keep_overlap": "true"}) as running:
        yield running


async def test_train_and_test_share_no_task_number(babyai):
    train, test = [await babyai.client.tasks(split=split) for split in ("train", "test")]
    assert (len(train), len(test)) == (96 * 200, 96 * 50)
    assert {t.id.split("/")[1] for t in train}.isdisjoint(t.id.split("/")[1] for t in test)


@pytest.mark.integration
async def test_the_expert_solves_every_level_that_the_bot_can_and_prints_nothing(babyai, capfd):
    failed = {
        level
        for level in level_specs()
        if not (await babyai.admin.verify_reference("", f"{level}/1", 0)).success
    }
    assert failed == BEYOND_THE_BOT
    assert capfd.readouterr().out == ""


async def test_the_expert_gives_up_where_the_bot_would_search_for_ever(babyai):
    assert not (await babyai.admin.verify_reference("", "UnlockToUnlock/4", 0)).success


@pytest.mark.integration
@examples(6)
@given(st.integers(0, 199), st.lists(st.sampled_from(list(COMMANDS)[:5]), min_size=4, max_size=12))
async def test_the_expert_takes_over_after_any_start(babyai, number, commands):
    async with await babyai.client.reset(task=f"PutNextLocal/{number}") as episode:
        for command in commands:
            if not episode.done:
                await episode.step("act", {"command": command})
        while not episode.done:
            await episode.step(wire.decode_action(await babyai.admin.expert(episode.id)))
        assert (await episode.verify()).success


@pytest.mark.integration
@pytest.mark.parametrize(
    "level", ["GoToLocalS5N2", "OpenDoorDebug", "PickupDistDebug", "KeyCorridorS3R1"]
)
@examples(4)
@given(st.integers(0, 199), st.lists(st.sampled_from(list(COMMANDS)), min_size=8, max_size=40))
def test_views_limits_and_verdicts_are_those_of_minigrid_itself(level, number, commands):
    """The commands are repeated until the episode ends."""
    stock, env = gymnasium.make(level_specs()[level].id), BabyAI([level], keep_overlap=True)
    seen, _ = stock.reset(seed=number)
    shown = env.reset(env.tasks()[number], 99)
    for steps, command in enumerate(itertools.cycle(commands), start=1):
        expected = {
            (IDX_TO_OBJECT[kind], IDX_TO_COLOR[color], 6 - y, x - 3)
            for x, column in enumerate(seen["image"])
            for y, (kind, color, _) in enumerate(column)
            if IDX_TO_OBJECT[kind] not in ("unseen", "empty", "wall") and (x, y) != (3, 6)
        }
        objects = shown.data["objects"]
        assert {(o["type"], o["color"], o["ahead"], o["right"]) for o in objects} == expected
        assert all(f"{o['color']} {o['type']}" in shown.text for o in objects)
        seen, reward, terminated, truncated, _ = stock.step(COMMANDS[command])
        shown = (outcome := env.act(command)).observation
        assert (outcome.terminated, steps == env.max_steps) == (terminated, truncated)
        if terminated or truncated:
            break
    assert env.verify().success == (reward > 0)


def starts(level, split, **options):
    """Each task's whole grid, as Minigrid prints it, with its mission."""
    envs = [(BabyAI(**options), task) for task in BabyAI([level]).tasks() if task.split == split]
    for env, task in envs:
        env.reset(task, 0)
    return [(env._world.pprint_grid(), env.statement) for env, _ in envs]


@pytest.mark.integration
@pytest.mark.parametrize("level", ["GoToObjS4", "OpenRedDoor"])
def test_no_held_out_layout_is_trained_on_and_other_tasks_are_minigrids_own(level):
    test, train = set(starts(level, "test")), starts(level, "train")
    stock = starts(level, "train", keep_overlap=True)
    assert test & set(stock)
    assert not test & set(train)
    assert all(own == first for own, first in zip(train, stock, strict=True) if first not in test)


@pytest.mark.integration
def test_nor_is_one_that_a_variant_of_the_level_holds_out():
    test = set(starts("OpenRedBlueDoors", "test"))
    assert test & set(starts("OpenRedBlueDoorsDebug", "train", keep_overlap=True))
    assert not test & set(starts("OpenRedBlueDoorsDebug", "train"))


async def test_the_expert_plays_the_layout_that_replaces_a_held_out_one():
    async with server("babyai", options={"levels": "OpenRedDoor"}) as running:
        for number in range(10):
            assert (await running.admin.verify_reference("", f"OpenRedDoor/{number}", 0)).success


def test_held_out_tasks_can_begin_later():
    tasks = BabyAI(["GoToLocal"], train=0, test=2, skip_test=200).tasks()
    assert [task.id for task in tasks] == ["GoToLocal/1000200", "GoToLocal/1000201"]


async def test_options_choose_the_levels_and_the_limit():
    options = {"levels": "GoToLocal,Pickup", "train": "2", "test": "0", "max_steps": "7"}
    async with server("babyai", options=options) as site:
        ids = [task.id for task in await site.client.tasks()]
        assert ids == ["GoToLocal/0", "GoToLocal/1", "Pickup/0", "Pickup/1"]
        episode = await site.client.reset(task="Pickup/1")
        assert episode.max_steps == 7
        assert (await episode.step("act", {"command": "fly"})).invalid
    with pytest.raises(envrig.SetupError, match="did you mean 'GoToLocal'"):
        async with server("babyai", options={"levels": "GotoLocal"}):
            pass
