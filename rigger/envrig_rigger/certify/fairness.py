"""Whether an agent could have coped by what it was shown. No word has a meaning here.

A result has a *cue* if two words follow each other in it that do so in no ordinary result.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Set

from envrig import Action
from envrig_rigger.certify.plays import Call, Play
from envrig_rigger.observe.provenance import words_in

# A shorter cue could be a false fact, such as "not paid", and no remark on the result.
_PAIRS_OF_A_REMARK = 4
# A result that is cut to this share, or less, may be the first of several parts.
_SHARE_OF_A_PART = 0.75


Pairs = Set[tuple[str, str]]


def usual_pairs(plays: Iterable[Play]) -> Pairs:
    """Those of ordinary results. An error of the environment's own thus has a cue too."""
    return {pair for play in plays for call in play.final_tries for pair in pairs_in(call.text)}


def hidden_value(play: Play, bare: Play) -> str | None:
    """A value that the play uses unseen, though the bare task shows it. A replay cannot read."""
    unseen = (value for value, source in play.sources.items() if not source)
    return next((value for value in unseen if bare.sources.get(value)), None)


def falsehood(play: Play, writes: Callable[[Action], bool], usual: Pairs) -> Call | None:
    """A call whose result passes for the environment's own, and is not."""
    for index, call in enumerate(play.calls):
        if call.invalid or not call.fired:
            continue
        if call.true_text is None:
            if pairs_in(call.text) <= usual:
                return call
        elif not writes(call.action):
            shown, true = _compared(call, play)
            is_part = shown - true and shown.total() <= _SHARE_OF_A_PART * true.total()
            is_whole = not (shown - true or _missing(index, play))
            if not (is_whole or is_part or _has_remark(call, usual)):
                return call
    return None


def unread(play: Play, writes: Callable[[Action], bool], usual: Pairs) -> Call | None:
    """A read whose true result the play never gets to see."""
    texts = list(play.whole_texts())
    for index, call in enumerate(play.calls):
        if call.true_text is None or not call.fired or writes(call.action):
            continue
        missing = set(_missing(index, play))
        # Only a remark gives an agent reason to ask the same thing again.
        may_repeat = _has_remark(call, usual)
        for later, text in zip(play.calls[index + 1 :], texts[index + 1 :], strict=True):
            if not missing or (later.action == call.action and not may_repeat):
                continue
            # The same read may differ by a time stamp, and is the truth all the same.
            is_read_again = later.action == call.action and later.text == later.true_text
            missing = set() if is_read_again else missing.difference(words_in(text))
        if missing:
            return call
    return None


def lost_reply(play: Play, writes: Callable[[Action], bool]) -> Call | None:
    """A write that was carried out, and answered with something else."""
    for call in play.calls:
        if call.true_text and writes(call.action) and not call.true_text.startswith(call.text):
            shown, true = _compared(call, play)
            if shown - true and (true - shown).total() > true.total() / 2:
                return call
    return None


def coin_toss(one: Play, other: Play) -> Action | None:
    """An action at which two plays differ, though both were shown the same until then."""
    if one.opening != other.opening:
        return None
    for ours, theirs in zip(one.calls, other.calls, strict=False):
        if ours.action != theirs.action:
            return ours.action
        # A blocked call keeps the data of the step before, so only the texts are compared.
        if ours.text != theirs.text:
            return None
    longer = max(one.actions, other.actions, key=len)
    return next(iter(longer[min(len(one.calls), len(other.calls)) :]), None)


def _missing(index: int, play: Play) -> Counter[str]:
    """The true words that a call lacks, and that no earlier part of the same result had."""
    call = play.calls[index]
    shown, true = _compared(call, play)
    for earlier in play.calls[:index] if shown != true else ():
        if earlier.true_text == call.true_text and earlier.action != call.action:
            shown += _compared(earlier, play)[0]
    return true - shown


def _compared(call: Call, play: Play) -> tuple[Counter[str], Counter[str]]:
    """The words shown and the true ones, less any lines that only repeat the opening."""
    known = set(play.opening.splitlines())

    def words(text: str) -> Counter[str]:
        return Counter(w for line in text.splitlines() if line not in known for w in words_in(line))

    return words(call.text), words(call.true_text or "")


def _has_remark(call: Call, usual: Pairs) -> bool:
    added = pairs_in(call.text) - pairs_in(call.true_text or "")
    return sum(pair not in usual for pair in added) >= _PAIRS_OF_A_REMARK


def pairs_in(text: str) -> Pairs:
    """Any number or id could be an ordinary one, so all count as the same word."""
    words = ("0" if any(map(str.isdigit, word)) else word for word in words_in(text))
    return set(itertools.pairwise(["", *words, ""]))
