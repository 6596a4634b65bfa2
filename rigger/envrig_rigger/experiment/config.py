"""The format of an experiment's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from envrig import SetupError
from envrig.errors import suggest
from envrig.harness.document import Document, Unquoted
from envrig.harness.fields import Args, Count, Model, Name, Natural, Problem, Text, plain
from envrig.harness.load import validate
from envrig.protocol.limits import DEFAULT_LIMITS
from envrig_rigger.experiment.arm_names import (
    ARMS,
    DEFAULT_ARMS,
    UNTRAINED,
    WARM_START,
    starts_warm,
)
from envrig_rigger.options import SolutionOptions


def _arm(name: str) -> str:
    if name not in ARMS:
        raise Problem(f"there is no arm {name!r}; {suggest(name, ARMS)}")
    return name


def _class_alone(learner: Any) -> Any:
    """`learner: file.py:Class` is short for a `custom` learner with no options."""
    text = learner.text if isinstance(learner, Unquoted) else learner
    return {"custom": {"class": text}} if isinstance(text, str) and ":" in text else learner


VERSION = 1
ArmName = Annotated[Name, AfterValidator(_arm)]
Switch = Annotated[bool, BeforeValidator(plain)]
Number = Annotated[float, BeforeValidator(plain)]
Kind = Literal["stage", "contract", "chain"]


class GradientConfig(Model):
    """The settings of the gradient learner."""

    features: Literal["grid", "words", "tools"] = "words"
    rate: Annotated[Number, Field(gt=0, le=100)] = 0.3


class SkillsConfig(Model):
    """The settings of the learner that keeps a bank of lessons for a frozen model.

    `base_url`, `api_key_variable`, `sampling` and `plain_text` mean what the model flags of those
    names do, and `prompt` is the text that begins the system prompt.
    """

    model: Annotated[Name, Field(pattern="^openai:.")]
    base_url: Name | None = None
    api_key_variable: Name = "OPENAI_API_KEY"
    sampling: Args = Field(default_factory=dict)
    prompt: Text = ""
    plain_text: Switch = False
    context_tokens: Annotated[Count, Field(ge=256)] = 32_000
    """The rollouts that a lesson is written from are cut to fit this size."""
    embedder: Name = "Xenova/all-MiniLM-L6-v2"
    """An ONNX model on Hugging Face or in a folder, which runs locally, or `openai:MODEL`."""
    lessons: Count = 8
    """The number of lessons added to the bank after each batch."""
    retrieve: Count = 5
    bank: Name | None = None
    """A bank of google-research/envharness, with which every arm begins."""


class TrlConfig(Model):
    """The settings of the learner that trains a Hugging Face model with TRL."""

    model: Name
    rate: Annotated[Number, Field(gt=0, le=1)] = 1e-5
    imitation_rate: Annotated[Number, Field(gt=0, le=1)] = 1e-4
    temperature: Annotated[Number, Field(gt=0, le=10)] = 1.0
    max_tokens: Count = 32


class CustomConfig(Model):
    """A user's own learner, and the keyword arguments that it is built with."""

    class_: Name = Field(alias="class")
    options: Args = Field(default_factory=dict)


class LearnerConfig(Model):
    """The choice of a learner: exactly one of the fields is given."""

    gradient: GradientConfig | None = None
    skills: SkillsConfig | None = None
    trl: TrlConfig | None = None
    custom: CustomConfig | None = None

    @property
    def name(self) -> str:
        if self.custom:
            return self.custom.class_
        if self.trl:
            return f"trl for {self.trl.model}"
        return f"skills for {self.skills.model}" if self.skills else "gradient"

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if len(self.given("gradient", "skills", "trl", "custom")) != 1:
            raise Problem("give one of `gradient`, `skills`, `trl` and `custom`")
        return self


class RiggerConfig(Model):
    """The rigger's settings, for `untargeted`, `rigged` and the warm start's solutions alike."""

    expert: Switch = True
    allow: list[Kind] = Field(default=["stage", "contract", "chain"], min_length=1)
    designer: Name = "search"
    bare_share: Annotated[Number, Field(ge=0.01, le=1)] | None = None
    search_steps: Natural = SolutionOptions.search_steps


class WarmStartConfig(Model):
    """How much the `imitated` arms imitate before they train."""

    tasks: Count | None = None
    epochs: Count = 1


class ExperimentConfig(Model):
    """The content of an experiment's file. `docs/reference/training.md` explains each key."""

    version: Annotated[Literal[1], BeforeValidator(plain)] = 1
    env: Name
    options: Args = Field(default_factory=dict)
    max_episodes: Count | None = None
    train: Name = "train"
    test: Name = "test"
    test_tasks: Count | None = None
    validation: Natural = 0
    """Measures on this many training tasks, which are kept out of training, in place of `test`."""
    arms: list[ArmName] = Field(default=list(DEFAULT_ARMS), min_length=1)
    seeds: Count = 5
    rollouts: Count | None = None
    steps: Count | None = None
    """A budget of the policy's steps, in place of `rollouts`."""
    group: Annotated[Count, Field(ge=2)] = 8
    batch: Count = 4
    """Groups between two updates of the learner."""
    evaluations: Count = 4
    concurrency: Count = 32
    learner: Annotated[LearnerConfig, BeforeValidator(_class_alone)]
    warm_start: WarmStartConfig = Field(default_factory=WarmStartConfig)
    rigger: RiggerConfig = Field(default_factory=RiggerConfig)

    @property
    def budget(self) -> int:
        return self.rollouts or self.steps or 0

    @property
    def unit(self) -> str:
        return "rollouts" if self.rollouts else "policy steps"

    @property
    def rows(self) -> list[str]:
        """Each seed's runs, in the order in which they are done."""
        return [UNTRAINED, *[WARM_START] * any(map(starts_warm, self.arms)), *self.arms]

    @model_validator(mode="after")
    def _budget_divides(self) -> Self:
        if len(self.given("rollouts", "steps")) != 1:
            raise Problem("give the budget as one of `rollouts` and `steps`")
        if (self.rollouts or 0) % (unit := self.group * self.batch * self.evaluations):
            message = f"it must be a multiple of group times batch times evaluations, {unit}"
            raise Problem(message, "rollouts")
        if len(set(self.arms)) < len(self.arms):
            raise Problem("it names an arm twice", "arms")
        return self


def load_config(path: Path, changes: Mapping[str, str]) -> ExperimentConfig:
    """`changes` are YAML values by dotted keys, such as "rigger.expert"."""
    try:
        with path.open("rb") as stream:
            content = stream.read(DEFAULT_LIMITS.harness_bytes + 1)
    except OSError as error:
        raise SetupError(f"cannot read the experiment {path}: {error.strerror}") from None
    document = Document(content, str(path), DEFAULT_LIMITS)
    for key, text in changes.items():
        *parents, last = key.split(".")
        mapping: Any = document.value
        for parent in parents:
            mapping = mapping.setdefault(parent, {}) if isinstance(mapping, dict) else None
        if not isinstance(mapping, dict):
            raise SetupError(f"--set {key}: {path} has no mapping there")
        mapping[last] = Document(text, f"--set {key}", DEFAULT_LIMITS).value
    return validate(document, ExperimentConfig, VERSION)
