"""What became of a task or a harness, in words that every part of the report shares."""

from collections.abc import Collection

from envrig_rigger.observe.band import Band
from envrig_rigger.records import TaskRecord, Variant

_MEANINGS = {
    "in-band": "within the band",
    "too-easy": "too easy",
    "too-hard": "too hard",
    "invalid": "not usable",
    "fault": "ends in faults",
    "gift": "passes with no skill",
    "unsolvable": "never passed",
    "never-fires": "changes nothing",
    "unsound": "rewards the wrong thing",
    "unfinished": "not measured to the end",
}


def rule(band: Band) -> str:
    return (
        f"A task teaches most if {band.low:.0%} to {band.high:.0%} of its rollouts, the agent's "
        "attempts, succeed. That range is the band. A harness changes where the agent starts, or "
        "what it may do and see, and never the verdict. A task is kept if it is within the band, "
        "either under a harness or bare, with none."
    )


def finding_in_words(variant: Variant) -> str:
    return _MEANINGS[variant.finding]


def why_not_kept(record: TaskRecord, rare: Collection[str]) -> str:
    """`rare` are the tasks that the curriculum has though they are too hard."""
    fate = "Not kept, but drawn all the same" if record.task in rare else "Dropped"
    return f"{fate}: {record.dropped}"
