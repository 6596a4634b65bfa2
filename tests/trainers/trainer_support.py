"""What the trainers' tests share."""

import functools

from transformers import AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEAD_START = {"stage": {"shown": True, "actions": [{"tool": "add", "args": {"n": 5}}]}}
HINT = {"contract": {"rules": [{"when": {"tool": "add"}, "hint": "Check it."}]}}
HINTS_OWN_TURN = "<|im_end|>\n<|im_start|>user\nCheck it.<|im_end|>"


@functools.cache
def load_tokenizer():
    return AutoTokenizer.from_pretrained(MODEL)


def learned(tokens, mask):
    """The text of the tokens that the mask keeps."""
    return load_tokenizer().decode([t for t, kept in zip(tokens, mask, strict=True) if kept])
