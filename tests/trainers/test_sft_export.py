"""`export --format trl`, judged by the labels that the real trainers make of it."""

import json
from pathlib import Path

import datasets
import pytest
import transformers
import trl
from trainer_support import MODEL
from trl.chat_template_utils import supports_tool_calling
from trl.data_utils import prepare_multimodal_messages

from envrig import Action, ModelReply, Observation, Outcome, Part, Task, Verdict
from envrig_cli.export import export
from envrig_server import Environment, tool
from envrig_server.store import preferences
from envrig_server.store.reader import open_reader
from release.inputs.stairs import PIXEL
from support import proxy, server, slow

TEMPLATES = Path(trl.__file__).parent / "chat_templates"
TEMPLATES_IN_CI = ("deepseekv3", "gptoss", "llama3_1", "qwen2_5", "qwen3")
STAGE = {"stage": {"shown": True, "actions": [{"tool": "find", "args": {"name": "STAGED"}}]}}
# Each word in capitals marks one piece of the chat. The last three would be wrong arguments.
NEVER_LEARNED = (
    *("INSTRUCTIONS", "TASK", "STAGED", "RESULT", "INVALID", "MISTAKEN", "RAMBLING", "COMPLAINT"),
    *('\\"', "null", "None"),
)
ON_THE_CPU = {"use_cpu": True, "bf16": False, "max_length": None, "report_to": []}
PAY = "till.pay", {"cents": 4711, "coupons": ["COUPON"]}, ModelReply(reasoning="THOUGHT")


class Shop(Environment):
    """INSTRUCTIONS"""

    replay, isolation, is_paid = "exact", "inline", False

    def tasks(self):
        return [Task("one")]

    def reset(self, task, seed):
        return "TASK"

    @tool
    def find(self, name: str):
        """Find an item."""
        return Outcome("RESULT", invalid=name == "INVALID")

    @tool
    def look(self):
        """See the item."""
        return Observation("RESULT", parts=[Part("image/png", PIXEL)])

    @tool(name="till.pay")
    def pay(self, cents: int, coupons: list[str]):
        """Pay."""
        self.is_paid = True
        return Outcome("RESULT", terminated=True)

    def verify(self):
        return Verdict(self.is_paid)


async def exported(folder, *episodes):
    """The data set of these won episodes, loaded as users load it."""
    store, out = folder / "envrig.db", folder / "chats.jsonl"
    async with server(f"{__name__}:Shop") as shop, proxy(shop, store=str(store)) as front:
        for moves in episodes:
            async with await front.client.reset(task="one", harness=await front.put(STAGE)) as one:
                for name, args, note in moves:
                    await one.step(name, args, note=note)
                assert (await one.verify()).success
    export(store=store, out=out, chat=True, form="trl")
    return datasets.load_dataset("json", data_files=str(out), cache_dir=str(folder))["train"]


@pytest.fixture(scope="module")
async def rows(tmp_path_factory):
    moves = [
        ("find", {"name": "INVALID"}, ModelReply(reasoning="MISTAKEN")),
        ("", {}, ModelReply(text="RAMBLING", complaint="COMPLAINT")),
        ("find", {"name": "LAMP"}, ModelReply(reasoning="PLAN", text="WORDS")),
        PAY,
    ]
    return await exported(tmp_path_factory.mktemp("sft"), moves)


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL)


def tiny_model(tokenizer):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=1, **sizes)
    return transformers.LlamaForCausalLM(config)


@pytest.fixture(scope="module")
def learned(tokenizer, tmp_path_factory):
    """For each row, the text on which the trainer has a loss under the tokenizer's template."""
    folder = tmp_path_factory.mktemp("trained")

    def learned(rows, **more):
        model, args = tiny_model(tokenizer), trl.SFTConfig(folder, **ON_THE_CPU | more)
        trainer = trl.SFTTrainer(model, args, train_dataset=rows, processing_class=tokenizer)
        labels = trainer.data_collator(list(trainer.train_dataset))["labels"]
        return [tokenizer.decode(row[row != -100]) for row in labels]

    return learned


def tool_calling_templates():
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    for template in sorted(TEMPLATES.glob("*.jinja")):
        tokenizer.chat_template = template.read_text()
        if supports_tool_calling(tokenizer):
            yield from [template] if template.stem in TEMPLATES_IN_CI else slow(template)


@pytest.mark.parametrize("template", [*tool_calling_templates()], ids=lambda file: file.stem)
def test_only_the_agents_valid_calls_are_learned(rows, tokenizer, learned, template):
    tokenizer.chat_template = template.read_text()
    # DeepSeek-V3's own take no object as arguments. This setting has TRL swap in its mended ones.
    finding, paying = learned(rows, assistant_only_loss=template.stem.startswith("deepseekv3"))
    assert all(word in finding for word in ("find", "name", "LAMP"))
    assert all(word in paying for word in ("till_pay", "cents", "4711", "COUPON"))
    assert ("cents" in finding, "LAMP" in paying) == (False, False)
    assert [word for word in NEVER_LEARNED if word in finding + paying] == []


async def test_calls_in_plain_text_are_learned_beside_real_ones(tmp_path, tokenizer, learned):
    said = ModelReply(text="Action: till.pay 1", plain_text=True)
    rows = await exported(tmp_path, [(*PAY[:2], said)], [PAY])
    tokenizer.chat_template = (TEMPLATES / "qwen3.jinja").read_text()
    in_words, as_call = learned(rows)
    assert (said.text in in_words, "<tool_call>" in in_words) == (True, False)
    assert "THOUGHT\n</think>" in as_call


async def test_pictures_are_where_trl_looks_for_them(tmp_path):
    rows = await exported(tmp_path, [("look", {}, ""), PAY])
    _, row = rows
    (url,) = row["images"]
    picture = transformers.image_utils.load_image(url)
    *_, shown = prepare_multimodal_messages(row["prompt"], [picture])
    assert (shown["content"], picture.size) == ([{"type": "image", "image": picture}], (1, 1))


async def test_the_real_dpo_trainer_prefers_the_chosen_call_and_nothing_else(tmp_path, tokenizer):
    store, out = tmp_path / "envrig.db", tmp_path / "pairs.jsonl"
    async with server(f"{__name__}:Shop") as shop, proxy(shop, store=str(store)) as front:
        for last in (PAY[:2], ("find", {"name": "MISTAKEN"})):
            async with await front.client.reset(task="one") as one:
                await one.step("find", {"name": "LAMP"})
                await one.step(*last)
                await one.verify()
    with open_reader(store) as reader:
        steps, chosen = reader.steps(2), Action(*PAY[:2])
        (line,) = preferences.for_trl(preferences.Preference.of("INSTRUCTIONS", steps, chosen))
    out.write_text(json.dumps(line))
    rows = datasets.load_dataset("json", data_files=str(out), cache_dir=str(tmp_path))["train"]
    tokenizer.chat_template = (TEMPLATES / "qwen3.jinja").read_text()
    models = [tiny_model(tokenizer) for _ in range(2)]
    args = trl.DPOConfig(tmp_path, max_steps=1, save_strategy="no", **ON_THE_CPU)
    trainer = trl.DPOTrainer(*models, args=args, train_dataset=rows, processing_class=tokenizer)
    (row,) = trainer.train_dataset
    prompt, chosen, rejected = (
        tokenizer.decode(row[f"{part}_ids"]) for part in ("prompt", "chosen", "rejected")
    )
    assert all(word in prompt for word in ("INSTRUCTIONS", "Find an item.", "LAMP", "RESULT"))
    assert '{"cents": 4711, "coupons": ["COUPON"]}' in chosen
    assert '{"name": "MISTAKEN"}' in rejected
    assert [word for word in ("LAMP", "RESULT", "null") if word in chosen + rejected] == []
    assert trainer.train().training_loss > 0
