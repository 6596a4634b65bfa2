"""The model's two kinds of update: a step of TRL's `GRPOTrainer`, and one of imitation."""

import math
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import datasets
import torch
from transformers import PrinterCallback
from trl import GRPOConfig, GRPOTrainer

from envrig_rigger.experiment.learners.language_model.token_tree import TokenTree, log_probabilities
from envrig_rigger.experiment.learners.language_model.transcript import Transcript

ScoredGroup = Sequence[tuple[Transcript, float]]
_MOST_GRADIENT_NORM = 1.0
# A backward pass holds the activations of about this many distinct tokens.
_TOKENS_IN_A_PASS = 4096


class _SharingTrainer(GRPOTrainer):  # type: ignore[misc]
    """TRL's trainer with TRL's loss. Only the log-probabilities are computed in a quicker way."""

    def _get_per_token_logps_and_entropies(
        self,
        model: Any,
        input_ids: Any,
        attention_mask: Any,
        logits_to_keep: int,
        *_: Any,
        **__: Any,
    ) -> tuple[Any, Any, None]:
        chats = [
            ids[mask.bool()].tolist() for ids, mask in zip(input_ids, attention_mask, strict=True)
        ]
        by_prompt: dict[tuple[int, ...], list[int]] = {}
        for row, length in enumerate(attention_mask[:, :-logits_to_keep].sum(1).tolist()):
            by_prompt.setdefault(tuple(chats[row][:length]), []).append(row)
        logps = torch.zeros(len(chats), logits_to_keep, device=input_ids.device)
        for prompt, rows in by_prompt.items():
            alike = [chats[row] for row in rows]
            found = log_probabilities(self.model, alike, len(prompt), self.temperature)
            for row, own in zip(rows, found, strict=True):
                logps[row, : len(own)] = own
        # With these settings the entropies are only logged.
        return logps, torch.zeros_like(logps), None


def grpo_step(
    model: Any, optimizer: Any, groups: Sequence[ScoredGroup], temperature: float
) -> None:
    """The rollouts have been played already, so the trainer's `rollout_func` hands them over."""
    size, tokenizer = max(map(len, groups)), groups[0][0][0].chat.tokenizer
    # TRL needs groups of one size. It leaves a rollout with no reward out of the advantages.
    rows = [row for own in groups for row in [*own, *[(own[0][0], None)] * (size - len(own))]]

    def played(prompts: list[str], trainer: Any) -> dict[str, Any]:
        prompt_ids, completion_ids, masks = zip(*(_split(chat) for chat, _ in rows), strict=True)
        return {
            "prompt_ids": list(prompt_ids),
            "completion_ids": list(completion_ids),
            "env_mask": list(masks),
            "logprobs": None,
        }

    def verdict(**_: Any) -> list[float | None]:
        return [score for _, score in rows]

    passes = _passes([chat for chat, _ in rows])
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are using 'rollout_func'")
        args = GRPOConfig(
            output_dir=scratch,
            num_generations=size,
            per_device_train_batch_size=len(rows) // passes,
            gradient_accumulation_steps=passes,
            max_steps=1,
            temperature=temperature,
            use_cpu=model.device.type == "cpu",
            bf16=False,
            gradient_checkpointing=False,
            disable_dropout=True,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = _SharingTrainer(
            model,
            reward_funcs=verdict,
            args=args,
            train_dataset=datasets.Dataset.from_dict({"prompt": [""] * len(groups)}),
            processing_class=tokenizer,
            optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda _: 1)),
            rollout_func=played,
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()


def imitation_step(model: Any, optimizer: Any, examples: Sequence[Transcript]) -> None:
    skipped = min(example.learned.index(1) for example in examples)
    found = log_probabilities(model, [example.tokens for example in examples], skipped)
    losses = [
        -own[torch.tensor(example.learned[skipped:]).bool()].mean()
        for example, own in zip(examples, found, strict=True)
    ]
    torch.stack(losses).mean().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), _MOST_GRADIENT_NORM)
    optimizer.step()
    optimizer.zero_grad()


def _passes(chats: Sequence[Transcript]) -> int:
    """The fewest that keep within the memory, and that divide the chats evenly."""
    tree = TokenTree()
    for chat in chats:
        tree.add(chat.tokens)
    least = min(math.ceil(len(tree) / _TOKENS_IN_A_PASS), len(chats))
    return next(passes for passes in range(least, len(chats) + 1) if len(chats) % passes == 0)


def _split(chat: Transcript) -> tuple[list[int], list[int], list[int]]:
    """Its prompt, its completion, and the completion's mask."""
    first = chat.learned.index(1)
    return chat.tokens[:first], chat.tokens[first:], chat.learned[first:]
