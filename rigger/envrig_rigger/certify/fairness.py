"""Whether an agent could have coped by what it was shown. No word has a meaning here.

A result has a *cue* if two words follow each other in it that do so in no ordinary result.
"""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set

from envrig import READ_MORE, Action
from envrig_rigger.certify.plays import Call, Play
from envrig_rigger.observe.provenance import tokens_in, values_in, words_in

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


def misplaced(play: Play, writes: Callable[[Action], bool]) -> Call | None:
    """A read that has all its true words, but not in their rows: two amounts swapped, say."""
    for call in play.calls:
        if call.true_text is None or not call.fired or writes(call.action):
            continue
        shown, true = words_in(call.text), words_in(call.true_text)
        if Counter(true) <= Counter(shown) and not _is_within(true, shown):
            shown_rows, true_rows = _rows(call.text), _rows(call.true_text)
            changed = shown_rows - true_rows
            if not all(any(_is_within(r, own) for own in changed) for r in true_rows - shown_rows):
                return call
    return None


def given_away(play: Play, needed: Set[str]) -> str | None:
    """A needed value that the harness shows before its use, more often than the environment."""
    unused, surplus = set(needed), Counter[str]()
    for call in play.calls:
        unused.difference_update(values_in(call.action.args, shortest=1))
        true = call.true_text if call.true_text is not None else call.text * (not call.fired)
        surplus.update(_tokens(f"{without_page_line(call.text)}\n{call.hint}"))
        surplus.subtract(_tokens(true))
        if given := [value for value in unused if surplus[value] > 0]:
            return min(given)
    return None


def added_words(call: Call) -> list[str]:
    """Those of a result's words and values that the harness has put there."""
    shown = Counter(_tokens(without_page_line(call.text))) if call.fired else Counter()
    return list(shown - Counter(_tokens(call.true_text or "")))


def loses_words(call: Call) -> bool:
    """Whether a result lacks some of what the environment said, and no later part will have it."""
    is_whole = without_page_line(call.text) == call.text
    return is_whole and not Counter(words_in(call.true_text or "")) <= Counter(words_in(call.text))


def without_page_line(text: str) -> str:
    is_part = text.endswith(f"Call {READ_MORE.name} for the next.]")
    return text.rpartition("\n")[0] if is_part else text


def _tokens(text: str) -> Iterator[str]:
    return (token[0] for token in tokens_in(text.lower()))


def _rows(text: str) -> Counter[tuple[str, ...]]:
    """The words of each line or, in JSON, of each object's own fields and each list's own items."""
    rows: list[str] = []

    def flatten(fields: dict[str, object]) -> None:
        own = {key: value for key, value in fields.items() if not isinstance(value, list)}
        rows.append(json.dumps(own, sort_keys=True, ensure_ascii=False))
        lists = ((key, value) for key, value in fields.items() if isinstance(value, list))
        rows.extend(f"{key} {item}" for key, items in lists for item in items)

    try:
        top = json.loads(text, object_hook=flatten)
        rows.extend(map(str, top if isinstance(top, list) else [top]))
    except (ValueError, RecursionError):
        rows = text.splitlines()
    return Counter(tuple(words_in(row)) for row in rows)


def _is_within(words: Sequence[str], others: Sequence[str]) -> bool:
    """Whether the words are among the others, in their order."""
    rest = iter(others)
    return all(word in rest for word in words)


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
