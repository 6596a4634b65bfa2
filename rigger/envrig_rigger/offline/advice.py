"""Says why a task was dropped, and what would help."""

from envrig_rigger.loop import WEAK_VERIFIER
from envrig_rigger.records import TaskRecord

OUT_OF_BUDGET = "the budget ran out"


def advice(record: TaskRecord) -> str:
    """One sentence, which tasks that were dropped for like reasons share. Empty if it was kept."""
    findings = {variant.finding for variant in record.variants}
    if record.kept:
        return ""
    if record.dropped == OUT_OF_BUDGET:
        return "The budget ran out. Raise --budget, and the same command goes on."
    if record.bare.finding == "fault":
        return "Its rollouts ended in faults. Mend their cause, and rig it again."
    if record.dropped.startswith(WEAK_VERIFIER):
        return "A search passed it by a trivial route. Run `envrig audit`, and mend its verifier."
    if record.dropped.startswith("the designer failed"):
        return "The designer failed on it. The same command tries it again."
    if record.bare.finding == "too-easy" and "too-hard" in findings:
        return (
            "The policy passes it bare, and fails under a harness that can be passed. "
            "`envrig stress` measures such weaknesses, and a warm start would help with them."
        )
    if record.bare.finding == "too-easy":
        unsound = " Some would have rewarded carelessness." * ("unsound" in findings)
        return (
            f"The policy has mastered it, and no sound harness made it hard enough.{unsound} "
            "Try `envrig stress`, or a model as --designer."
        )
    if record.is_rarely_solved:
        return "It is solved rarely, and no scaffold fitted. The curriculum draws it more often."
    if not record.solution:
        return (
            "It was never solved, and has no solution to make hints from. Give --solutions or "
            "--teacher, or define solution() in the environment."
        )
    if "too-easy" in findings:
        return (
            "Each scaffold was too weak or too strong, with nothing between. A warm start would "
            "help: see `envrig solve` and `envrig export --chat --solutions`."
        )
    return (
        "The policy fails even with help. A warm start would help: see `envrig solve` and "
        "`envrig export --chat --solutions`."
    )
