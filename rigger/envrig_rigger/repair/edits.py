"""Lays a failure beside a passing play, and lists the edits that turn the one into the other."""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from envrig import Action
from envrig_rigger.observe.provenance import values_in
from envrig_rigger.observe.routes import ActionKinds, exact_key

_Pair = tuple[int, int]
"""An index in the failure, and one in the passing play."""
# A call is compared with this many of the failure's, so that long plays cost no more than short.
_LOOK_AHEAD = 16


@dataclass(frozen=True, eq=False)
class Edit:
    """Takes a call out of a failure, puts one in, or does both, as a move does.

    Attributes:
        at: `added` goes before the failure's call with this index.
        added: The call that is put in.
        dropped: The index of the call that is taken out.
    """

    at: int
    added: Action | None = None
    dropped: int | None = None

    @property
    def first(self) -> int:
        """The index of the failure's first call that it concerns."""
        return self.at if self.dropped is None else min(self.at, self.dropped)

    @property
    def is_move(self) -> bool:
        return self.dropped not in (None, self.at)


def edited(failure: Sequence[Action], edits: Iterable[Edit]) -> list[Action]:
    added, dropped = defaultdict[int, list[Action]](list), set()
    for edit in edits:
        added[edit.at] += [edit.added] if edit.added else []
        dropped.add(edit.dropped)
    play = []
    for index, action in enumerate(failure):
        play += added[index] if index in dropped else [*added[index], action]
    return play + added[len(failure)]


def edits_between(
    failure: Sequence[Action],
    passing: Sequence[Action],
    kinds: ActionKinds,
    writes: Callable[[Action], bool],
    has_ending: bool,
) -> list[Edit]:
    """All of them together give the passing play. Writes are lined up first, and reads around them.

    With `has_ending`, the failure's last call ended its episode, and so nothing goes after it.
    """

    def key(call: Action) -> str:
        """A write is the same in other words. A message is not."""
        return kinds.key(call) if writes(call) else exact_key(call)

    ours, theirs = list(map(key, failure)), list(map(key, passing))

    def same(mine: Sequence[int], other: Sequence[int]) -> Iterator[_Pair]:
        for i, j in _common([ours[i] for i in mine], [theirs[j] for j in other]):
            yield mine[i], other[j]

    def only_writes(mine: Sequence[int], other: Sequence[int]) -> tuple[list[int], list[int]]:
        return [i for i in mine if writes(failure[i])], [j for j in other if writes(passing[j])]

    def similar(mine: Sequence[int], other: Sequence[int]) -> Iterator[_Pair]:
        # A call that the other play has elsewhere was moved, and has no stand-in.
        mine = [i for i in mine if ours[i] not in spare_of_theirs]
        other = [j for j in other if theirs[j] not in spare_of_ours]
        for i, j in _stand_ins([failure[i] for i in mine], [passing[j] for j in other], kinds):
            yield mine[i], other[j]

    sizes = len(failure), len(passing)
    pairs = _refined([], sizes, lambda *gap: same(*only_writes(*gap)))
    spare_of_ours = {ours[i] for mine, _ in _gaps(pairs, sizes) for i in mine}
    spare_of_theirs = {theirs[j] for _, other in _gaps(pairs, sizes) for j in other}
    pairs = _refined(pairs, sizes, lambda *gap: similar(*only_writes(*gap)))
    pairs = _refined(pairs, sizes, same)
    last = len(failure) - has_ending
    edits: list[Edit] = []
    for (mine, other), pair in itertools.zip_longest(_gaps(pairs, sizes), pairs):
        edits += [Edit(i, dropped=i) for i in mine]
        edits += [Edit(mine.stop, passing[j]) for j in other]
        if pair and failure[i := pair[0]] != (call := passing[pair[1]]):
            is_in_place = i == last or ours[i] == theirs[pair[1]]
            edits += [Edit(i, call, i)] if is_in_place else [Edit(i, None, i), Edit(i + 1, call)]
    return _before_the_ending(_with_moves(edits, failure), last)


def changes(
    failure: Sequence[Action], repaired: Sequence[Action], kinds: ActionKinds
) -> list[Edit]:
    """The edits that a repair has made, the earliest first."""
    edits = edits_between(failure, repaired, kinds, lambda _: True, has_ending=False)
    return sorted(edits, key=lambda edit: edit.first)


def differing_arguments(call: Action, other: Action) -> list[str]:
    names = other.args | call.args
    return [name for name in names if call.args.get(name, ...) != other.args.get(name, ...)]


def likeness(call: Action, other: Action, kinds: ActionKinds) -> tuple[bool, int]:
    """Whether they are of one route, and how many values they share."""
    ours, theirs = ({*values_in(kinds.without_free_text(c).args)} for c in (call, other))
    return kinds.of(call) == kinds.of(other), len(ours & theirs)


def _common(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> list[_Pair]:
    """A longest common subsequence, with the earliest of our items, so that a repeat is the later.

    This is Hyyrö's bit-parallel method. `difflib` finds no longest one, and can take cubic time.
    """
    places = defaultdict[Hashable, int](int)
    for j, item in enumerate(theirs):
        places[item] |= 1 << j
    rows = [full := (1 << len(theirs)) - 1]
    for item in ours:
        matched = rows[-1] & places[item]
        rows.append(((rows[-1] + matched) | (rows[-1] - matched)) & full)

    def length(i: int, j: int) -> int:
        return j - (rows[i] & ((1 << j) - 1)).bit_count()

    i, j, pairs = len(ours), len(theirs), []
    while i and j:
        if length(i - 1, j) == length(i, j):
            i -= 1
        elif length(i, j - 1) == length(i, j):
            j -= 1
        else:
            i, j = i - 1, j - 1
            pairs.append((i, j))
    return pairs[::-1]


def _stand_ins(ours: list[Action], theirs: list[Action], kinds: ActionKinds) -> Iterator[_Pair]:
    """Each of their calls with ours that is most like it, in order. Of equals, our last try."""
    start = 0
    for j, call in enumerate(theirs):
        near = range(start, min(len(ours), start + _LOOK_AHEAD))
        scores = {i: likeness(ours[i], call, kinds) for i in near}
        if scores and any(best := max(scores.values())):
            equals = [i for i in near if scores[i] == best]
            yield (i := equals[0 if theirs[j + 1 :] else -1]), j
            start = i + 1


def _gaps(pairs: list[_Pair], sizes: _Pair) -> Iterator[tuple[range, range]]:
    """The indexes before each pair, and after the last."""
    for (i, j), (next_i, next_j) in itertools.pairwise([(-1, -1), *pairs, sizes]):
        yield range(i + 1, next_i), range(j + 1, next_j)


def _refined(
    pairs: list[_Pair], sizes: _Pair, match: Callable[[range, range], Iterable[_Pair]]
) -> list[_Pair]:
    more = (pair for gap in _gaps(pairs, sizes) if all(gap) for pair in match(*gap))
    return sorted([*pairs, *more])


def _with_moves(edits: list[Edit], failure: Sequence[Action]) -> list[Edit]:
    """A call that goes out in one place and comes in at another is one edit."""
    drops = defaultdict[str, deque[Edit]](deque)
    for edit in edits:
        if not edit.added:
            drops[exact_key(failure[edit.at])].append(edit)
    joined, used = [], set[Edit]()
    for edit in edits:
        if edit.added and edit.dropped is None and (same := drops[exact_key(edit.added)]):
            used.add(drop := same.popleft())
            edit = Edit(edit.at, edit.added, drop.at)
        joined.append(edit)
    return [edit for edit in joined if edit not in used]


def _before_the_ending(edits: list[Edit], last: int) -> list[Edit]:
    """Where the passing play goes on past the ending that both have, that ending moves back."""
    return [edit if edit.at <= last else Edit(last, edit.added, edit.dropped) for edit in edits]
