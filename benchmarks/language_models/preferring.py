"""Trains a model on the output of `export --corrections`, with TRL's own `DPOTrainer`."""

import subprocess
import sys
from pathlib import Path

import datasets
import transformers
import trl

from language_models.parcels import ENV, Parcels

_MOST_PAIRS = 32
# The `trl` learner's way of writing a chat, in which a call is as in Python.
_TEMPLATE = """\
{{ '<|im_start|>system\\n' + INSTRUCTIONS + '\\nAnswer with one call of:' }}
{%- for tool in tools %}{{ '\\n' + tool.function.name }}({{ tool.function.parameters.properties | join(', ') }}){% endfor %}
{{- '<|im_end|>\\n' }}
{%- for message in messages[1:] %}
{{- '<|im_start|>' + ('assistant' if message.role == 'assistant' else 'user') + '\\n' + message.content }}
{%- for call in message.tool_calls or [] %}
{{- call.function.name }}({% for value in call.function.arguments.values() %}'{{ value }}'{% endfor %})
{%- endfor %}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""  # noqa: E501


def train(model: str, store: Path, out: Path, seed: int) -> str:
    """Gives the folder of the trained model."""
    out.mkdir(exist_ok=True)
    file = out / "pairs.jsonl"
    with file.open("wb") as pairs:
        flags = "--corrections", "--replay", ENV, "--format", "trl", "--distinct", "--store", store
        subprocess.check_call([sys.executable, "-m", "envrig_cli", "export", *flags], stdout=pairs)
    rows = datasets.load_dataset("json", data_files=str(file), cache_dir=str(out))["train"]
    rows = rows.shuffle(seed).select(range(min(len(rows), _MOST_PAIRS)))
    tokenizer, own = (transformers.AutoTokenizer.from_pretrained(model) for _ in range(2))
    tokenizer.chat_template = _TEMPLATE.replace("INSTRUCTIONS", repr(Parcels.__doc__))
    args = trl.DPOConfig(
        output_dir=str(out),
        # Alone, DPO's loss may lower the chosen call's likelihood too, and so garble the calls.
        loss_type=["sigmoid", "sft"],
        learning_rate=2e-5,
        num_train_epochs=1,
        per_device_train_batch_size=4,
        seed=seed,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = trl.DPOTrainer(model, args=args, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.model.save_pretrained(out)
    own.save_pretrained(out)
    return str(out)
