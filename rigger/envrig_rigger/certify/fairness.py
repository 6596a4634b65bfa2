"""Whether an agent could have coped by what it was shown. No word has a meaning here.

A result has a *cue* if it has words that no ordinary result of the environment has.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable

from envrig import Action
from envrig_rigger.certify.plays import Call, Play
from envrig_rigger.observe.provenance import words_in

# Fewer new words than this could be a false fact, such as "unpaid", and not a remark on the result.
_WORDS_OF_A_REMARK = 3
# A result that is cut to this share, or less, may be the first of several parts.
_SHARE_OF_A_PART = 0.75


def usual_words(plays: Iterable[Play]) -> set[str]:
    """The words of ordinary results. An error of the environment's own thus has a cue too."""
    return {word for play in plays for call in play.final_tries for word in words_in(call.text)}


def hidden_value(play: Play, bare: Play) -> str | None:
    """A value that the play uses unseen, though the bare task shows it. A replay cannot read."""
    unseen = (value for value, source in play.sources.items() if not source)
    return next((value for value in unseen if bare.sources.get(value)), None)


def falsehood(play: Play, writes: Callable[[Action], bool], usual: Collection[str]) -> Call | None:
    """A call whose result passes for the environment's own, and is not."""
    for call in play.calls:
        if call.invalid or not call.fired:
            continue
        if call.true_text is None:
            if not _cue(words_in(call.text), usual):
                return call
        elif not writes(call.action):
            shown, true = _compared(call, play)
            is_part = shown - true and shown.total() <= _SHARE_OF_A_PART * true.total()
            if shown != true and not (is_part or _has_remark(shown - true, usual)):
                return call
    return None


def unread(play: Play, writes: Callable[[Action], bool], usual: Collection[str]) -> Call | None:
    """A read whose true result the play never gets to see."""
    texts = list(play.whole_texts())
    for index, call in enumerate(play.calls):
        if call.true_text is None or not call.fired or writes(call.action):
            continue
        shown, true = _compared(call, play)
        missing = set(true - shown)
        # Only a remark gives an agent reason to ask the same thing again.
        may_repeat = _has_remark(shown - true, usual)
        for later in range(index + 1, len(texts)):
            if missing and (may_repeat or play.calls[later].action != call.action):
                missing.difference_update(words_in(texts[later]))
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


def _compared(call: Call, play: Play) -> tuple[Counter[str], Counter[str]]:
    """The words shown and the true ones, less any lines that only repeat the opening."""
    known = set(play.opening.splitlines())

    def words(text: str) -> Counter[str]:
        return Counter(w for line in text.splitlines() if line not in known for w in words_in(line))

    return words(call.text), words(call.true_text or "")


def _has_remark(added: Iterable[str], usual: Collection[str]) -> bool:
    return len(_cue(added, usual)) >= _WORDS_OF_A_REMARK


def _cue(words: Iterable[str], usual: Collection[str]) -> set[str]:
    """Any number or id could be an ordinary one."""
    return {word for word in words if word not in usual and not any(map(str.isdigit, word))}
