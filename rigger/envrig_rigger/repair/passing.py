"""What a task's record has of plays that pass."""

import itertools
from collections import Counter
from collections.abc import Iterator

from envrig import Action
from envrig_rigger.observe.routes import exact_key
from envrig_rigger.observe.traces import Trace, digest
from envrig_rigger.records import TaskRecord

_MOST_SUCCESSES = 6


def successes_of(record: TaskRecord) -> list[Trace]:
    """A few different plays in which the agent passed the task by itself, the bare ones first."""
    bare = (trace for trace in record.bare.scored if trace.success)
    hinted = (t for v in record.variants if v.candidate.only_hints for t in v.scored if t.success)
    distinct = {digest(trace.play): trace for trace in itertools.chain(bare, hinted)}
    return list(distinct.values())[:_MOST_SUCCESSES]


def passing_traces(record: TaskRecord) -> list[Trace]:
    others = record.found, record.solution and record.solution.trace
    return [*successes_of(record), *(trace for trace in others if isinstance(trace, Trace))]


def passing_plays(record: TaskRecord) -> list[list[Action]]:
    """Those that owe nothing to a failure. A repair keeps a failure's harmless mistakes."""
    return [*(trace.play for trace in passing_traces(record)), *record.references]


def needed_calls(record: TaskRecord) -> Iterator[Action]:
    """The calls that a solution cannot do without, and those that repairs add or take out."""
    if solution := record.solution:
        yield from (solution.trace.turns[index].action for index in solution.needed)
    # A fork's repair, and one that makes room within the step limit, change other calls too.
    for failure in record.bare.scored if record.repairs else ():
        repaired = record.repairs.get(key := digest(failure.play))
        if repaired is not None and failure.stopped and key not in record.forks:
            calls = {exact_key(call): call for call in (*failure.play, *repaired)}
            ours, theirs = Counter(map(exact_key, failure.play)), Counter(map(exact_key, repaired))
            yield from map(calls.__getitem__, (ours - theirs) + (theirs - ours))
