"""What the trainers' tests share."""

import functools

from transformers import AutoTokenizer

from envrig.v1 import admin_pb2 as admin
from support import contract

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


async def rig_every_task(front):
    """Puts a new version in force, in which any task gets one of eight harnesses."""
    digests = [await front.put(contract({"append": str(n)}), name=f"h{n}") for n in range(8)]
    entries = [admin.CurriculumEntry(harness=digest, weight=1) for digest in digests]
    await front.admin.put_curriculum(admin.Curriculum(bare_share=0.01, entries=entries))


async def rigged_groups(front):
    """The task, version and size of each group that has ended. Each must have had one harness."""
    groups = {}
    for record in (await front.admin.follow("", "0", 0)).trajectories:
        assert record.rigged
        drawn = record.task.id, record.curriculum_version, record.harness
        groups.setdefault(record.group, []).append(drawn)
    assert all(len(set(group)) == 1 for group in groups.values())
    assert any(group[0][2] for group in groups.values())
    return sorted((*group[0][:2], len(group)) for group in groups.values())
