"""Finds the form of a perturbation that most tasks allow, and certifies it on each of them."""

import contextlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from envrig import Action, Error, SetupError
from envrig.errors import summarize
from envrig_common import fingerprints
from envrig_common.plugins import origin
from envrig_rigger.certify.baseline import Baseline
from envrig_rigger.certify.certificate import Certifier, Claim, Objection
from envrig_rigger.certify.examiner import Examiner
from envrig_rigger.certify.fairness import usual_pairs
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.certify.supplied_plays import SuppliedPlayCertifier
from envrig_rigger.certify.survey import Sample
from envrig_rigger.observe.traces import digest
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.perturbations.sampling import Surveyed
from envrig_rigger.play.replays import OutOfReplays
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import Candidate
from envrig_rigger.support.concurrency import together
from envrig_rigger.support.journal import Journal, remember

MOST_REPLAYS = 20
"""For one perturbation and one task, over all of its forms. A designer's ladder has no limit."""
_TASKS_IN_A_TRIAL = 6
_UNSOUND = ("unsound", "gift")
# A form that this share of the tasks allow is taken without trying the others.
_GOOD_ENOUGH = 0.8


@dataclass
class Certified:
    """The tasks that one form of a perturbation may be used on, and why the others may not."""

    harnesses: dict[str, Candidate] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    checked: set[str] = field(default_factory=set)
    """The tasks on which a certificate was asked for."""
    failed: set[str] = field(default_factory=set)
    """Those of them where it is refused for more than being harmless."""
    unsound: str = ""
    """Why it rewards the wrong thing, if it does on any of them."""
    evidence: str = ""
    form: Perturbation | None = None
    replays: Counter[str] = field(default_factory=Counter)
    """By task, for all the forms that were tried."""

    @property
    def usual_refusal(self) -> str:
        """What replays showed says more than that a task did not suit it."""
        shown = [reason for task, reason in self.refusals.items() if task in self.checked]
        return Counter(shown or self.refusals.values()).most_common(1)[0][0]


@dataclass
class _Form:
    """One variant of a perturbation, with the tasks that it fits and that are still to check."""

    number: int
    perturbation: Perturbation
    result: Certified
    unchecked: dict[str, Candidate] = field(default_factory=dict)

    @property
    def fitting(self) -> int:
        return len(self.unchecked) + len(self.result.checked)

    @property
    def expected(self) -> float:
        """On how many tasks it will be certified, to judge by those that were checked."""
        return self.fitting * len(self.result.harnesses) / max(1, len(self.result.checked))


class PerturbationCertifier:
    """Where plays cannot be replayed, a harness is given for each task that it fits."""

    def __init__(self, surveyed: Surveyed, runner: EpisodeRunner, journal: Journal | None) -> None:
        self._survey = survey = surveyed.survey
        self._by_replay = surveyed.by_replay
        self._runner = runner
        self._journal = journal
        self._samples = {sample.task: sample for sample in survey.samples}
        self._usual_pairs = usual_pairs(sample.play for sample in survey.samples)
        self._baselines: dict[tuple[str, int], Baseline] = {}

    async def certify_rungs(self, kind: type[Designed]) -> list[Certified]:
        """The easiest first."""
        return [await self.certify(kind, strength) for strength in kind.ladder.strengths]

    async def examine(
        self, kind: type[Designed], harness: Candidate, sample: Sample, rollout: Sequence[Action]
    ) -> str:
        """What replays of one of the agent's plays show to be wrong with a rung, if anything."""

        async def work() -> str:
            replayer = TaskReplayer(self._runner, sample.task, sample.seed)
            examiner = await self._certifier(kind(self._survey, 1), harness, sample, replayer)
            assert isinstance(examiner, Examiner)
            try:
                await examiner.examine(rollout)
            except Objection as objection:
                return objection.reason
            return ""

        key = f"examined {sample.seed} {harness.key} {digest(rollout)} {sample.task}"
        return await remember(self._journal, key, work)

    async def certify(self, kind: type[Perturbation], strength: float) -> Certified:
        """Raises SetupError if the perturbation's own code fails."""
        with _blaming(kind):
            forms, replays = list[_Form](), Counter[str]()
            try:
                for perturbation in kind.variants(self._survey, strength):
                    forms.append(self._fit(len(forms), perturbation, replays))
            except Unfit as unfit:
                if not forms:
                    return Certified(refusals=dict.fromkeys(self._samples, str(unfit)))
            if not forms:
                return Certified(refusals=dict.fromkeys(self._samples, "no call suits it"))
            if not self._by_replay:
                best = max(forms, key=lambda form: form.fitting)
                return Certified(best.unchecked, best.result.refusals, form=best.perturbation)
            best = await self._choose(forms)
            await self._check(best, list(best.unchecked))
            return best.result

    def _fit(self, number: int, perturbation: Perturbation, replays: Counter[str]) -> _Form:
        result = Certified(form=perturbation, replays=replays)
        form, name = _Form(number, perturbation, result), perturbation.name
        for task, sample in self._samples.items():
            try:
                layers, said = perturbation.layers(sample), perturbation.description
                harness = Candidate(remedy=name, layers=layers, description=said, weakness=name)
                form.unchecked[task] = harness
            except Unfit as unfit:
                result.refusals[task] = str(unfit)
        return form

    async def _choose(self, forms: Sequence[_Form]) -> _Form:
        """Tries each on a few tasks: those that have had the fewest replays."""
        most = max(form.fitting for form in forms)
        for form in forms:
            if form.fitting > max(other.expected for other in forms):
                least_used = sorted(form.unchecked, key=form.result.replays.__getitem__)
                await self._check(form, least_used[:_TASKS_IN_A_TRIAL])
            if form.expected >= _GOOD_ENOUGH * most:
                break
        return max(forms, key=lambda form: (form.expected, bool(form.result.checked)))

    async def _check(self, form: _Form, tasks: Sequence[str]) -> None:
        result = form.result
        findings = await together(self._check_task(form, self._samples[task]) for task in tasks)
        for task, finding in zip(tasks, findings, strict=True):
            harness = form.unchecked.pop(task)
            result.checked.add(task)
            result.replays[task] += finding["replays"]
            if refusal := finding.get("refusal"):
                result.refusals[task] = refusal
                result.failed.update(() if finding.get("is_harmless") else [task])
                result.unsound = refusal if finding.get("is_unsound") else result.unsound
            else:
                result.harnesses[task], result.evidence = harness, finding["evidence"]

    async def _check_task(self, form: _Form, sample: Sample) -> dict[str, Any]:
        perturbation, harness = form.perturbation, form.unchecked[sample.task]

        async def work() -> dict[str, Any]:
            most = math.inf if isinstance(perturbation, Designed) else MOST_REPLAYS
            left = most - form.result.replays[sample.task]
            replayer = TaskReplayer(self._runner, sample.task, sample.seed, left)
            try:
                certifier = await self._certifier(perturbation, harness, sample, replayer)
                finding: dict[str, Any] = {"evidence": await certifier.certify()}
            except Objection as objection:
                finding = {"refusal": objection.reason, "is_unsound": objection.kind in _UNSOUND}
                finding["is_harmless"] = objection.kind == "harmless"
            except Unfit as unfit:
                finding = {"refusal": str(unfit)}
            except OutOfReplays:
                finding = {"refusal": f"{MOST_REPLAYS} replays did not show it to be sound"}
            return finding | {"replays": replayer.count}

        code = fingerprints.of_module(type(perturbation).__module__)
        code += perturbation.ladder.digest if isinstance(perturbation, Designed) else ""
        play = digest(sample.play.actions)
        key = f"certificate {harness.name} {form.number} {code} {play} {sample.task}"
        return await remember(self._journal, key, work)

    async def _certifier(
        self, perturbation: Perturbation, harness: Candidate, sample: Sample, replayer: TaskReplayer
    ) -> Certifier:
        claim = Claim(
            layers=harness.layers,
            bare=sample.play,
            writes=self._survey.writes,
            usual_pairs=self._usual_pairs,
            careful=lambda: perturbation.careful(sample),
            careless={perturbation.carelessness: lambda: perturbation.careless(sample)},
            for_any_seed=True,
        )
        if not isinstance(perturbation, Designed):
            return Certifier(replayer, claim)
        if (key := (sample.task, sample.seed)) not in self._baselines:
            self._baselines[key] = await Baseline.of(sample, self._survey, replayer)
        return SuppliedPlayCertifier(replayer, claim, self._baselines[key])


@contextlib.contextmanager
def _blaming(kind: type[Perturbation]) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        cause = f"{summarize(error)}{origin(error)}"
        raise SetupError(f"the perturbation {kind.name} failed: {cause}") from error
