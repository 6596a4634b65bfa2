"""TRL's real GRPOTrainer. Where a test needs tool calls, the model's answers are scripted."""

import asyncio
import json
import math
import os
import sys

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import get_json_schema
from trl import GRPOConfig
from trl.chat_template_utils import qwen2_5_chat_template

from envrig import SetupError, Tool
from envrig.integrations._trl_tools import as_method
from envrig.integrations.trl import Rollouts
from envrig.v1 import admin_pb2 as admin
from support import ROOT, contract, output_of, proxy, server

pytestmark = pytest.mark.timeout(900)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def config(folder, **changes):
    usual = {"num_generations": 4, "per_device_train_batch_size": 8, "max_steps": 1}
    on_cpu = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False}
    return GRPOConfig(output_dir=folder, save_strategy="no", **on_cpu | usual | changes)


def scripted(rollouts, calls, **settings):
    """A trainer whose tiny model makes these tool calls, one for each rollout, and then stops."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.chat_template = qwen2_5_chat_template
    tiny = {"num_hidden_layers": 1, "hidden_size": 36, "head_dim": 4, "intermediate_size": 8}
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(MODEL, **tiny)).float()

    def generate(input_ids, **_):
        is_later = "<tool_response>" in tokenizer.decode(input_ids[0])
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


async def test_the_example_trains_a_real_model_for_two_steps(tmp_path):
    async with server("babyai") as babyai, proxy(babyai) as front:
        example = ROOT / "examples" / "trainers" / "trl_grpo.py"
        said = await output_of(
            sys.executable, example, env={"ENVRIG_PROXY": front.listen}, cwd=tmp_path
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


def test_a_tools_schema_survives_the_way_through_a_signature():
    properties = {
        "from": {"enum": ["a", "b"], "description": "Where.\nReturns: soon"},
        "sizes": {"type": "array", "items": {"type": "integer"}},
        "why": {"anyOf": [{"type": "string"}, {"type": "null"}], "maxLength": 9},
    }
    tool = Tool("reset", "Go.", {"type": "object", "properties": properties, "required": ["from"]})
    schema = get_json_schema(as_method(tool, None))["function"]
    assert (schema["name"], schema["parameters"]["required"]) == ("reset", ["from_"])
    read = schema["parameters"]["properties"]
    assert (read["from_"]["enum"], read["sizes"]["items"]) == (["a", "b"], {"type": "integer"})
    assert "maxLength" in read["why"]["description"]


RANK = """
import os, sys
from test_trl import Rollouts, config, scripted
args = config(".", per_device_train_batch_size=2, max_steps=2, ddp_backend="gloo")
with Rollouts(args, sys.argv[1 + int(os.environ["RANK"])]) as rollouts:
    scripted(rollouts, [("give_up", {})] * 2).train()
"""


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
        path = {
            "PYTHONPATH": os.pathsep.join([str(ROOT / "tests"), str(ROOT / "tests" / "trainers")])
        }
        ranks = "--nproc-per-node=2", "rank.py", ahead.listen, behind.listen
        await output_of(sys.executable, *launch, *ranks, env=path, cwd=tmp_path)
        draws = [
            {(r.group, r.task.id, r.seed, r.curriculum_version) for r in await records(front)}
            for front in (ahead, behind)
        ]
    assert draws[0] == draws[1]
    assert [version for *_, version in draws[0]] == [1, 1]
