"""The perturbation that a ladder file describes. Its strength picks the rung."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from envrig_common.steering.bans import DESIGNED
from envrig_rigger.certify.play_code import plays_in, script_of
from envrig_rigger.certify.replays import Script
from envrig_rigger.certify.shown import hints_in
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.perturbations.ladder_file import LadderSpec
from envrig_rigger.records import Candidate, Layers


class Designed(Perturbation):
    """`of` makes a subclass for each ladder."""

    ladder: ClassVar[LadderSpec]

    def __init__(self, survey: Survey, strength: float) -> None:
        super().__init__(survey, strength)
        if self.ladder.env not in (None, survey.env.name):
            raise Unfit(f"it is for {self.ladder.env}, and not for {survey.env.name}")
        weaker = sum(own < strength for own in self.ladder.strengths)
        self._harness = self.harness(weaker)
        self.description = self._harness.description  # type: ignore[misc]

    @classmethod
    def of(cls, ladder: LadderSpec) -> type[Self]:
        about: dict[str, Any] = {"ladder": ladder, "description": ladder.description}
        if "careless" in plays_in(ladder.plays):
            about["carelessness"] = "the careless play"
        return type(cls.__name__, (cls,), about | {"name": f"{DESIGNED}-{ladder.name}"})

    @classmethod
    def harness(cls, index: int) -> Candidate:
        """That of one rung, counted from 0."""
        rung = cls.ladder.rungs[index]
        said = f"{cls.ladder.description} {rung.description}".strip()
        return Candidate(remedy=cls.name, layers=rung.content, description=said, weakness=cls.name)

    @classmethod
    def variants(cls, survey: Survey, strength: float) -> Iterator[Self]:
        yield cls(survey, strength)

    def layers(self, sample: Sample) -> Layers:
        return self._harness.layers

    def careful(self, sample: Sample) -> Script:
        return script_of(self.ladder.plays, "careful", sample.play.actions)

    def careless(self, sample: Sample) -> Script:
        if "careless" not in plays_in(self.ladder.plays):
            return sample.play.actions
        return script_of(self.ladder.plays, "careless", sample.play.actions)

    def advice(self) -> Iterator[tuple[dict[str, Any], str]]:
        """For `envrig lessons`. The loop adds no rung to a designer's own."""
        for rung in self.ladder.rungs:
            yield from (({}, hint) for hint in hints_in(rung.content))
