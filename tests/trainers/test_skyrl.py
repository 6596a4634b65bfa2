"""SkyRL's real generator and its thread pool. Only the model is scripted."""

import asyncio
import sys
import threading
import weakref
from unittest import mock

import pytest
import skyrl_gym
import typing_extensions
from trainer_support import (
    HEAD_START,
    HINT,
    HINTS_OWN_TURN,
    learned,
    load_tokenizer,
    rig_every_task,
    rigged_groups,
)

import envrig
from envrig.integrations.skyrl import rows
from envrig.v1 import admin_pb2 as admin
from support import ROOT, output_of, proxy, server

# SkyRL asks for Python 3.12. On 3.11, Pydantic takes its TypedDicts only in this form.
with mock.patch("typing.TypedDict", typing_extensions.TypedDict):
    from skyrl.train.config import GeneratorConfig, SkyRLGymConfig
    from skyrl.train.generators.skyrl_gym_generator import SkyRLGymGenerator
    from skyrl.train.generators.utils import prepare_generator_input

pytestmark = pytest.mark.timeout(900)


class Engine:
    """Stands in for SkyRL's inference servers, which need a GPU. "..." marks a cut-off answer."""

    def __init__(self, answer):
        self.answer, self.is_cut_off = answer.removesuffix("..."), answer.endswith("...")

    async def generate(self, request, model=None):
        await asyncio.sleep(0)
        tokenizer, count = load_tokenizer(), len(request["prompt_token_ids"])
        tokens = tokenizer.encode(self.answer + ("" if self.is_cut_off else tokenizer.eos_token))
        return {
            "responses": [self.answer] * count,
            "response_ids": [list(tokens) for _ in range(count)],
            "response_logprobs": [[-1.0] * len(tokens) for _ in range(count)],
            "stop_reasons": ["length" if self.is_cut_off else "stop"] * count,
        }

    async def finish_session(self, session):
        pass


async def generate(front, row, count=1, answer="Action: add 1", workers=32, **settings):
    config = GeneratorConfig(**{"max_turns": 5, "max_input_length": 4000} | settings)
    gym = SkyRLGymConfig(max_env_workers=workers)
    generator = SkyRLGymGenerator(config, gym, Engine(answer), load_tokenizer())
    batch = {
        "prompts": [[{"role": "system", "content": "Be brief."}]] * count,
        "env_classes": ["envrig"] * count,
        "env_extras": [row | {"address": front.listen} for _ in range(count)],
    }
    # On a loop of its own, since SkyRL may block it, and the servers run on this one.
    return await asyncio.to_thread(asyncio.run, generator.generate(batch, disable_tqdm=True))


async def test_staged_turns_are_conversation_outside_the_loss_mask(rig):
    output = await generate(
        rig, {"env": "tally", "task": "7", "harness": await rig.put(HEAD_START)}
    )
    prompt = load_tokenizer().decode(output["prompt_token_ids"][0])
    assert (
        "user\nReach 7.<|im_end|>\n"
        '<|im_start|>assistant\nAction: add {"n": 5}<|im_end|>\n'
        "<|im_start|>user\nTotal: 5.\n\nValid actions:"
    ) in prompt
    assert prompt.count("Reach 7.") == 1
    own = learned(output["response_ids"][0], output["loss_masks"][0])
    assert (own, sum(output["rewards"][0])) == ("Action: add 1<|im_end|>" * 2, 1)


@pytest.mark.parametrize(("count", "places", "workers"), [(200, 3, 32), (6, 1, 1)])
async def test_trajectories_that_outnumber_places_and_threads_take_turns(count, places, workers):
    async with server("Tally", max_episodes=places) as small:
        output = await generate(small, {"task": "2"}, count, workers=workers)
    assert list(map(sum, output["rewards"])) == [1] * count


@pytest.mark.parametrize("settings", [{"workers": 0}, {"batched": True}])
async def test_a_batch_that_cannot_take_turns_is_refused_with_the_remedy(settings):
    async with server("Tally", max_episodes=2) as small:
        assert len((await generate(small, {"task": "1"}, 2, **settings))["rewards"]) == 2
        with pytest.raises(envrig.SetupError, match=r"room for 2.*max_env_workers"):
            await generate(small, {"task": "1"}, 3, **settings)


async def test_other_environments_stay_on_skyrls_pool(tally):
    gym = SkyRLGymConfig(max_env_workers=1)
    config = GeneratorConfig(max_turns=5, max_input_length=4000)
    generator = SkyRLGymGenerator(config, gym, Engine("Action: add 1"), load_tokenizer())
    only_thread = generator.env_executor.submit(threading.get_ident).result()
    batch = {
        "prompts": [[]],
        "env_classes": ["envrig"],
        "env_extras": [{"task": "1", "address": tally.listen}],
    }
    await asyncio.to_thread(asyncio.run, generator.generate(batch, disable_tqdm=True))
    assert generator.env_executor.submit(threading.get_ident).result() == only_thread


async def test_another_generators_pool_is_refused_a_wait_and_whole_threads_take_turns():
    def play(front):
        env = skyrl_env(front, task="1")
        env.init([])
        return env.step("Action: add 1")["reward"]

    async with server("Tally", max_episodes=1) as small:
        assert await asyncio.gather(*(asyncio.to_thread(play, small) for _ in range(4))) == [1] * 4
        first, second = (skyrl_env(small, task="1") for _ in range(2))
        await asyncio.to_thread(first.init, [])
        with pytest.raises(envrig.SetupError, match=r"room for 1.*SkyRL's own generator"):
            await asyncio.to_thread(second.init, [])
        await asyncio.to_thread(first.close)


async def test_an_environment_that_is_never_closed_gives_its_place_back():
    def play(front):
        kept = skyrl_env(front, task="1")
        kept.init([])
        dropped = weakref.ref(kept)
        del kept
        assert dropped() is None

    async with server("Tally", max_episodes=1) as small:
        await asyncio.to_thread(play, small)
        assert sum((await generate(small, {"task": "1"}))["rewards"][0]) == 1


async def test_an_episode_that_skyrls_limits_cut_short_still_gets_its_verdict(tally):
    """SkyRL itself would score it 0, which may be more than a wrong answer gets."""
    with pytest.warns(UserWarning, match="generator.max_turns is 1"):
        brief = await generate(tally, {"task": "9"}, max_turns=GeneratorConfig().max_turns)
    length = len(brief["prompt_token_ids"][0])
    with pytest.warns(UserWarning, match="fills generator.max_input_length"):
        full = await generate(tally, {"task": "9"}, max_input_length=length)
    assert sum(brief["rewards"][0]) == sum(full["rewards"][0]) == pytest.approx(1 / 9)
    with pytest.raises(envrig.SetupError, match=f"the prompt has {length} tokens"):
        await generate(tally, {"task": "9"}, max_input_length=length - 1)


@pytest.mark.filterwarnings("ignore:an episode is verified")
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("answer", "score"),
    [("Action: add 1", 1), ("Maybe\nAction: add 1...", 0.5), ("<think>\nAction: add 1", 0.5)],
)
async def test_what_cut_off_or_open_reasoning_weighs_is_not_played(tally, answer, score, batched):
    output = await generate(tally, {"task": "1"}, answer=answer, max_turns=1, batched=batched)
    (reward,) = output["rewards"]
    assert (reward if batched else sum(reward)) == score


def skyrl_env(front, **row):
    return skyrl_gym.make("envrig", env_config={"address": front.listen}, extras=row)


async def test_skyrl_is_rewarded_by_the_verdict_and_raises_a_fault(rig):
    def play():
        env = skyrl_env(rig, env="unruly", task="3", max_turns=3)
        (system, user), _ = env.init([{"role": "system", "content": "Be brief."}])
        assert system["content"].startswith("Be brief.\n\nTally, with tools")
        assert user["content"].startswith("Reach 3.\n\nValid actions:")
        assert "End your answer" in env.step("Hm.")["observations"][0]["content"]
        steps = [env.step("Action: add 1") for _ in range(2)]
        assert [(step["reward"], step["done"]) for step in steps] == [(0, False), (0.5, True)]
        env.init([])
        with pytest.raises(envrig.Fault):
            env.step("Action: crash")

    await asyncio.to_thread(play)


async def test_the_skyrl_example_runs():
    async with server("babyai") as babyai, proxy(babyai) as front:
        example = ROOT / "examples" / "trainers" / "skyrl_env.py"
        assert "success" in await output_of(
            sys.executable, example, env={"ENVRIG_PROXY": front.listen}
        )


async def test_a_pinned_group_keeps_its_draw_across_proxies_and_an_update(tally, ray):
    def only(task, version):
        entry = admin.CurriculumEntry(task=task, weight=1)
        return admin.Curriculum(version=version, bare_share=0.01, entries=[entry])

    def first_task(address, row):
        import envrig.integrations.skyrl  # noqa: F401

        env = skyrl_gym.make("envrig", env_config={"address": address}, extras=row)
        return env.init([])[1]["task"]

    row = rows(1)[0] | {"group": "g"}
    async with proxy(tally) as one, proxy(tally) as other:
        await one.admin.put_curriculum(only("1", 1))
        assert await asyncio.to_thread(first_task, one.listen, row) == "1"
        # In another process, at a proxy that has yet to get that version.
        waiting = ray.remote(first_task).remote(other.listen, row)
        for curriculum in (only("1", 1), only("2", 2)):
            await other.admin.put_curriculum(curriculum)
        assert await waiting == "1"


async def test_a_hint_is_a_users_turn_of_its_own(rig):
    output = await generate(rig, {"env": "tally", "task": "2", "harness": await rig.put(HINT)})
    tokens, mask = output["response_ids"][0], output["loss_masks"][0]
    assert HINTS_OWN_TURN in load_tokenizer().decode(tokens)
    assert learned(tokens, mask) == "Action: add 1<|im_end|>" * 2


@pytest.mark.filterwarnings("ignore:an episode is verified")
@pytest.mark.parametrize("batched", [False, True])
async def test_rigged_rows_keep_their_task_and_draw_a_harness_in_each_epoch(tally, batched):
    config = GeneratorConfig(max_turns=1, max_input_length=4000, batched=batched)
    engine = Engine("Action: give_up")
    generator = SkyRLGymGenerator(config, SkyRLGymConfig(), engine, load_tokenizer())
    async with proxy(tally) as front:
        usual = {"prompt": [{"role": "system", "content": ""}], "env_class": "envrig"}
        extras = {"rigged": True, "address": front.listen}
        prompts = [usual | {"uid": task, "env_extras": extras | {"task": task}} for task in "37"]
        for epoch in range(2):
            await rig_every_task(front)
            batch, _ = prepare_generator_input(prompts, 3, None, "envrig", "train", epoch)
            await asyncio.to_thread(asyncio.run, generator.generate(batch, disable_tqdm=True))
        assert await rigged_groups(front) == [("3", 1, 3), ("3", 2, 3), ("7", 1, 3), ("7", 2, 3)]
        with pytest.raises(envrig.SetupError, match="a new `group`"):
            await asyncio.to_thread(skyrl_env, front, task="3", rigged=True)
