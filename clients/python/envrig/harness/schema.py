"""What a harness may say. The docstrings here become the published JSON Schema's descriptions."""

import hashlib
import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from envrig.errors import suggest
from envrig.harness.fields import (
    GROUP_REFERENCE,
    Args,
    Code,
    Count,
    Flag,
    Mark,
    Model,
    Name,
    Names,
    Natural,
    Pattern,
    Probability,
    Problem,
    Since,
    Text,
    compile_pattern,
    plain,
)
from envrig.values import Tool

VERSION = 2
ACTION_EFFECTS = ("block", "rewrite")
OBSERVATION_EFFECTS = (
    *("replace", "append", "truncate", "hide_choices", "drop_data"),
    *("answer", "paginate", "hint", "mark"),
)
TOOL_EFFECTS = ("hide_tool", "rename", "add_tool")
EFFECTS = (*ACTION_EFFECTS, *TOOL_EFFECTS, "follow_with", *OBSERVATION_EFFECTS)


class ActionSpec(Model):
    """One call of one tool."""

    tool: Name
    args: Args = Field(default_factory=dict)


class Expert(Model):
    """Plays the environment's expert."""

    leave: Count
    """How many of the expert's steps are left for the agent."""


class Stage(Model):
    """Changes where the agent starts."""

    actions: list[ActionSpec] | None = None
    """Played through the layers beneath, before the agent's first step."""
    expert: Expert | None = None
    shown: Flag = False
    """The agent is shown each staged action with its result, as its own earlier turns."""
    allow_invalid: Annotated[Flag, Since(2)] = False
    """The Stage goes on past an action that the environment finds invalid, instead of faulting."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if len(self.given("actions", "expert")) != 1:
            raise Problem("a Stage has either `actions` or `expert`; for both, stack two Stages")
        return self


class Match(Model):
    """Matches an action."""

    tool: Names | None = None
    """The tool's exact name, or a list of names of which any will do."""
    args: dict[str, Pattern] = Field(default_factory=dict)
    """An RE2 pattern to search in each argument. One that is not text is searched as JSON."""

    @property
    def tools(self) -> list[str]:
        """Empty if any tool will do."""
        return [self.tool] if isinstance(self.tool, str) else self.tool or []

    def oldest_version(self) -> int:
        return 2 if isinstance(self.tool, list) else super().oldest_version()

    @classmethod
    def _takes_null(cls, key: str) -> bool:
        """A missing condition always holds, which a null must not bring about unnoticed."""
        return False


class When(Match):
    """A rule's condition. All of its parts must hold."""

    observation: Pattern | None = None
    """Searched in the layer's previous output or, for an effect on the observation, the text."""
    from_step: Natural | None = None
    """The first step that it holds on. Steps count from 1; before the first, the step is 0."""
    until_step: Natural | None = None
    """The last step that it holds on."""
    after: Match | None = None
    """An earlier action, valid and not blocked, matched this."""
    unless_after: Match | None = None
    """No earlier action, valid and not blocked, matched this."""

    @model_validator(mode="after")
    def _steps_in_order(self) -> Self:
        if self.until_step is not None and self.until_step < (self.from_step or 0):
            raise Problem("it comes before `from_step`, so the rule never fires", "until_step")
        return self


class Rewrite(Model):
    """Replaces the action's tool, its arguments as a whole, or both."""

    tool: Name | None = None
    args: Args | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not self.given("tool", "args"):
            raise Problem("it changes nothing; give `tool`, `args` or both")
        return self


class Rename(Model):
    """Offers a tool, or some of its arguments, under new names. The environment gets the old."""

    tool: Name | None = None
    """The tool's new name."""
    args: dict[str, Name] = Field(default_factory=dict)
    """Each argument's new name, by its old one."""

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not (self.tool or self.args):
            raise Problem("it changes nothing; give `tool`, `args` or both")
        return self


class AddedTool(Model):
    """A tool that the harness answers itself."""

    name: Name
    description: Text = ""
    parameters: Args | None = None
    """The JSON Schema of its arguments. By default it takes none."""
    answer: Text = ""
    """Its result, unless a rule or a hook gives another."""

    def as_tool(self) -> Tool:
        parameters = self.parameters or {"properties": {}, "additionalProperties": False}
        return Tool(self.name, self.description, {"type": "object"} | parameters, read_only=True)

    @model_validator(mode="after")
    def _has_a_schema(self) -> Self:
        # Slow to import, and few harnesses get here.
        from envrig.schemas.validation import schema_problem

        parameters = self.as_tool().parameters
        if problem := schema_problem(json.dumps(parameters)):
            raise Problem(f"this is no JSON Schema: {problem}", "parameters")
        if parameters["type"] != "object":
            raise Problem("a tool's arguments are of the type object", "parameters", "type")
        return self


class Replace(Model):
    """Replaces every match in the observation's text."""

    pattern: Pattern
    replacement: Text = Field(alias="with")
    r"""The new text, in which \1 is the first group, \0 the whole match and \\ a backslash."""

    @model_validator(mode="after")
    def _groups_exist(self) -> Self:
        for group in GROUP_REFERENCE.findall(self.replacement):
            if group != "\\" and int(group) > compile_pattern(self.pattern).groups:
                raise Problem(f"the pattern has no group {group}; add parentheses to it", "with")
        return self


class Rule(Model):
    """A condition, an optional dose, and one effect."""

    when: When = Field(default_factory=When)
    probability: Probability | None = None
    """The chance of firing, decided by a hash of the task, seed, rule and step."""
    times: Count | None = None
    """Fire at most this often."""
    block: Text | None = None
    """Keeps the action from the environment. The agent sees this text, and spends a step."""
    rewrite: Rewrite | None = None
    hide_tool: Annotated[Literal[True] | str, BeforeValidator(plain)] | None = None
    """Withdraws a tool while the condition holds: the one named, or with `true` `when.tool`."""
    rename: Annotated[Rename | None, Since(2)] = None
    """Renames `when.tool` for the whole leg. This Contract's rules keep the old names."""
    add_tool: Annotated[AddedTool | None, Since(2)] = None
    """Offers a further tool for the whole leg."""
    follow_with: list[ActionSpec] | None = None
    """Played after the agent's action. They spend no step and earn no reward."""
    replace: Replace | None = None
    append: Text | None = None
    """Adds a line to the observation's text."""
    truncate: Natural | None = None
    """Cuts the observation's text to this many characters."""
    hide_choices: Pattern | None = None
    """Drops the choices whose tool, or any of whose arguments, matches."""
    drop_data: list[Text] | None = None
    """Drops these keys from the observation's data."""
    answer: Annotated[Text | None, Since(2)] = None
    """The call is carried out, and the agent sees only this text. An invalid call is spared."""
    paginate: Annotated[Count | None, Since(2)] = None
    """Cuts a result into parts of this many characters. The tool read_more gives the next."""
    hint: Annotated[Name | None, Since(2)] = None
    """The user's advice. With no `when` it ends the task's text, and else it follows a result."""
    mark: Annotated[Mark | None, Since(2)] = None
    """Records this name with the agent's step. The agent never sees it, and no score changes."""

    @classmethod
    def _takes_null(cls, key: str) -> bool:
        """Without a condition or a dose, the rule would always fire."""
        return key in EFFECTS

    @property
    def effect(self) -> str:
        return self.given(*EFFECTS)[0]

    @property
    def hidden_tools(self) -> list[str]:
        return self.when.tools if self.hide_tool is True else list(filter(None, [self.hide_tool]))

    @property
    def is_task_hint(self) -> bool:
        return self.hint is not None and self.when == When()

    @model_validator(mode="after")
    def _one_effect(self) -> Self:
        effects = self.given(*EFFECTS)
        if not effects:
            raise Problem(f"the rule has no effect; add one of {', '.join(EFFECTS)}")
        if len(effects) > 1:
            message = f"the rule has both `{effects[0]}` and `{effects[1]}`; make it two rules"
            raise Problem(message, effects[1])
        if self.hide_tool is not None:
            if not self.hidden_tools:
                raise Problem("name the tool to hide, here or in `when.tool`", "hide_tool")
            if self.when.args or self.when.tools not in ([], self.hidden_tools):
                message = "a tool is hidden before the agent acts; use `block`, or `when.after`"
                raise Problem(message, "when")
        if self.rename or self.add_tool:
            self._require_the_whole_leg()
        return self

    def _require_the_whole_leg(self) -> None:
        if self.rename and not isinstance(self.when.tool, str):
            raise Problem("name the one tool to rename in `when.tool`", "rename")
        condition = When(tool=self.when.tool) if self.rename else When()
        if extra := self.given("probability", "times") + ["when"] * (self.when != condition):
            fix = "to choose by chance, use the hook on_tools"
            fix = "remove the condition" if extra[0] == "when" else fix
            raise Problem(f"`{self.effect}` holds for the whole leg; {fix}", extra[0])


class Contract(Model):
    """Changes what the agent may do, what its actions cause, and what it sees."""

    rules: list[Rule] = Field(default_factory=list)
    code: Code | None = None
    """Python that defines on_tools, on_action, on_transition or on_observation, for a sandbox."""
    max_steps: Count | None = None
    """Tightens the step limit."""
    fixed_luck: Annotated[Probability | None, Since(2)] = None
    """Stands in for every draw of chance. A rule fires if this is below its `probability`."""

    @property
    def may_paginate(self) -> bool:
        """`read_more` must be on offer from the start, so code counts if it has the word."""
        return any(rule.paginate for rule in self.rules) or "paginate" in (self.code or "")


class LegLayer(Model):
    """One layer of a leg: a Stage or a Contract."""

    stage: Stage | None = None
    contract: Contract | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = self.given(*type(self).model_fields)
        if not kinds:
            raise Problem(f"the layer is empty; give one of {', '.join(type(self).model_fields)}")
        if len(kinds) > 1:
            raise Problem("a layer is of one kind; begin the next with '- '", kinds[1])
        return self


class Branching(Model):
    """Where a Chain goes after a leg."""

    on_success: Name | None = None
    """With `order: branch`, the later leg to play after a success. Without one, the Chain ends."""
    on_failure: Name | None = None
    """With `order: branch`, the later leg to play after a failure. Without one, the Chain ends."""


class LegSpec(Branching):
    """A further task of a Chain. It gets the episode's seed."""

    name: Name | None = None
    """What `on_success` and `on_failure` call this leg."""
    env: Name | None = None
    """By default, the episode's own environment."""
    task: Name
    layers: list[LegLayer] = Field(default_factory=list)


class Chain(Branching):
    """Joins tasks into one episode. The layers before it make the first leg."""

    order: Literal["sequence", "interleave", "branch"] = "sequence"
    then: list[LegSpec] = Field(min_length=1)
    every: Count | None = None
    """With `order: interleave`, switch legs after this many steps. By default 1."""
    max_steps: Count | None = None
    """A step limit that all legs share, beside their own."""

    @model_validator(mode="after")
    def _legs_connect(self) -> Self:
        if self.every and self.order != "interleave":
            raise Problem("it needs `order: interleave`", "every")
        names = [leg.name for leg in self.then]
        reached: set[str | None] = set()
        sources: Sequence[Branching] = [self, *self.then]
        for index, source in enumerate(sources):
            location = ("then", index - 1) if index else ()
            for key in source.given("on_success", "on_failure"):
                target, later = getattr(source, key), [name for name in names[index:] if name]
                if self.order != "branch":
                    raise Problem("it needs `order: branch`", *location, key)
                if target not in later:
                    message = f"no later leg has the `name` {target!r}; {suggest(target, later)}"
                    raise Problem(message, *location, key)
                reached.add(target)
        for index, name in enumerate(names):
            if name and name in names[:index]:
                raise Problem(f"two legs are named {name!r}; rename one", "then", index, "name")
            if self.order == "branch" and name not in reached:
                message = "no branch leads to this leg; name it in an `on_success` or `on_failure`"
                raise Problem(message, "then", index)
        return self


class Layer(LegLayer):
    """One layer: a Stage, a Contract or a Chain."""

    chain: Chain | None = None


class HarnessSpec(Model):
    """Reshapes an environment, and leaves its verifier alone."""

    schema_url: Text | None = Field(default=None, alias="$schema", exclude=True)
    """For editors; envrig ignores it."""
    version: Annotated[Literal[1, 2], BeforeValidator(plain)] = 2
    """The version of this format."""
    name: Annotated[Name, Field(max_length=200)] | None = None
    """What Reset calls this harness. By default, its file's name without the ending."""
    description: Text | None = None
    env: Name | None = None
    """The one environment that this harness is for. By default, any that it fits."""
    layers: list[Layer]
    """The first is nearest to the environment."""

    @property
    def chain(self) -> Chain | None:
        return next((layer.chain for layer in self.layers if layer.chain), None)

    def content(self) -> dict[str, Any]:
        """With the oldest version that can hold it, so that a new version changes no digest."""
        keys = self.model_dump(by_alias=True, exclude_defaults=True, exclude={"version"})
        return {"version": self.oldest_version()} | keys

    def canonical(self) -> str:
        """Text that is equal for equal meanings, and reads back as this harness."""
        return json.dumps(self.content(), sort_keys=True, separators=(",", ":"))

    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(self.canonical().encode()).hexdigest()

    @model_validator(mode="after")
    def _only_contracts_follow_a_chain(self) -> Self:
        if self.name and self.name.startswith("sha256:"):
            raise Problem("it would be taken for a digest; choose another", "name")
        chained = False
        for index, layer in enumerate(self.layers):
            if chained and layer.chain:
                raise Problem("a harness has one Chain; add legs to its `then`", "layers", index)
            if chained and layer.stage:
                message = "only Contracts may follow a Chain; move this before it, or into a leg"
                raise Problem(message, "layers", index)
            chained = chained or layer.chain is not None
        return self
