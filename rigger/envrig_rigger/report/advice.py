"""Says why a task was dropped, and what would help."""

from envrig_rigger.loop.fitting import DESIGNER_FAILED, WEAK_VERIFIER
from envrig_rigger.records import TaskRecord

OUT_OF_BUDGET = "the budget ran out"
_WARM_START = "A warm start would help: see `envrig solve` and `envrig export --chat --solutions`."


def advice(record: TaskRecord, is_drawn: bool) -> str:
    """One sentence, which tasks that were dropped for like reasons share. Empty if it was kept.

    `is_drawn` says that the curriculum has it all the same, as a rare success or a drill.
    """
    findings = {variant.finding for variant in record.variants}
    if record.kept:
        return ""
    if record.dropped == OUT_OF_BUDGET:
        return "The budget ran out. Raise --budget, and the same command goes on."
    if record.bare.finding == "fault":
        return "Its rollouts ended in faults. Mend their cause, and rig it again."
    if record.dropped.startswith(WEAK_VERIFIER):
        return "A search passed it by a trivial route. Run `envrig audit`, and mend its verifier."
    if record.dropped.startswith(DESIGNER_FAILED):
        return "The designer failed on it. The same command tries it again."
    if record.bare.finding == "too-easy" and "too-hard" in findings:
        return (
            "The agent passes it bare, and collapses under trouble that can be coped with. No "
            "strength of that trouble put this task within the band."
        )
    if record.bare.finding == "too-easy":
        unsound = " Some would have rewarded carelessness." * ("unsound" in findings)
        return (
            f"The agent has mastered it, and copes with every sound harness tried.{unsound} "
            "Try a --perturbation of your own, or a model as --designer."
        )
    if is_drawn:
        return "It is seldom solved, and no help fitted. The curriculum draws it more often."
    if not record.solution:
        return (
            "It was never solved, and has no solution to make hints from. Give --solutions or "
            "--teacher, or define solution() in the environment."
        )
    if "too-easy" in findings:
        return f"Each kind of help was too weak or too strong, with nothing between. {_WARM_START}"
    return f"The agent fails even with help. {_WARM_START}"
