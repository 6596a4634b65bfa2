"""The plain values that clients, environments and policies share."""

import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

Replay = Literal["exact", "outcome", "never"]


@dataclass(frozen=True, slots=True)
class Task:
    """One problem that an environment can pose.

    Attributes:
        id: Unique within the environment.
        split: The set of tasks that holds it.
        data: Whatever the environment's author wants back in `reset`. It never leaves the server.
        tags: What kind of task it is, for reports. Any client can list them, so hide answers.
    """

    id: str
    split: str = "train"
    data: Any = None
    tags: Sequence[str] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Tool:
    """Something that the agent may call.

    Attributes:
        name: What an `Action` calls it.
        description: What it does, written for the agent.
        parameters: The JSON Schema of its arguments, of type "object".
        read_only: True if no call of it changes the environment, False if one may, and None where
            the environment does not say.
    """

    name: str
    description: str = ""
    parameters: dict[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    read_only: bool | None = None


READ_MORE = Tool("read_more", "Get the next part of a result that came in parts.", read_only=True)
"""A harness that paginates offers this. Add it to any list of tools that you read only once."""


@dataclass(frozen=True, slots=True)
class Action:
    """One call of one tool.

    Attributes:
        tool: The tool's name.
        args: The arguments by name, as JSON data.
    """

    tool: str
    args: dict[str, Any] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.tool, frozenset(self.args)))

    def __str__(self) -> str:
        args = (f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in self.args.items())
        return f"{self.tool}({', '.join(args)})"


@dataclass(frozen=True, slots=True)
class Part:
    """Binary content in an observation, such as a screenshot.

    Attributes:
        media_type: For example "image/png".
        data: The content.
    """

    media_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Observation:
    """What the agent sees. All of it may be shown to a model.

    Attributes:
        text: What a language model reads.
        data: Structured facts as JSON data, for agents that are programs.
        parts: Pictures and other binary content.
        choices: The actions that are valid now. Empty where the environment lists none.
        hint: A harness's advice at this moment. Send it to a model as a user's turn after the
            result, and never inside one. An environment cannot set it.
    """

    text: str = ""
    _: KW_ONLY
    data: dict[str, Any] = field(default_factory=dict)
    parts: Sequence[Part] = field(default_factory=list)
    choices: Sequence[Action] = field(default_factory=list)
    hint: str = ""


@dataclass(frozen=True, slots=True)
class Turn:
    """One entry of `Episode.history`. No trainer may learn from its action.

    Attributes:
        action: What a Stage played for the agent. None in the first entry.
        observation: What the agent would have seen of that; in the first entry, the opening.
    """

    action: Action | None
    observation: Observation


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelReply:
    """How a language model gave an action. As a step's note, it lets an export rebuild the chat.

    Attributes:
        text: What the model wrote beside any tool call, without its reasoning.
        reasoning: Its reasoning, which an export never shows as text.
        plain_text: The action was read from `text`, and was no tool call.
        complaint: What the model is told was wrong, where its reply gave no action.
        refused_tool: The tool that such a reply tried to call.
        system_prompt: Your own text at the start of the system message. The first step's counts.
        user_prompt: Likewise, before the task.
        without_pictures: The model was shown no pictures. The first step's counts.
        with_skill: It was given a skill with the task, which its words may cite. Likewise.
    """

    text: str = ""
    reasoning: str = ""
    plain_text: bool = False
    complaint: str = ""
    refused_tool: str = ""
    system_prompt: str = ""
    user_prompt: str = ""
    without_pictures: bool = False
    with_skill: bool = False

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.reasoning, self.text]))


@dataclass(frozen=True, slots=True)
class Outcome:
    """What an environment's tool returns when it has more to say than an observation.

    Attributes:
        observation: What the agent sees.
        reward: The environment's own reward for this action. Trainers learn from the verdict.
        terminated: The task has come to its natural end, won or lost.
        invalid: The action was the agent's mistake. The observation should say what was wrong.
        truncated: The environment has cut the episode off, as by a time limit of its own. It
            counts only without `terminated`.
    """

    observation: str | Observation
    _: KW_ONLY
    reward: float = 0.0
    terminated: bool = False
    invalid: bool = False
    truncated: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """What came of an action. Show the agent only `observation`; the rest is for the trainer.

    Attributes:
        observation: What the agent sees.
        reward: The environment's own reward for this action.
        terminated: The task has come to its natural end, won or lost.
        truncated: The episode was cut off, as by a step limit.
        invalid: The action was the agent's mistake, such as an unknown tool.
        blocked: A Contract kept the action from the environment.
    """

    observation: Observation
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    invalid: bool = False
    blocked: bool = False


@dataclass(frozen=True, slots=True, init=False)
class Verdict:
    """What the benchmark's verifier says of an episode.

    Args:
        success: Whether the task was solved.
        score: The reward that trainers should use. By default 1 for a success, and else 0.
        details: Whatever else the verifier reports, as JSON data.
        legs: Under a Chain, its legs in order. An environment leaves this out.

    Raises:
        TypeError: `success` is neither true nor false.
    """

    success: bool
    score: float
    details: dict[str, Any]
    legs: Sequence["Leg"]

    def __init__(
        self,
        success: bool,
        score: float | None = None,
        details: dict[str, Any] | None = None,
        legs: Sequence["Leg"] = (),
    ) -> None:
        # None or a fraction here is a verifier's bug, which must not pass for a result.
        if success not in (True, False):
            raise TypeError(f"a verdict's success must be True or False, not {success!r}")
        object.__setattr__(self, "success", bool(success))
        object.__setattr__(self, "score", float(success if score is None else score))
        object.__setattr__(self, "details", details or {})
        object.__setattr__(self, "legs", list(legs))


@dataclass(frozen=True, slots=True)
class Leg:
    """One task of a Chain, in its verdict.

    Attributes:
        env: The environment's name.
        task: The task's id.
        verdict: That environment's own verdict. A leg that was never reached has None, which counts
            0, unless its verifier scores the untouched task below 0.
    """

    env: str
    task: str
    verdict: Verdict | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Draw:
    """What the curriculum chose for an episode. It is for the trainer, and not for the agent.

    Attributes:
        task: The task's id.
        seed: The episode's seed.
        harness: The harness's name, or None for a bare episode.
        harness_digest: Its digest, likewise.
        curriculum_version: The version that was drawn from; 0 where there is no curriculum.
    """

    task: str
    seed: int
    harness: str | None
    harness_digest: str | None
    curriculum_version: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Split:
    """A named set of tasks.

    Attributes:
        name: Such as "train".
        held_out: It is for evaluation, so nothing may be learned from it.
        task_count: How many tasks it holds.
    """

    name: str
    held_out: bool
    task_count: int


@dataclass(frozen=True, slots=True, kw_only=True)
class EnvironmentInfo:
    """What is known of an environment before any episode.

    Attributes:
        name: What `reset` calls it.
        instructions: How to act in it, written for the agent.
        tools: Every tool that an episode may offer.
        splits: Its sets of tasks.
        max_steps: The step limit of a task that sets none of its own, if there is one.
        max_episodes: How many episodes may be open at once, if that is known.
        replay: What the same actions give again: the same observations ("exact"), the same verdict
            ("outcome"), or anything ("never").
        can_fork: Whether `Episode.fork` works.
        has_expert: Whether it has an expert, which a Stage or the rigger can play.
        state_schema: The JSON Schema of the state that a Contract's code may read, if there is any.
        answer_tool: The tool, of one text argument, that takes an agent's final answer, if any.
        curriculum_version: The version of the curriculum in force; 0 where there is none.
        has_solution: Whether it offers reference actions, as `AdminClient.solution` gives them.
        fingerprint: A hash of its code, options and tasks, which changes when they do. It is empty
            if that is not known.
    """

    name: str
    instructions: str
    tools: Sequence[Tool]
    splits: Sequence[Split]
    max_steps: int | None
    max_episodes: int | None
    replay: Replay
    can_fork: bool
    has_expert: bool
    state_schema: dict[str, Any] | None
    answer_tool: str | None = None
    curriculum_version: int = 0
    has_solution: bool = False
    fingerprint: str = ""
