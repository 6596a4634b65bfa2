"""verl's default trainer, from its agent loop worker through its replay buffer to its metrics.

The model is scripted, and the steps that need its weights are left out.
"""

import asyncio
import itertools
from pathlib import Path
from types import SimpleNamespace

import hydra
import numpy as np
import pytest
import transfer_queue as tq
import verl
from huggingface_hub import snapshot_download
from omegaconf import OmegaConf
from trainer_support import (
    HEAD_START,
    HINT,
    HINTS_OWN_TURN,
    MODEL,
    learned,
    load_tokenizer,
    rig_every_task,
    rigged_groups,
)
from verl.trainer.ppo.v1 import AgentLoopWorkerTQ, PPOTrainerSync
from verl.workers.rollout.replica import TokenOutput

from support import ROOT, proxy, server

pytestmark = pytest.mark.timeout(900)
ROLLOUT = "actor_rollout_ref.rollout"


@pytest.fixture(scope="module")
def config(ray):
    """verl's own defaults, with what the example and the docs say to change."""
    folder = Path(verl.__file__).parent / "trainer" / "config"
    model = snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt"])
    changes = [
        f"actor_rollout_ref.model.path={model}",
        f"{ROLLOUT}.name=vllm",
        f"{ROLLOUT}.n=2",
        f"{ROLLOUT}.calculate_log_probs=true",
        f"{ROLLOUT}.agent.agent_loop_config_path={ROOT}/examples/trainers/verl_agent.yaml",
        f"{ROLLOUT}.agent.default_agent_loop=envrig",
        "algorithm.adv_estimator=grpo",
        "algorithm.rollout_correction.bypass_mode=true",  # It takes the engine's log probabilities.
        "data.train_batch_size=1",
        "data.gen_batch_size=1",
        "data.max_prompt_length=4000",
        "transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
    ]
    with hydra.initialize_config_dir(str(folder), version_base=None):
        composed = hydra.compose("ppo_trainer", changes)
    tq.init(composed.transfer_queue)
    yield composed
    tq.close()


class Engine:
    """Stands in for verl's inference servers. Each new rollout gets the next list of answers.

    An answer that ends in "..." is cut off there.
    """

    def __init__(self, scripts):
        self.scripts, self.begun = itertools.cycle(scripts), {}

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        if request_id not in self.begun:
            self.begun[request_id] = enumerate(next(self.scripts))
        turn, answer = next(self.begun[request_id])
        ending = "" if answer.endswith("...") else load_tokenizer().eos_token
        tokens = load_tokenizer().encode(answer.removesuffix("...") + ending)
        return TokenOutput(
            token_ids=tokens,
            stop_reason="completed",
            log_probs=[-1.0] * len(tokens),
            num_preempted=1,
            routed_experts=np.ones((len(prompt_ids) + len(tokens), 1, 1), np.int16),
            extra_fields={
                "min_global_steps": turn + 1,
                "max_global_steps": turn + 1,
                "spec_num_draft_tokens": 3,
            },
        )


@pytest.fixture
def train(config, rig, monkeypatch):
    async def one_step(row, scripts, changes=None, front=rig):
        monkeypatch.setenv("ENVRIG_PROXY", front.listen)
        own, loop = config.copy(), asyncio.get_running_loop()
        for key, value in (changes or {}).items():
            OmegaConf.update(own, key, value)

        def step():
            worker = AgentLoopWorkerTQ.__ray_actor_class__(own, Engine(scripts))

            def dispatch(batch):
                asyncio.run_coroutine_threadsafe(worker.generate_sequences(batch), loop).result()

            trainer = PPOTrainerSync(own)
            trainer.agent_loop_manager = SimpleNamespace(generate_sequences=dispatch)
            trainer.resource_pool_manager = SimpleNamespace(get_n_gpus=lambda: 1)
            trainer.train_dataloader_it = (batch_of(row) for _ in itertools.count())
            trainer.global_steps, trainer.replay_buffer.poll_interval = 3, 0.05
            trainer._add_batch_to_generate()
            batch, metrics = trainer.replay_buffer.sample(3, "train", own.data.train_batch_size)
            batch = trainer._compute_advantage(batch, metrics)
            trainer._compute_metrics(batch, metrics, {"step": 1.0}, global_steps=3, epoch=0)
            return tq.kv_batch_get(keys=batch.keys, partition_id="train"), metrics

        try:
            return await asyncio.to_thread(step)
        finally:
            await tq.async_kv_clear(list((await tq.async_kv_list())["train"]), "train")

    return one_step


def batch_of(extra_info):
    """One row, as verl's data loader gives it."""
    row = {"raw_prompt": [{"role": "system", "content": "Be brief."}], "extra_info": extra_info}
    columns = {name: np.empty(1, object) for name in [*row, "index"]}
    for name, value in (row | {"index": 0}).items():
        columns[name][0] = value
    return columns


def scores(data):
    return sorted(float(each.sum()) for each in data["rm_scores"])


async def test_a_step_learns_from_the_models_tokens_and_not_from_staged_turns(train, rig):
    row = {"env": "tally", "task": "7", "harness": await rig.put(HEAD_START)}
    data, metrics = await train(row, [["One.\nAction: add 1", "Action: add 1"]])
    assert (
        "user\nReach 7.<|im_end|>\n"
        '<|im_start|>assistant\nAction: add {"n": 5}<|im_end|>\n'
        "<|im_start|>user\nTotal: 5.\n\nValid actions:"
    ) in load_tokenizer().decode(data["prompts"][0])
    response, mask = data["responses"][0], data["loss_mask"][0]
    assert learned(response, mask) == "One.\nAction: add 1<|im_end|>Action: add 1<|im_end|>"
    assert "Total: 6." in learned(response, 1 - mask)
    assert data["rollout_log_probs"][0].tolist() == (-mask).tolist()
    assert data["routed_experts"][0].sum() == len(data["input_ids"][0])
    assert scores(data) == [1, 1]
    assert metrics["training/off_policy/trajectory_spans/max"] == 2
    assert metrics["training/num_turns/max"] == 4
    assert next(iter(data["extra_fields"]))["spec_num_draft_tokens"] == 6
    assert next(iter(data["metrics"]))["num_preempted"] == 2


async def test_a_fault_fails_its_rollout_and_is_never_a_score(train):
    data, _ = await train({"env": "unruly", "task": "2"}, [["Action: crash"], ["Action: add 2"]])
    assert scores(data) == [1]


async def test_dapo_replaces_a_group_that_faulted_and_one_with_equal_scores(train):
    dapo = {
        "algorithm.filter_groups.enable": True,
        "algorithm.filter_groups.metric": "success",
        "trainer.v1.sampler.sync_refill_failed_groups": True,
    }
    answers = ["crash", "crash", "add 2", "add 2", *["add 2", "give_up"] * 4]
    scripts = [[f"Action: {answer}"] for answer in answers]
    data, metrics = await train({"env": "unruly", "task": "2"}, scripts, dapo)
    assert scores(data) == pytest.approx([1 / 3, 1])
    assert metrics["training/rollout_failure/evicted_samples"] == 1
    assert metrics["training/filter_groups/evicted_samples"] == 1


async def test_a_batch_of_draws_takes_turns_on_too_few_places(train):
    async with server("Tally", max_episodes=2) as small, proxy(small) as front:
        with pytest.warns(UserWarning, match="12 rollouts will take turns.*room for 2"):
            data, _ = await train({}, [["Action: give_up"]], {"data.train_batch_size": 6}, front)
    assert len(scores(data)) == 12


async def test_verls_limits_end_an_episode_or_are_refused_with_the_remedy(train, caplog):
    row, script = {"env": "tally", "task": "3"}, [["Action: add 1"] * 3]
    data, _ = await train(row, script, {f"{ROLLOUT}.multi_turn.max_assistant_turns": 2})
    assert scores(data) == [0.5, 0.5]
    with pytest.warns(UserWarning, match="raise data.max_response_length"):
        data, _ = await train(row, script, {"data.max_response_length": 20})
    assert scores(data) == pytest.approx([1 / 3] * 2)
    with pytest.raises(RuntimeError, match="no materializable trajectories"):
        await train(row, script, {"data.max_prompt_length": 50})
    assert "raise data.max_prompt_length" in caplog.text


@pytest.mark.filterwarnings("ignore:an episode is verified")
async def test_an_answer_that_verl_caps_and_calls_completed_is_not_played(train):
    weighed = "Let me think. I could say\nAction: add 1"
    limit = {"data.max_response_length": len(load_tokenizer().encode(weighed))}
    scripts = [[f"{weighed}..."], ["Action: add 1"]]
    data, _ = await train({"env": "tally", "task": "1"}, scripts, limit)
    assert scores(data) == [0.5, 1]


async def test_a_hint_is_a_users_turn_of_its_own(train, rig):
    row = {"env": "tally", "task": "2", "harness": await rig.put(HINT)}
    data, _ = await train(row, [["Action: add 1"] * 2])
    response, mask = data["responses"][0], data["loss_mask"][0]
    assert HINTS_OWN_TURN in load_tokenizer().decode(response)
    assert learned(response, mask) == "Action: add 1<|im_end|>" * 2


async def test_a_rigged_row_keeps_its_task_and_draws_a_harness_each_time(train, tally):
    async with proxy(tally) as front:
        for _ in range(2):
            await rig_every_task(front)
            row, twice = {"task": "7", "rigged": True}, {"data.train_batch_size": 2}
            await train(row, [["Action: give_up"]], twice, front)
        assert await rigged_groups(front) == [("7", 1, 2)] * 2 + [("7", 2, 2)] * 2
