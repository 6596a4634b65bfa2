"""SkyRL and verl, against their real base classes; and GEM, which needs this venv too."""

import asyncio
import sys

import hydra
import pytest
import ray
import skyrl_gym
from omegaconf import OmegaConf
from transformers import AutoTokenizer
from verl.experimental.agent_loop.agent_loop import DictConfigWrap
from verl.workers.rollout.replica import TokenOutput

import envrig
from envrig.integrations.skyrl import rows
from envrig.v1 import admin_pb2 as admin
from support import ROOT, output_of, proxy, server
from test_bridges import EXAMPLES, act, played_under_a_harness

pytestmark = pytest.mark.timeout(900)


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


async def test_a_pinned_group_keeps_its_draw_across_proxies_and_an_update(tally):
    def only(task, version):
        entry = admin.CurriculumEntry(task=task, weight=1)
        return admin.Curriculum(version=version, bare_share=0.01, entries=[entry])

    def first_task(address, row):
        import envrig.integrations.skyrl  # noqa: F401

        env = skyrl_gym.make("envrig", env_config={"address": address}, extras=row)
        return env.init([])[1]["task"]

    row = rows(1)[0] | {"group": "g"}
    await asyncio.to_thread(
        ray.init, "local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1"
    )
    try:
        async with proxy(tally) as one, proxy(tally) as other:
            await one.admin.put_curriculum(only("1", 1))
            assert await asyncio.to_thread(first_task, one.listen, row) == "1"
            # In another process, at a proxy that has yet to get that version.
            waiting = ray.remote(first_task).remote(other.listen, row)
            for curriculum in (only("1", 1), only("2", 2)):
                await other.admin.put_curriculum(curriculum)
            assert await waiting == "1"
    finally:
        ray.shutdown()


class Engine:
    """Stands in for verl's inference servers, which need a GPU."""

    def __init__(self, tokenizer, answers):
        self.answers = [tokenizer.encode(answer + tokenizer.eos_token) for answer in answers]
        self.turns = iter(self.answers)

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        tokens = next(self.turns)
        return TokenOutput(token_ids=tokens, log_probs=[-1.0] * len(tokens))


async def verl_rollout(answers, room=2000, use_v1=True, **row):
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    rollout = {"prompt_length": 4000, "response_length": room}
    config = OmegaConf.create(
        {"actor_rollout_ref": {"rollout": rollout}, "trainer": {"use_v1": use_v1}}
    )
    engine = Engine(tokenizer, answers)
    (example,) = OmegaConf.load(ROOT / "examples" / "trainers" / "verl_agent.yaml")
    loop = hydra.utils.instantiate(
        example,
        trainer_config=DictConfigWrap(config),
        server_manager=engine,
        tokenizer=tokenizer,
        processor=None,
        dataset_cls=None,
        data_config=DictConfigWrap(OmegaConf.create({})),
    )
    output = await loop.run({"logprobs": True}, uid="u", raw_prompt=[], extra_info=row)
    return output, engine, tokenizer


async def test_verl_masks_all_but_the_models_tokens_and_drops_a_fault(rig, monkeypatch):
    monkeypatch.setenv("ENVRIG_PROXY", rig.listen)
    answers = ["One.\nAction: add 1", "Action: add 2"]
    output, engine, tokenizer = await verl_rollout(answers, env="tally", task="3")
    own = [
        token for token, kept in zip(output.response_ids, output.response_mask, strict=True) if kept
    ]
    assert own == engine.answers[0] + engine.answers[1]
    assert output.response_logprobs == [-float(kept) for kept in output.response_mask]
    assert "Total: 1." in tokenizer.decode(output.response_ids)
    assert output.as_dict()["rm_scores"].sum() == 1
    short, *_ = await verl_rollout(answers, room=20, env="tally", task="3")
    assert (short.reward_score, short.response_ids) == (pytest.approx(1 / 3), engine.answers[0])
    drawn, *_ = await verl_rollout(["Action: give_up"], env="tally")
    assert drawn.reward_score < 1
    assert (await verl_rollout(["Action: crash"], env="unruly", task="3"))[0] == []
    with pytest.raises(envrig.Fault):
        await verl_rollout(["Action: crash"], use_v1=False, env="unruly", task="3")


async def test_gem():
    env, guess = "gem:game:GuessTheNumber-v0-easy", act(text="\\boxed{1}")
    first, step, verdict = await played_under_a_harness(env, {}, guess, act(text="\\boxed{7}"))
    assert "Guess The Number" in first
    assert "higher than 1" in first
    assert verdict.success == ("Congratulations" in step.observation.text)
    assert verdict.details["grader"].startswith("gem-llm")
    assert "you guessed 5" in await output_of(EXAMPLES / "guess-the-number.sh")
