"""Reads a trial of a Harbor job: its result, and its agent's trajectory in ATIF."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, FiniteFloat

from envrig_common.json_lines import read_json
from envrig_rigger.logs.chats import text_of
from envrig_rigger.logs.episode import LoggedEpisode

RESULT = "result.json"
_TRAJECTORY = Path("agent/trajectory.json")


class _Call(BaseModel):
    """A call of a tool."""

    tool_call_id: str | None = None
    function_name: str
    arguments: Any = None


class _Result(BaseModel):
    """What a call got. With no id, it may be for all the calls of its step."""

    source_call_id: str | None = None
    content: Any = None


class _Observation(BaseModel):
    """The results of one step."""

    results: list[_Result] = []


class _Step(BaseModel):
    """One step of a trajectory."""

    source: str
    message: Any = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    is_copied_context: bool | None = None

    def tell(self, episode: LoggedEpisode) -> None:
        text, calls = text_of(self.message), self.tool_calls or []
        if self.source == "system":
            episode.system += f"\n{text}"
        elif self.source == "user":
            episode.user_says(text)
        else:
            episode.agent_says(
                text, [(c.tool_call_id, c.function_name, c.arguments) for c in calls]
            )
            for result in self.observation.results if self.observation else ():
                last = calls[-1].tool_call_id if calls else None
                episode.tool_answers(result.source_call_id or last, text_of(result.content))


class _Trajectory(BaseModel):
    """A file in ATIF. A long run goes on in another."""

    steps: list[_Step]
    continued_trajectory_ref: str | None = None


class _Verified(BaseModel):
    """What the verifier gave."""

    rewards: dict[str, FiniteFloat] | None = None


class _Part(BaseModel):
    """One step of a task that has several."""

    step_name: str


class _Trial(BaseModel):
    """The keys of a trial's result that diagnosis needs."""

    task_name: str
    verifier_result: _Verified | None = None
    reward_valid: bool = True
    step_results: list[_Part] | None = None


def is_trial(folder: Path) -> bool:
    """A job's folder has a result too, and no agent."""
    return any((folder / name).is_dir() for name in ("agent", "steps", "verifier"))


def read_trial(folder: Path, place: str) -> LoggedEpisode:
    """Raises ValueError or OSError."""
    trial = _Trial.model_validate(read_json(folder / RESULT))
    rewards = trial.verifier_result and trial.verifier_result.rewards
    if not (rewards and trial.reward_valid):
        raise ValueError("the trial has no valid reward")
    episode = LoggedEpisode(place, trial.task_name, 0, rewards.get("reward", min(rewards.values())))
    parts = [folder / "steps" / part.step_name for part in trial.step_results or ()]
    for part in parts or [folder]:
        files = [part / _TRAJECTORY]
        for file in files:
            trajectory = _Trajectory.model_validate(read_json(file))
            for step in trajectory.steps:
                if not step.is_copied_context:
                    step.tell(episode)
            # A reference leads nowhere but to another file of this folder.
            name = Path(trajectory.continued_trajectory_ref or "").name
            files += [file.with_name(name)] if name and file.with_name(name) not in files else []
    return episode
