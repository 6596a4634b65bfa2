"""Compares the texts of results by their form, whatever their language."""

import functools
import re

from envrig_rigger.observe.provenance import is_value, tokens_in, words_in

MASK = "…"
_JSON = re.compile(r'\{\s*"|\[\s*[{"]')
_LONGEST = 120
_MOST_READ = 2000


def start_of(text: str) -> str:
    """The first line. JSON may be spread over several, which are joined."""
    text = text.strip()
    if _JSON.match(text):
        return re.sub(r"\s*\n\s*", " ", text[: 4 * _LONGEST])[:_LONGEST]
    return text.partition("\n")[0][:_LONGEST]


@functools.lru_cache(2048)
def masked(text: str) -> str:
    """The start of a result, with "…" for each id and number."""
    line = start_of(text)
    for token in reversed(list(tokens_in(line))):
        # Keys and codes such as NOT_FOUND are a part of the form.
        if is_value(token[0].replace("_", "")):
            line = line[: token.start()] + MASK + line[token.end() :]
    return line


@functools.lru_cache(2048)
def form_of(text: str) -> frozenset[str]:
    """The words of a result, with its single digits, which may be a status."""
    words = words_in(text if len(text) <= _MOST_READ else f"{text[:1000]} {text[-1000:]}")
    return frozenset(word for word in words if len(word) == 1 or not is_value(word))


def alike(text: str, other: str) -> bool:
    """Whether two results share most of their words, as two of one kind do."""
    ours, theirs = form_of(text), form_of(other)
    return ours == theirs or 4 * len(ours & theirs) > len(ours) + len(theirs)
