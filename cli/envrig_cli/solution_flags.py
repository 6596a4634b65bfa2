"""The flags that say where solutions come from, for `rig` and `solve`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from envrig_cli.flags import Group, flag
from envrig_cli.model_flags import PolicyModel
from envrig_rigger.models.settings import ChatSettings, ModelSettings
from envrig_rigger.options import SolutionOptions


@dataclass(frozen=True)
class Solving(Group):
    """The flags for a file of solutions, the search, and a teacher with its model."""

    solutions: Annotated[
        Path | None, flag("solutions", "JSON Lines of solutions, or of exported episodes.", "FILE")
    ] = None
    search_steps: Annotated[
        int, flag("search-steps", "A task's search among choices; 0 for none.", "STEPS", min=0)
    ] = SolutionOptions.search_steps
    solution_replays: Annotated[
        int, flag("solution-replays", "Replays to trim or to ground a solution.", "N", min=0)
    ] = SolutionOptions.replays
    teacher: Annotated[
        str | None, flag("teacher", "A stronger policy, for tasks with no solution.", "POLICY")
    ] = None
    teacher_rollouts: Annotated[
        int, flag("teacher-rollouts", "The most that it plays of a task.", "N", min=1)
    ] = SolutionOptions.teacher_rollouts
    teacher_base_url: Annotated[
        str | None, flag("teacher-base-url", "Its endpoint. [default: the provider's]", "URL")
    ] = None
    teacher_api_key_variable: Annotated[
        str, flag("teacher-api-key-variable", "The variable that holds its key.", "NAME")
    ] = ModelSettings.api_key_variable
    teacher_prompt: Annotated[
        Path | None, flag("teacher-prompt", "Text to begin its system prompt.", "FILE")
    ] = None
    teacher_sampling: Annotated[
        list[str] | None, flag("teacher-sampling", "A field of each of its requests.", "KEY=VALUE")
    ] = None
    teacher_plain_text: Annotated[
        bool, flag("teacher-plain-text", "For a teacher without tool calls.")
    ] = False
    teacher_context_tokens: Annotated[
        int | None, flag("teacher-context-tokens", "Trim its history to this size.", "N", min=256)
    ] = ChatSettings.context_tokens
    teacher_token_budget: Annotated[
        int | None, flag("teacher-token-budget", "Stop asking it after this many.", "N", min=1)
    ] = None

    def options(self, retries: int) -> SolutionOptions:
        model = PolicyModel(
            base_url=self.teacher_base_url,
            api_key_variable=self.teacher_api_key_variable,
            prompt=self.teacher_prompt,
            sampling=self.teacher_sampling,
            plain_text=self.teacher_plain_text,
            context_tokens=self.teacher_context_tokens,
            token_budget=self.teacher_token_budget,
            retries=retries,
        )
        return SolutionOptions(
            file=self.solutions,
            teacher=self.teacher,
            teacher_chat=model.settings(),
            teacher_rollouts=self.teacher_rollouts,
            search_steps=self.search_steps,
            replays=self.solution_replays,
        )
