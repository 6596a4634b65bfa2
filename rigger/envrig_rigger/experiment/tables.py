"""An experiment's results in words, for the terminal and the page alike."""

from envrig_common.wording import count
from envrig_rigger.experiment.arm_names import starts_warm
from envrig_rigger.experiment.results import Estimate, ExperimentResults

Table = list[list[str]]
"""Its first row is the headings."""


def all_tables(results: ExperimentResults) -> list[Table]:
    """Those that have any rows."""
    tables = _arms(results), _differences(results), _costs(results)
    return [table for table in tables if table[1:]]


def _arms(results: ExperimentResults) -> Table:
    facts = list(next(iter(results.arms.values())).facts) if results.arms else []
    headings = ["Arm", "Seeds", "Success, %", "Steps to success", "Mixed groups, %", "Faults"]
    rows = [
        [
            name,
            str(len(arm.seeds)),
            spelled_rate(arm.success),
            _spelled(arm.steps_to_success, 1, within=(0, 1e9)),
            spelled_rate(arm.mixed_share),
            str(arm.faults),
            *(f"{arm.facts[fact].mean:,.0f}" for fact in facts),
        ]
        for name, arm in results.arms.items()
    ]
    return [headings + [fact.replace("_", " ").capitalize() for fact in facts], *rows]


def _differences(results: ExperimentResults) -> Table:
    rows = [
        [f"{pair.arm} - {pair.minus}", spelled_difference(pair.success)]
        for pair in results.differences
    ]
    return [["Paired by seed", "Success, points"], *rows]


def _costs(results: ExperimentResults) -> Table:
    spent = {
        name: (arm.rollouts.mean, arm.steps.mean, arm.check_steps.mean)
        for name, arm in results.arms.items()
    }
    rows = [
        [name, *("-" if cost is None else f"{cost:,.0f}" for cost in costs)]
        for name, costs in spent.items()
        if any(costs)
    ]
    return [["Spent in a run", "Rollouts", "Policy steps", "Steps of replays and searches"], *rows]


def caption(results: ExperimentResults) -> str:
    return (
        f"{results.env}, learner {results.learner}: {results.budget:,} {results.unit} on "
        f"{results.train} in groups of {results.group}, then measured with no harness on "
        f"{results.measured_on}. In brackets are 95% intervals over seeds."
    )


def caveats(results: ExperimentResults) -> list[str]:
    notes = []
    if results.expert:
        notes.append(
            "Where there is an expert, only untargeted, rigged and the warm start have it."
        )
    if results.examples is not None:
        solutions = count(results.examples, "solution")
        notes.append(f"The warm start imitates {solutions}. Its cost is in no other row.")
    banks = (
        arm.facts.get("lessons")
        for name, arm in results.arms.items()
        if arm.curve[-1].rollouts and not starts_warm(name)
    )
    if len({size for bank in banks if bank for size in bank.values}) > 1:
        notes.append("The banks differ in size: some lessons failed, or an arm had fewer updates.")
    return notes


def spelled_rate(rate: Estimate) -> str:
    return _spelled(rate, 100, (0, 100))


def spelled_difference(success: Estimate) -> str:
    return _spelled(success, 100, (-100, 100), "+")


def _spelled(estimate: Estimate, scale: int, within: tuple[float, float], sign: str = "") -> str:
    if estimate.mean is None:
        return "-"
    ends = [min(max(end * scale, within[0]), within[1]) for end in estimate.interval or ()]
    interval = f" ({ends[0]:{sign}.1f} to {ends[1]:{sign}.1f})" if ends else ""
    return f"{estimate.mean * scale:{sign}.1f}{interval}"
