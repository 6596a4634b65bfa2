"""Packs chats into one sequence, in which the model reads a shared beginning only once.

A group's rollouts share their prompt and often their first calls, so this saves most of the work.
"""

from collections.abc import Sequence
from typing import Any

import torch

from envrig_rigger.experiment.learners.language_model.attention import blocks_of

_ROOT = -1


class TokenTree:
    """Each node is a token, which attends to its ancestors alone. Nodes are numbered as added."""

    def __init__(self) -> None:
        self._tokens: list[int] = []
        self._parents: list[int] = []
        self._depths: list[int] = []
        self._children: dict[tuple[int, int], int] = {}

    def __len__(self) -> int:
        return len(self._tokens)

    def add(self, tokens: Sequence[int]) -> list[int]:
        """The node of each of a chat's tokens."""
        nodes = [_ROOT]
        for token in tokens:
            nodes.append(self.child(nodes[-1], token))
        return nodes[1:]

    def child(self, parent: int, token: int, least: int = 0) -> int:
        """The node of the token after `parent`. One below `least` is added again."""
        if self._children.get((parent, token), _ROOT) < least:
            self._children[parent, token] = len(self)
            self._tokens.append(token)
            self._parents.append(parent)
            self._depths.append(0 if parent == _ROOT else self._depths[parent] + 1)
        return self._children[parent, token]

    def logits(self, model: Any, nodes: Sequence[int], cache: Any = None) -> Any:
        """The model's logits after each of these nodes. It reads those that the cache lacks."""
        first = cache.get_seq_length() if cache is not None else 0
        visible = self._ancestry(first).to(model.device)
        mask = torch.zeros_like(visible, dtype=model.dtype)
        mask.masked_fill_(~visible, torch.finfo(model.dtype).min)
        output = model(
            torch.tensor([self._tokens[first:]], device=model.device),
            attention_mask=mask[None, None],
            position_ids=torch.tensor([self._depths[first:]], device=model.device),
            past_key_values=cache,
            use_cache=cache is not None,
            logits_to_keep=torch.tensor(nodes, device=model.device) - first,
            # An update reads few chats, and its backward pass is quicker without blocks.
            tree_blocks=blocks_of(visible) if cache is not None else None,
        )
        return output.logits[0]

    def _ancestry(self, first: int) -> Any:
        """A row for each node from `first` on, which marks that node and its ancestors."""
        rows = torch.zeros(len(self) - first, len(self), dtype=torch.bool)
        for row, node in zip(rows, range(first, len(self)), strict=True):
            path = [node]
            while (above := self._parents[path[-1]]) != _ROOT and above < first:
                path.append(above)
            if above != _ROOT:
                row |= rows[above - first]
            row[path] = True
        return rows


def log_probabilities(
    model: Any, chats: Sequence[Sequence[int]], skipped: int, temperature: float = 1
) -> Any:
    """For each chat, those of its tokens after the first `skipped`."""
    tree = TokenTree()
    before = [tree.add(chat[:-1])[skipped - 1 :] for chat in chats]
    rows = {node: row for row, node in enumerate(sorted(set().union(*before)))}
    table = torch.log_softmax(tree.logits(model, list(rows)) / temperature, dim=-1)
    places = [rows[node] for nodes in before for node in nodes]
    tokens = [token for chat in chats for token in chat[skipped:]]
    return table[places, tokens].split(list(map(len, before)))
