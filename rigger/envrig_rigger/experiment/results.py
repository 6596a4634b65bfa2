"""What an experiment showed, over its seeds. This is the format of `results.json`."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from pydantic import BaseModel, Field

from envrig_common.intervals import t_interval
from envrig_rigger.experiment.arm_names import (
    ARMS,
    IMITATED,
    UNTRAINED,
    WARM_START,
    method_of,
    starts_warm,
)
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.folder import EvaluationPoint, Run


class Estimate(BaseModel):
    """A mean over seeds, with its 95% interval. A seed that gives no value is left out."""

    mean: float | None
    interval: tuple[float, float] | None
    values: list[float | None]

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "Estimate":
        listed = list(values)
        known = [value for value in listed if value is not None]
        mean = statistics.fmean(known) if known else None
        return cls(mean=mean, interval=t_interval(known), values=listed)


class CurvePoint(BaseModel):
    """One evaluation over all seeds. The shares are of the groups since the one before.

    `rollouts` and `steps` are what training has spent by then, on average.
    """

    rollouts: int
    steps: int | None
    success: Estimate
    mixed_share: Estimate
    harnessed_share: Estimate


class ArmResult(BaseModel):
    """One arm's final results and learning curve, over its seeds."""

    seeds: list[int]
    success: Estimate
    steps_to_success: Estimate
    mixed_share: Estimate
    rollouts: Estimate
    steps: Estimate
    check_steps: Estimate
    faults: int
    facts: dict[str, Estimate]
    curve: list[CurvePoint]


class Difference(BaseModel):
    """The difference of two arms in held-out success, paired by seed."""

    arm: str
    minus: str
    success: Estimate


class ExperimentResults(BaseModel):
    """All that an experiment showed."""

    version: Literal[1] = 1
    env: str
    learner: str
    rollouts: int | None
    steps: int | None
    group: int
    expert: bool
    examples: int | None
    """How many solutions the warm start imitated, if there is one."""
    train: str
    measured_on: str
    arms: dict[str, ArmResult]
    differences: list[Difference]
    budget: int = Field(exclude=True)
    unit: str = Field(exclude=True)

    def whole_curve(self, arm: str) -> list[CurvePoint]:
        """The arm's curve, after the point that it began from."""
        start = self.arms.get(WARM_START if starts_warm(arm) else UNTRAINED)
        return (start.curve if start else []) + self.arms[arm].curve


def summarize(config: ExperimentConfig, runs: Sequence[Run]) -> ExperimentResults:
    """Summarizes those of the runs that have finished."""
    by_arm = {
        arm: own
        for arm in (UNTRAINED, WARM_START, *ARMS)
        if (own := {run.seed: run for run in runs if run.arm == arm and run.finished})
    }
    trained = [arm for arm in reversed(by_arm) if arm != UNTRAINED]
    differences = [
        Difference(arm=arm, minus=other, success=_paired(by_arm[arm], by_arm[other]))
        for arm, other in itertools.combinations(trained, 2)
        if _is_worth_comparing(arm, other)
    ]
    warm = by_arm.get(WARM_START, {})
    return ExperimentResults(
        env=config.env,
        learner=config.learner.name,
        rollouts=config.rollouts,
        steps=config.steps,
        group=config.group,
        expert=config.rigger.expert,
        examples=min((run.examples for run in warm.values()), default=None),
        train=config.train,
        measured_on=f"a validation set from {config.train}" if config.validation else config.test,
        arms={arm: _arm(list(own.values())) for arm, own in by_arm.items()},
        differences=differences,
        budget=config.budget,
        unit=config.unit,
    )


def _is_worth_comparing(arm: str, other: str) -> bool:
    """Rigging is compared with everything, and any other arm with plain training and its start."""
    if method_of(arm) == "rigged" or other == "static":
        return True
    return starts_warm(arm) and other in (WARM_START, IMITATED)


def _arm(runs: Sequence[Run]) -> ArmResult:
    def over_seeds(value: Callable[[Run], float | None]) -> Estimate:
        return Estimate.of(map(value, runs))

    return ArmResult(
        seeds=[run.seed for run in runs],
        success=over_seeds(lambda run: _success(run.points[-1])),
        steps_to_success=over_seeds(lambda run: run.points[-1].steps_to_success),
        mixed_share=over_seeds(_mixed_share),
        rollouts=over_seeds(lambda run: run.points[-1].rollouts),
        steps=over_seeds(lambda run: run.points[-1].steps),
        check_steps=over_seeds(lambda run: run.check_steps),
        faults=sum(p.faults + p.training_faults for run in runs for p in run.points),
        facts={name: Estimate.of(run.facts[name] for run in runs) for name in runs[0].facts},
        curve=[_curve_point(points) for points in zip(*(run.points for run in runs), strict=True)],
    )


def _curve_point(points: Sequence[EvaluationPoint]) -> CurvePoint:
    steps = Estimate.of(point.steps for point in points).mean
    return CurvePoint(
        rollouts=round(statistics.fmean(point.rollouts for point in points)),
        steps=None if steps is None else round(steps),
        success=Estimate.of(map(_success, points)),
        mixed_share=Estimate.of(_share(p.mixed_groups, p.groups) for p in points),
        harnessed_share=Estimate.of(_share(p.harnessed_groups, p.groups) for p in points),
    )


def _paired(ours: dict[int, Run], theirs: dict[int, Run]) -> Estimate:
    pairs = (
        (_success(ours[seed].points[-1]), _success(theirs[seed].points[-1]))
        for seed in ours
        if seed in theirs
    )
    return Estimate.of(None if a is None or b is None else a - b for a, b in pairs)


def _success(point: EvaluationPoint) -> float | None:
    return _share(point.successes, point.scored)


def _mixed_share(run: Run) -> float | None:
    return _share(sum(p.mixed_groups for p in run.points), sum(p.groups for p in run.points))


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
