"""What a run of `lessons` has found.

`lessons --json` prints it in format version 1. `lessons` has the sentences that were kept. Each of
the `weaknesses` has its `drafts`, as `{lesson, author, kept, reason, pairs}`, where `pairs` holds
the results of playing with and without that draft.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from envrig_common.wording import count
from envrig_rigger.lessons.topics import Topic
from envrig_rigger.lessons.trials import Trial
from envrig_rigger.observe.traces import Trace
from envrig_rigger.stress.profile import Profile

VERSION = 1


@dataclass
class Outcome:
    """A weakness, and the drafts that were tried for it. Only the last may have been kept."""

    topic: Topic
    trials: list[Trial] = field(default_factory=list)
    untested: str = ""
    """Why it got no draft, or no further one."""

    @property
    def kept(self) -> Trial | None:
        return next((trial for trial in self.trials if not trial.objection), None)

    @property
    def reason(self) -> str:
        """Why it has no lesson."""
        return self.untested or self.trials[-1].objection


@dataclass(frozen=True, kw_only=True)
class LessonResults:
    """`profile` is of the tasks that were studied, and `trial_tasks` are the others."""

    profile: Profile
    trial_tasks: Sequence[str]
    outcomes: Sequence[Outcome]
    skill: Path
    page: Path
    is_finished: bool
    rollouts: int
    tokens: Mapping[str, int]
    faults: Sequence[Trace]

    @property
    def lessons(self) -> list[str]:
        return [outcome.kept.lesson for outcome in self.outcomes if outcome.kept]

    def headline(self) -> str:
        if not self.outcomes:
            return "No weakness was found, so there is no lesson."
        weaknesses = f"{len(self.outcomes)} weakness{'es' * (len(self.outcomes) > 1)}"
        return f"Kept {count(len(self.lessons), 'lesson')}, for {weaknesses}."

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            "env": self.profile.env,
            "policy": self.profile.policy,
            "lessons": self.lessons,
            "weaknesses": list(map(_outcome_as_json, self.outcomes)),
            "tasks": {"studied": list(self.profile.tasks), "tested": list(self.trial_tasks)},
            "finished": self.is_finished,
            "rollouts": self.rollouts,
            "tokens": dict(self.tokens),
            "faults": dict(Counter(trace.fault_kind for trace in self.faults)),
            "skill": str(self.skill),
            "report": str(self.page),
        }


def _outcome_as_json(outcome: Outcome) -> dict[str, Any]:
    topic = outcome.topic
    drafts = [
        {"lesson": t.lesson, "author": t.author, "kept": not t.objection, "reason": t.objection}
        | {"pairs": list(map(asdict, t.pairs))}
        for t in outcome.trials
    ]
    about = {"name": topic.name, "description": topic.description, "extent": topic.extent}
    return about | {"stressed": bool(topic.trouble), "drafts": drafts, "untested": outcome.untested}
