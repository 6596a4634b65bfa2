"""Attention over a tree of tokens that skips the branches which a block of queries cannot see.

Many chats are sampled together, and dense attention would cost the square of their number.
"""

from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "envrig_tree"
_QUERIES_IN_A_BLOCK = 16

Block = tuple[Any, Any]
"""The keys that any of its queries sees, and which of those each one sees."""


def blocks_of(visible: Any) -> list[Block]:
    """`visible` has a row for each query, and a column for each key."""
    parts = visible.split(_QUERIES_IN_A_BLOCK)
    return [(seen := part.any(0).nonzero()[:, 0], part[:, seen]) for part in parts]


def _attend(
    module: Any, query: Any, key: Any, value: Any, *args: Any, **options: Any
) -> tuple[Any, None]:
    if (blocks := options.pop("tree_blocks", None)) is None:
        return sdpa_attention_forward(module, query, key, value, *args, **options)[0], None
    outputs = [
        torch.nn.functional.scaled_dot_product_attention(
            queries,
            key.index_select(2, seen),
            value.index_select(2, seen),
            mask,
            scale=options.get("scaling"),
            enable_gqa=True,
        )
        for queries, (seen, mask) in zip(query.split(_QUERIES_IN_A_BLOCK, 2), blocks, strict=True)
    ]
    return torch.cat(outputs, 2).transpose(1, 2).contiguous(), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, sdpa_mask)
