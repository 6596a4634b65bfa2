"""Why the live rigger decided as it did, in words for the operator."""

from envrig_rigger.records import HarnessedVariant, TaskRecord, Variant

NO_LONGER_FITS = "groups on other tasks show that this help no longer fits, and no other does"
_MEANINGS = {"too-easy": "too easy", "too-hard": "too hard", "in-band": "within the band"}


def of(record: TaskRecord, variant: Variant) -> str:
    """Help is weakened in the band's upper half already, where "too easy" would puzzle."""
    if variant.finding == "too-easy" and record.bare.finding == "too-hard":
        return f"{variant.reason}, and so can do with less help"
    meaning = _MEANINGS.get(variant.finding)
    return f"{variant.reason}, which is {meaning}" if meaning else variant.reason


def of_bare(record: TaskRecord) -> str:
    return f"with no harness, {of(record, record.bare)}"


def for_a_new_harness(record: TaskRecord) -> str:
    if record.variants:
        return f"under the harness before, {of(record, record.variants[-1])}"
    if record.bare.scored:
        return of_bare(record)
    return "the agent has not played this task, and has needed such help on others"


def for_a_refresh(old: Variant, new: HarnessedVariant) -> str:
    is_harder = old.candidate and new.candidate.difficulty > old.candidate.difficulty
    amount = "less" if is_harder else "more"
    return f"groups on other tasks show that the agent needs {amount} help by now"
