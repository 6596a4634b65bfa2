"""A play: the calls of one episode, each with all that the agent was shown."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

from envrig import READ_MORE, Action
from envrig_rigger.observe.provenance import Provenance, Source, values_in
from envrig_rigger.observe.traces import Trace


@dataclass(frozen=True)
class Call:
    """One action of a play, and what came of it.

    Attributes:
        action: What was called.
        text: The text of the result, as the agent got it.
        extras: The result's data and hint, as text.
        invalid: The action was a mistake, such as an unknown tool.
        blocked: A Contract kept it from the environment.
        fired: A rule or a hook fired at this step.
        true_text: What the environment last answered in this step, if this very call reached it.
        hint: The user's advice that came after the result.
        reached: Each call that reached the environment in this step, with its result's text.
    """

    action: Action
    text: str
    extras: str = ""
    invalid: bool = False
    blocked: bool = False
    fired: bool = False
    true_text: str | None = None
    hint: str = ""
    reached: tuple[tuple[Action, str], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Play:
    """An episode that an agent played, or a replay.

    Attributes:
        opening: All that the first observation held, as text.
        calls: Each action, with its result.
        success: What the verifier said. None if it was not asked, or there was a fault.
        score: Its score, or 0.
        terminated: The last call ended the task.
        truncated: The episode ran out of steps.
        has_choices: The environment listed the valid actions.
        fired: A rule or a hook fired, at the opening or at any step.
    """

    opening: str = ""
    calls: tuple[Call, ...] = ()
    success: bool | None = None
    score: float = 0.0
    terminated: bool = False
    truncated: bool = False
    has_choices: bool = False
    fired: bool = False

    @classmethod
    def of_trace(cls, trace: Trace) -> Self:
        """The play of a recorded `trace`, whose texts may have been cut."""
        calls = (
            Call(
                t.action,
                t.observation.text,
                "",
                t.invalid,
                t.blocked,
                t.fired,
                hint=t.observation.hint,
            )
            for t in trace.turns
        )
        return cls(
            opening=trace.first.text,
            calls=tuple(calls),
            success=trace.success,
            score=trace.score or 0,
            terminated=trace.terminated,
            truncated=trace.truncated,
            has_choices=trace.has_choices,
            fired=bool(trace.fired),
        )

    @property
    def actions(self) -> list[Action]:
        """The action of each call."""
        return [call.action for call in self.calls]

    @property
    def ending(self) -> list[Action]:
        """The action that ended the task, if one did."""
        return self.actions[-1:] if self.terminated else []

    @property
    def final_tries(self) -> list[Call]:
        """The valid calls that were not made again at once, as one is after an error."""
        pairs = itertools.zip_longest(self.calls, self.actions[1:])
        return [call for call, following in pairs if not call.invalid and call.action != following]

    @functools.cached_property
    def sources(self) -> dict[str, Source | None]:
        """Each value in its arguments, with where it was shown before its first use, if it was."""
        found: dict[str, Source | None] = {}
        # An action that is chosen from a list needs nothing else to have been shown.
        if self.has_choices:
            return found
        provenance = Provenance(self.opening)
        for call, text in zip(self.calls, self.whole_texts(), strict=True):
            for value in values_in(call.action.args, shortest=1):
                if value not in found:
                    found[value] = provenance.source(value)
            provenance.add(call.action, f"{text}\n{call.extras}")
        return found

    def whole_texts(self) -> Iterator[str]:
        """Each call's text. A later part of a result comes joined to the parts before it."""
        cut = ""
        for call in self.calls:
            reads_on = call.action.tool == READ_MORE.name and not call.invalid
            cut = cut.rpartition("\n")[0] + call.text if reads_on else call.text
            yield cut

    def without_checks(self, writes: Callable[[Action], bool]) -> list[Action]:
        """The calls that `writes` picks, the ending, and the lookups that gave their values."""
        kept: list[Action] = []
        lookups: set[int] = set()
        for index, action in reversed(list(enumerate(self.actions))):
            if writes(action) or index in lookups or (self.terminated and not kept):
                kept.append(action)
                sources = (self.sources.get(v) for v in values_in(action.args, shortest=1))
                lookups.update(source.turn for source in sources if source)
        return kept[::-1]


def without_page_line(text: str) -> str:
    """A part of a result, less the line that offers the next. Any other text stays as it is."""
    is_part = text.endswith(f"Call {READ_MORE.name} for the next.]")
    return text.rpartition("\n")[0] if is_part else text
