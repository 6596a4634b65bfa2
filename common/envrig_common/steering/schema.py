"""The format of a steering file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from envrig.errors import suggest
from envrig.harness.fields import Model, Name, Probability, Problem, Text, plain

VERSION = 1
REMEDIES = (
    *("hint", "drill", "head-start", "bad-start", "requires-check", "designed"),
    *("injects-error", "lost-reply", "dropped-write", "stale-read", "pages", "planted-order"),
    *("closed-route", "renamed", "lookalike", "more-tasks", "tight-budget"),
    # Only a curriculum that an earlier release wrote can have these.
    *("break-the-loop", "fails-at-first", "cuts-text", "hides-choices", "hides-reminder"),
)


def _remedy(name: Any) -> Any:
    if name not in REMEDIES:
        raise Problem(f"there is no remedy {plain(name)!r}; {suggest(str(plain(name)), REMEDIES)}")
    return name


Remedy = Annotated[str, BeforeValidator(_remedy), Field(json_schema_extra={"enum": [*REMEDIES]})]


class PinSpec(Model):
    """A task that has a fixed share of its environment's draws."""

    task: Name
    share: Probability
    """Of all the environment's draws, from 0 to 1."""
    harness: Name | None = None
    """A harness's file, from this file's folder. By default the task is bare."""
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63), BeforeValidator(plain)] | None = None
    """By default, each group gets its own."""


class BansSpec(Model):
    """What is never drawn, and what the rigger never writes."""

    tasks: list[Name] = Field(default_factory=list)
    remedies: list[Remedy] = Field(default_factory=list)
    harnesses: list[Name] = Field(default_factory=list)
    """By name or by digest."""


class CandidateSpec(Model):
    """A harness of your own, which the rigger tries before any of its own."""

    harness: Name
    """Its file, from this file's folder."""
    finding: Literal["too-easy", "too-hard"] | None = Field(default=None, alias="for")
    """The tasks to try it on. By default, both kinds."""
    tasks: list[Name] = Field(default_factory=list)
    """Only these tasks. By default, any."""


class EnvironmentSpec(Model):
    """The steering of one environment."""

    weight: Annotated[float, Field(ge=0, le=1e12), BeforeValidator(plain)] = 0
    """Its chance, relative to the others', for a Reset that names no environment."""
    pins: list[PinSpec] = Field(default_factory=list)
    bans: BansSpec = Field(default_factory=BansSpec)
    candidates: list[CandidateSpec] = Field(default_factory=list)


class SteeringSpec(Model):
    """The operator's word on what is drawn, which the rigger never overrides."""

    schema_url: Text | None = Field(default=None, alias="$schema")
    """For editors; envrig ignores it."""
    version: Annotated[Literal[1], BeforeValidator(plain)] = 1
    """The version of this format."""
    environments: dict[str, EnvironmentSpec] = Field(default_factory=dict)
    """By the names that the proxy serves them under."""
