"""TRL's real GRPOTrainer. Where a test needs tool calls, the model's answers are scripted."""

import asyncio
import inspect
import json
import math
import os
import sys
from types import SimpleNamespace

import pytest
import torch
from tokenizers.models import BPE
from trainer_support import HEAD_START, MODEL, learned, rig_every_task, rigged_groups
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig
from trl.chat_template_utils import qwen2_5_chat_template
from trl.generation.vllm_generation import VLLMGeneration

from envrig import Fault, Observation, SetupError
from envrig.integrations import _trl_batch
from envrig.integrations._rollout import open_episode
from envrig.integrations.trl import Rollouts
from envrig.v1 import admin_pb2 as admin
from support import ROOT, contract, output_of, proxy, server

pytestmark = pytest.mark.timeout(900)
VOCABULARY = 2000


def config(folder, **changes):
    usual = {"num_generations": 4, "per_device_train_batch_size": 8, "max_steps": 1}
    usual["max_completion_length"] = 400
    on_cpu = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    return GRPOConfig(output_dir=folder, save_strategy="no", **on_cpu | usual | changes)


def small_tokenizer():
    """The model's commonest tokens, with their ids. A step's time grows with the vocabulary."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = qwen2_5_chat_template
    bpe = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    kept = {token: number for token, number in bpe["vocab"].items() if number < VOCABULARY}
    merges = [(a, b) for a, b in bpe["merges"] if {a, b, a + b} <= kept.keys()]
    tokenizer.backend_tokenizer.model = BPE(kept, merges)
    return tokenizer


def tiny_model(**changes):
    tiny = {"num_hidden_layers": 1, "hidden_size": 36, "head_dim": 4, "intermediate_size": 8}
    tiny |= {"num_attention_heads": 1, "num_key_value_heads": 1, "vocab_size": VOCABULARY}
    config = AutoConfig.from_pretrained(MODEL, **tiny | changes)
    return AutoModelForCausalLM.from_config(config).float()


def scripted(rollouts, calls, staged=0, **settings):
    """A trainer whose tiny model makes these tool calls, one for each rollout, and then stops."""
    model, tokenizer = tiny_model(), small_tokenizer()

    def generate(input_ids, **_):
        is_later = tokenizer.decode(input_ids[0]).count("<tool_response>") > staged
        texts = [
            f"<tool_call>\n{json.dumps({'name': n, 'arguments': a})}\n</tool_call>"
            for n, a in calls
        ]
        texts = ["Done."] * len(input_ids) if is_later else texts
        answers = [text + tokenizer.eos_token for text in texts]
        tokens = tokenizer(answers, padding=True, padding_side="right", return_tensors="pt")
        return torch.cat([input_ids, tokens["input_ids"]], dim=1)

    model.generate = generate
    return rollouts.trainer(model, processing_class=tokenizer, **settings)


async def records(front):
    return (await front.admin.follow("", "0", 0)).trajectories


async def test_the_example_samples_and_trains_for_two_steps(tmp_path):
    model = tmp_path / "model"
    tiny_model().save_pretrained(model)
    small_tokenizer().save_pretrained(model)
    async with server("babyai") as babyai, proxy(babyai) as front:
        example = ROOT / "examples" / "trainers" / "trl_grpo.py"
        said = await output_of(
            sys.executable, example, model, env={"ENVRIG_PROXY": front.listen}, cwd=tmp_path
        )
        ended = await records(front)
    assert "global_step=2" in said
    assert [record.ending for record in ended] == [admin.ENDING_VERIFIED] * 4
    assert len({(record.group, record.task.id, record.seed) for record in ended}) == 2


async def test_a_fault_drops_its_rollout_despite_other_rewards_and_steps_overlap(tmp_path):
    # The first call ends only once the last has begun.
    calls = [("wait_for", {"path": f"{tmp_path}/gate.waiting"}), ("crash", {})]
    calls += [("spoil_verifier", {"how": "raises"}), ("add", {"n": "x"}), ("add", {"n": 50})]
    calls += [("give_up", {})] * 2 + [("wait_for", {"path": f"{tmp_path}/gate"})]
    (tmp_path / "gate").touch()

    def brevity(completions, **_):
        return [0.25] * len(completions)

    async def style(completions, **_):
        return [0.5] * len(completions)

    def train(address):
        with Rollouts(config(tmp_path), address) as rollouts:
            trainer = scripted(rollouts, calls, reward_funcs=[brevity, style])
            trainer.train()
            return trainer._logs

    async with server("Unruly") as unruly, proxy(unruly) as front:
        logs = await asyncio.to_thread(train, front.listen)
        scores = sorted(r.verdict.score for r in await records(front) if r.HasField("verdict"))
    dropped = [False, True, True, *[False] * 5]
    assert {
        name: list(map(math.isnan, own)) for name, own in logs["rewards"].items()
    } == dict.fromkeys(["brevity", "style", "unruly"], dropped)
    assert sorted(r for r in logs["rewards"]["unruly"] if not math.isnan(r)) == pytest.approx(
        scores
    )
    assert list(logs["advantages"])[1:3] == [0, 0]


async def test_a_fault_in_reset_drops_it_too_and_no_epoch_or_run_repeats_a_group(tmp_path):
    def train(address):
        args = config(tmp_path, max_steps=2, num_generations=2, per_device_train_batch_size=2)
        with Rollouts(args, address) as rollouts:
            trainer = scripted(rollouts, [("leave", {})] * 2)
            trainer.train()
            return trainer.state.epoch, trainer._logs["rewards"]["doors"]

    async with server("Doors") as doors, proxy(doors) as front:
        broken = await front.put(contract(code="def on_observation(o, c):\n    return 1 / 0"))
        entry = admin.CurriculumEntry(task="only", harness=broken, weight=1)
        await front.admin.put_curriculum(admin.Curriculum(bare_share=0.01, entries=[entry]))
        for _ in range(2):
            epochs, rewards = await asyncio.to_thread(train, front.listen)
        ended = await records(front)
    assert epochs == 2
    # One draw in a hundred is bare.
    assert list(map(math.isnan, rewards)) == [bool(record.harness) for record in ended[-2:]]
    assert (len(ended), len({record.group for record in ended})) == (8, 4)
    assert {record.curriculum_version for record in ended} == {1}


async def test_too_little_capacity_is_said_at_the_start(tmp_path):
    async with server("Tally", max_episodes=7) as small:
        with pytest.raises(SetupError, match=r"opens 8 episodes.*room for 7"):
            await asyncio.to_thread(Rollouts, config(tmp_path), small.listen)


async def test_the_default_completion_length_is_warned_of(tally, tmp_path):
    args = config(tmp_path, max_completion_length=GRPOConfig.max_completion_length)
    with pytest.warns(UserWarning, match="max_completion_length is TRL's default"):
        await asyncio.to_thread(lambda: Rollouts(args, tally.listen).close())


async def test_staged_turns_are_in_the_prompt_and_have_no_loss(tally, tmp_path):
    batches = []

    def train(address):
        args = config(tmp_path, num_generations=2, per_device_train_batch_size=2)
        with Rollouts(args, address) as rollouts:
            trainer = scripted(rollouts, [("add", {"n": 2}), ("give_up", {})], staged=1)
            compute_loss = trainer.compute_loss

            def watched(model, inputs, **more):
                batches.append(inputs)
                return compute_loss(model, inputs, **more)

            trainer.compute_loss = watched
            trainer.train()
            return list(trainer._logs["rewards"]["tally"])

    async with proxy(tally) as front:
        entry = admin.CurriculumEntry(task="7", harness=await front.put(HEAD_START), weight=1)
        await front.admin.put_curriculum(admin.Curriculum(bare_share=0.01, entries=[entry]))
        # One draw in a hundred is bare.
        while not any(record.harness for record in await records(front)):
            rewards = await asyncio.to_thread(train, front.listen)
    assert rewards == pytest.approx([1, 1 / 3])
    batch = batches[-1]
    for prompt in map(learned, batch["prompt_ids"], batch["prompt_mask"]):
        assert (
            "user\nReach 7.<|im_end|>\n<|im_start|>assistant\n"
            '<tool_call>\n{"name": "add", "arguments": {"n": 5}}\n</tool_call><|im_end|>\n'
            "<|im_start|>user\n<tool_response>\nTotal: 5.\n\nValid actions:"
        ) in prompt
        assert prompt.count("Reach 7.") == 1
    in_loss = map(learned, batch["completion_ids"], batch["completion_mask"] * batch["tool_mask"])
    assert sorted(in_loss) == [
        f"<tool_call>\n{call}\n</tool_call><|im_end|>Done.<|im_end|>"
        for call in [
            '{"name": "add", "arguments": {"n": 2}}',
            '{"name": "give_up", "arguments": {}}',
        ]
    ]


@pytest.mark.parametrize(
    ("openings", "dropped"),
    [
        (["fault", "A", "A", "A"], [True, True, True, True]),
        (["A", "fault", "B", "A"], [False, True, True, False]),
    ],
)
async def test_no_rollout_is_scored_on_anothers_prompt_from_a_vllm_server(
    tally, tmp_path, monkeypatch, openings, dropped
):
    script = iter([*openings, *["C"] * 4])

    async def unsteady(*args, **settings):
        opening = next(script)
        if opening == "fault":
            raise Fault("environment", "broken on purpose")
        episode = await open_episode(*args, **settings)
        episode.observation = Observation(opening)
        return episode

    def serve(generation):
        """Stands in for the vLLM server, behind TRL's own code for sharing out its answers."""

        def generate(prompts, n, **_):
            answers = [[generation.processing_class.eos_token_id]] * (n * len(prompts))
            logprobs = [[[-1.0]]] * len(answers)
            return {"prompt_ids": prompts, "completion_ids": answers, "logprobs": logprobs}

        info = {
            "model_config": {"logprobs_mode": "processed_logprobs", "return_sampling_mask": False}
        }
        generation.vllm_client = SimpleNamespace(generate=generate, get_server_info=lambda: info)

    monkeypatch.setattr(_trl_batch, "open_episode", unsteady)
    monkeypatch.setattr(VLLMGeneration, "_init_vllm", serve)
    monkeypatch.setattr(VLLMGeneration, "sync_weights", lambda _: None)

    def train(address):
        with Rollouts(config(tmp_path, use_vllm=True, vllm_mode="server"), address) as rollouts:
            trainer = scripted(rollouts, [])
            trainer.train()
            return trainer._logs["rewards"]["tally"]

    async with proxy(tally) as front:
        rewards = await asyncio.to_thread(train, front.listen)
        verified = [record for record in await records(front) if record.HasField("verdict")]
    assert list(map(math.isnan, rewards)) == [*dropped, *[False] * 4]
    assert len(verified) == 8 - sum(dropped)


RANK = """
import os, sys
from test_trl import Rollouts, config, scripted
args = config(".", per_device_train_batch_size=2, max_steps=2, ddp_backend="gloo")
with Rollouts(args, sys.argv[1 + int(os.environ["RANK"])]) as rollouts:
    scripted(rollouts, [("give_up", {})] * 2).train()
"""


@pytest.mark.slow
async def test_a_group_across_processes_and_proxies_gets_one_draw(tally, tmp_path):
    def only(task, version):
        entry = admin.CurriculumEntry(task=task, weight=1)
        return admin.Curriculum(version=version, bare_share=0.01, entries=[entry])

    (tmp_path / "rank.py").write_text(RANK)
    async with proxy(tally) as ahead, proxy(tally) as behind:
        for front, curriculum in [
            (ahead, only("1", 1)),
            (behind, only("1", 1)),
            (ahead, only("2", 2)),
        ]:
            await front.admin.put_curriculum(curriculum)
        launch = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
        folders = [ROOT / "tests", ROOT / "tests" / "trainers", os.environ.get("PYTHONPATH", "")]
        path = {"PYTHONPATH": os.pathsep.join(map(str, folders))}
        ranks = "--nproc-per-node=2", "rank.py", ahead.listen, behind.listen
        await output_of(sys.executable, *launch, *ranks, env=path, cwd=tmp_path)
        draws = [
            {(r.group, r.task.id, r.seed, r.curriculum_version) for r in await records(front)}
            for front in (ahead, behind)
        ]
    assert draws[0] == draws[1]
    assert [version for *_, version in draws[0]] == [1, 1]


async def test_read_more_is_among_the_tools_that_are_read_once(tally, tmp_path):
    def read(address):
        with Rollouts(config(tmp_path), address) as rollouts:
            environment = rollouts.environment_factory()
            tools = {m.__name__: m for n, m in inspect.getmembers(environment) if "tool_" in n}
            environment.reset(**rollouts.dataset()[0])
            calls = tools["say"](text="abcde"), tools["read_more"]()
            return [asyncio.run(call) for call in calls]

    async with proxy(tally) as front:
        paging = contract({"paginate": 3}, {"when": {"tool": "say"}, "hint": "SECRET"})
        entry = admin.CurriculumEntry(task="7", harness=await front.put(paging), weight=1)
        await front.admin.put_curriculum(admin.Curriculum(bare_share=0, entries=[entry]))
        # Some draws are bare all the same.
        while "read_more" not in (results := await asyncio.to_thread(read, front.listen))[0]:
            pass
    assert (results[0][:4], results[1][:3], "SECRET" in str(results)) == ("abc\n", "de\n", False)


async def test_rigged_rows_keep_their_task_and_draw_a_harness_in_each_epoch(tally, tmp_path):
    def train(address):
        args = config(tmp_path, max_steps=2, num_generations=2, per_device_train_batch_size=4)
        with Rollouts(args, address) as rollouts:
            with pytest.raises(SetupError, match="list of task ids"):
                rollouts.dataset(tasks="37")
            rows = rollouts.dataset(tasks=["3", "7"], rigged=True)
            scripted(rollouts, [("give_up", {})] * 4, train_dataset=rows).train()

    async with proxy(tally) as front:
        await rig_every_task(front)
        await asyncio.to_thread(train, front.listen)
        assert await rigged_groups(front) == [("3", 1, 2)] * 2 + [("7", 1, 2)] * 2
