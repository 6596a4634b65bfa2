"""An episode as a designer reads it."""

import hashlib
import json
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel

from envrig import Action
from envrig_common.wording import count
from envrig_rigger.certify.plays import Call, Play
from envrig_rigger.observe.traces import Trace
from envrig_rigger.records import Layers
from envrig_rigger.workbench.pages import data


class Episode(BaseModel):
    """It leaves out a verdict's details and a fault's message, which may quote the verifier.

    Attributes:
        about: Who played, and under what.
        opening: The task's text, as it is shown.
        steps: Each action's text, as it is shown.
    """

    task: str
    seed: int
    about: str
    layers: Layers
    outcome: str
    opening: str
    actions: list[Action]
    steps: list[str]

    @classmethod
    def of_play(
        cls, play: Play, task: str, seed: int, about: str, layers: Layers, notes: Sequence[str] = ()
    ) -> Self:
        outcome = {True: "passed", False: "failed", None: "ended in a fault"}[play.success]
        outcome += " at the step limit" * play.truncated
        outcome += f" with the score {play.score:g}" * (play.score not in (0, 1))
        steps = [
            _step(number, call, "".join(notes[number - 1 : number]))
            for number, call in enumerate(play.calls, start=1)
        ]
        return cls(
            task=task,
            seed=seed,
            about=about,
            layers=layers,
            outcome=outcome,
            opening=data(play.opening),
            actions=play.actions,
            steps=steps,
        )

    @classmethod
    def of_trace(cls, trace: Trace, task: str, seed: int, about: str, layers: Layers) -> Self:
        notes = [turn.note for turn in trace.turns]
        episode = cls.of_play(Play.of_trace(trace), task, seed, about, layers, notes)
        for turn in trace.staged:
            episode.opening += f"\nStaged:\n{data(str(turn.action))}\n{data(turn.observation.text)}"
        if trace.first.hint:
            episode.opening += f"\nHint:\n{data(trace.first.hint)}"
        if trace.fault_kind:
            episode.outcome += f" of the {trace.fault_kind}"
        if trace.fault_kind == "harness":
            episode.opening = data(trace.fault)
        return episode

    @property
    def id(self) -> str:
        """It follows from the content, so a resumed run gives the same."""
        return hashlib.sha256(json.dumps(self.model_dump()).encode()).hexdigest()[:8]

    @property
    def summary(self) -> str:
        length = count(len(self.steps), "step")
        return f"Episode {self.id}: task {self.task!r}, {self.about}, {self.outcome} in {length}."

    def text(self, after: int = 0) -> str:
        """Whole, or from the step after this one."""
        opening = [] if after else ["The task:", self.opening]
        return "\n".join([self.summary, *opening, *self.steps[after:]])


def _step(number: int, call: Call, note: str) -> str:
    flags = {"invalid": call.invalid, "blocked": call.blocked, "the harness acted": call.fired}
    remark = ", ".join(name for name, holds in flags.items() if holds)
    is_edited = call.fired and call.reached != ((call.action, call.text),)
    reached = "\n".join(f"{action}\n{text}" for action, text in call.reached)
    parts = {
        "The agent's reasoning:": note,
        f"Step {number}{f' ({remark})' * bool(remark)}:": str(call.action),
        "Result:": call.text or " ",
        "What the environment got and answered, unseen by the agent:": is_edited and reached,
        "Hint:": call.hint,
    }
    return "\n".join(f"{heading}\n{data(text)}" for heading, text in parts.items() if text)
