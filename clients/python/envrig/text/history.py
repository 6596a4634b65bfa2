"""A shown Stage's history as one text."""

from collections.abc import Sequence

from envrig.text.dialogue import action_line, text_of
from envrig.values import Turn


def transcript(history: Sequence[Turn]) -> str:
    """For a client that knows nothing of `history`. It begins with the opening observation."""
    opening, *staged = history
    steps = (f"{action_line(t.action)}\n{text_of(t.observation)}" for t in staged if t.action)
    return "\n\n".join([text_of(opening.observation), "Your steps so far:", *steps])
