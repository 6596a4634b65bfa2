"""The experiment's `trl` learner, on a tiny model and TRL's real trainer."""

import asyncio
import random

import pytest
import torch
from safetensors.torch import load_file
from test_trl import small_tokenizer, tiny_model
from torch.nn.utils import parameters_to_vector
from trainer_support import learned, load_tokenizer
from trl import GRPOTrainer

from envrig import Action, SetupError, Tool
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.learners.language_model import attention, updates
from envrig_rigger.experiment.learners.language_model.calls import read_call, write_call
from envrig_rigger.experiment.learners.language_model.sampling import Sampler
from envrig_rigger.experiment.learners.language_model.transcript import ChatFormat, Transcript
from envrig_rigger.experiment.learners.language_model.updates import grpo_step
from envrig_rigger.experiment.run import run_experiment
from support import fake

pytestmark = pytest.mark.timeout(900)
TOOLS = [Tool("pay-out", "", {"type": "object", "properties": {"to": {}, "sum": {}, "why": {}}})]


@pytest.mark.parametrize(
    ("args", "text"),
    [
        ({}, "pay-out()"),
        ({"sum": 1.5, "to": "it's (me)"}, """pay-out("it's (me)", 1.5)"""),
        ({"to": [None], "why": {"a": True}}, "pay-out([None], why={'a': True})"),
    ],
)
def test_a_call_reads_as_it_was_written(args, text):
    assert write_call(Action("pay-out", args), TOOLS) == text
    assert read_call(f" {text}\n", TOOLS) == Action("pay-out", args)


@pytest.mark.parametrize(
    "rest", ["", "(", "(1, 2, 3, 4)", "(open('x'))", "({1})", "(1e999)", "(b'')", "()()", "(\0)"]
)
def test_text_that_is_no_call_is_a_mistake_of_the_agents(rest):
    assert read_call(f"pay-out{rest}", TOOLS) == Action("?")


def test_a_transcript_is_the_models_own_chat_and_only_its_answers_are_learned():
    tokenizer = load_tokenizer()
    chat = ChatFormat(tokenizer)
    transcript = Transcript(chat)
    transcript.open("Rules.", "Task.")
    transcript.add_answer([*chat.encode("staged()"), chat.end], learned=False)
    transcript.add_result("One.")
    transcript.add_answer(chat.encode("cut("), learned=True)
    transcript.add_result("Two <|im_end|>.")
    roles = "system", "user", "assistant", "user", "assistant", "user"
    texts = "Rules.", "Task.", "staged()", "One.", "cut(", "Two <|im_end|>."
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    whole = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert tokenizer.decode(transcript.tokens) == whole
    assert transcript.tokens.count(chat.end) == len(messages)
    assert learned(transcript.tokens, transcript.learned) == "cut("


@pytest.mark.parametrize("queries_in_a_block", [16, 2])
async def test_sampling_together_gives_what_the_model_gives_each_chat_alone(
    monkeypatch, queries_in_a_block
):
    monkeypatch.setattr(attention, "_QUERIES_IN_A_BLOCK", queries_in_a_block)
    torch.manual_seed(0)
    model = tiny_model(num_attention_heads=4, num_key_value_heads=2)
    for weights in model.parameters():
        torch.nn.init.normal_(weights)
    contexts = [[5, 6, 7], [5, 6, 8, 9, 10, 11], [5, 6, 7], [5, 6]]

    def greedy(context):
        return model.generate(torch.tensor([context]), do_sample=False, max_new_tokens=6)[0]

    alone = [greedy(context)[len(context) :].tolist() for context in contexts]
    end = alone[0][2]
    sampler = Sampler(model, end, temperature=1e-6, max_tokens=6)
    together = await asyncio.gather(*(sampler.answer(c, random.Random(0)) for c in contexts))
    assert together == [own[: own.index(end) + 1] if end in own else own for own in alone]
    assert len(set(map(len, together))) > 1
    # The second time, it has read these chats and their answers already.
    assert [await sampler.answer(c, random.Random(0)) for c in contexts] == together
    longer = [*contexts[1], *alone[1][:2], 12]
    assert (await sampler.answer(longer, random.Random(0)))[0] == greedy(longer)[len(longer)]


@pytest.mark.parametrize("tokens_in_a_pass", [4096, 30])
def test_a_step_is_the_one_that_trls_own_trainer_takes(monkeypatch, tokens_in_a_pass):
    chat = ChatFormat(small_tokenizer())

    def playing(task, *answers):
        transcript = Transcript(chat)
        transcript.open("Rules.", task)
        for answer in answers:
            transcript.add_answer([*chat.encode(answer), chat.end], learned=True)
            transcript.add_result("ok")
        return transcript

    def step():
        torch.manual_seed(0)
        model = tiny_model()
        groups = [
            [
                (playing("A", "ab", "c"), 1.0),
                (playing("A", "ab", "d"), 0.0),
                (playing("A", "e"), 0.0),
            ],
            [(playing("A long one", "ab"), 0.0), (playing("A long one", "ac", "d"), 1.0)],
        ]
        before = parameters_to_vector(model.parameters())
        grpo_step(model, torch.optim.SGD(model.parameters(), 1), groups, 0.7)
        return parameters_to_vector(model.parameters()) - before

    monkeypatch.setattr(updates, "_TOKENS_IN_A_PASS", tokens_in_a_pass)
    ours = step()
    monkeypatch.setattr(updates, "_SharingTrainer", GRPOTrainer)
    assert ours.norm() > 0.01
    assert torch.allclose(ours, step(), atol=1e-5)


def test_a_step_favours_the_better_answer_also_in_a_group_that_a_fault_left_short():
    torch.manual_seed(0)
    model, chat = tiny_model(), ChatFormat(small_tokenizer())

    def answering(text):
        transcript = Transcript(chat)
        transcript.open("Rules.", "Task.")
        transcript.add_answer(chat.encode(text), learned=True)
        return transcript

    def chance(text):
        tokens = answering(text).tokens
        return model(torch.tensor([tokens[:-2]])).logits[0, -1].log_softmax(0)[tokens[-2]].item()

    before = {text: chance(text) for text in "abcd"}
    full = [(answering("a"), 1.0), (answering("b"), 0.0), (answering("b"), 0.0)]
    short = [(answering("c"), -1.0), (answering("d"), -0.5)]
    grpo_step(model, torch.optim.SGD(model.parameters(), 0.1), [full, short], 1.0)
    assert [chance(text) > before[text] for text in "abcd"] == [True, False, False, True]


class Stopped(Exception):
    pass


async def test_a_model_learns_from_the_warm_start_and_resumes_to_the_same_weights(tmp_path):
    torch.manual_seed(0)
    for part in (tiny_model(), small_tokenizer()):
        part.save_pretrained(tmp_path / "model")
    trl = {"model": f"{tmp_path}/model", "imitation_rate": 0.02, "rate": 1e-3, "max_tokens": 8}
    trl["temperature"] = 2.2
    budget = {"rollouts": 16, "group": 4, "batch": 2, "evaluations": 1, "seeds": 1}
    config = ExperimentConfig(
        env=fake("Shrunk"),
        arms=["imitated"],
        warm_start={"epochs": 20},
        learner={"trl": trl},
        **budget,
    )

    def stop(done, total, run):
        if done:
            raise Stopped

    with pytest.raises(Stopped):
        await run_experiment(config, tmp_path / "stopped", on_progress=stop)
    stopped, whole = [await run_experiment(config, tmp_path / n) for n in ("stopped", "whole")]
    assert stopped == whole
    assert whole.arms["imitated"].mixed_share.mean > 0

    def weights(name, run):
        (file,) = (tmp_path / name / "runs" / run).glob("*/model.safetensors")
        return torch.cat([tensor.flatten() for tensor in load_file(file).values()])

    assert torch.equal(weights("stopped", "imitated-0"), weights("whole", "imitated-0"))
    assert not torch.equal(weights("whole", "warm-start-0"), weights("whole", "imitated-0"))


async def test_a_model_that_is_not_there_is_named(tmp_path):
    learner = {"trl": {"model": str(tmp_path)}}
    config = ExperimentConfig(env=fake("Shrunk"), rollouts=128, learner=learner)
    with pytest.raises(SetupError, match="cannot load the model"):
        await run_experiment(config, tmp_path / "out")
