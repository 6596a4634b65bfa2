"""What the loop records of one task: its candidate harnesses, and how the policy did under each."""

import functools
import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from envrig import Action
from envrig.harness.schema import VERSION
from envrig_common.steering.bans import DESIGNED
from envrig_rigger.observe.band import Band, Tally
from envrig_rigger.observe.solution import Solution
from envrig_rigger.observe.traces import Trace
from envrig_rigger.observe.winners import tally_by_score

Finding = Literal[
    "in-band",
    "too-easy",
    "too-hard",
    "invalid",
    "fault",
    "gift",
    "unsolvable",
    "never-fires",
    "unsound",
    "unfinished",
]
"""What the rigger concluded about a variant. `docs/reference/training.md` explains each."""
# A call that is only tried again after an error does not recur this often.
USES_OF_A_MOVE = 4
Layers = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A harness that the rigger may try, on one task or on any."""

    remedy: str
    """What sort of change it is. Its name begins with this."""
    layers: Layers
    description: str
    weakness: str
    ladder: str = ""
    """Candidates of one ladder differ only in `strength`, and their results are pooled."""
    strength: float = 1
    """Higher is harder. On a ladder that fits any task, it is at most 1."""
    solution: list[Action] = field(default_factory=list)
    """Actions that may solve the task under it."""
    recorded: str = ""
    """For a harness from a store, its content there. A replay under it then has the same digest."""

    @functools.cached_property
    def key(self) -> str:
        """A hash of its layers."""
        return hashlib.sha256(json.dumps(self.layers, sort_keys=True).encode()).hexdigest()[:16]

    @functools.cached_property
    def name(self) -> str:
        if self.recorded:
            return str(json.loads(self.recorded)["name"])
        return f"{self.remedy}-{self.key[:8]}"

    def harness(self, env: str) -> dict[str, Any]:
        """The content of its harness file."""
        about = {"version": VERSION, "name": self.name, "description": self.description}
        return about | {"env": env, "layers": self.layers}

    @property
    def is_designed(self) -> bool:
        """Whether it is a rung of a ladder from a file."""
        return self.remedy.startswith(f"{DESIGNED}-")

    @property
    def only_hints(self) -> bool:
        """Whether all that it does is to give advice."""
        contracts = [layer.get("contract", {}) for layer in self.layers]
        return all(
            c.keys() == {"rules"} and all("hint" in r for r in c["rules"]) for c in contracts
        )

    @property
    def plays_for_the_agent(self) -> bool:
        """Whether its Contracts may add or change actions, so that a win is not the agent's own."""
        return any(word in json.dumps(self.layers) for word in ("follow_with", '"rewrite"'))

    @property
    def changes_tools(self) -> bool:
        """Whether it renames or adds a tool, which no record shows as a rule that fired."""
        return any(word in json.dumps(self.layers) for word in ('"rename"', "add_tool", "on_tools"))

    @property
    def holds_a_tasks_actions(self) -> bool:
        return any(layer.get("stage", {}).get("actions") for layer in self.layers)

    def has(self, *kinds: str) -> bool:
        """Whether it has a layer of any of these kinds."""
        return any(kind in layer for layer in self.layers for kind in kinds)


@dataclass
class Variant:
    """One form of a task, bare or under a candidate, with its rollouts and what they showed."""

    candidate: Candidate | None = None
    traces: list[Trace] = field(default_factory=list)
    """Its rollouts on the task's seed, faults included."""
    finding: Finding = "unfinished"
    reason: str = ""
    lesson: str = ""
    """What its winners did that its losers did not."""
    proven_solvable: bool = False
    certified: bool = False
    """Replays have shown a careful play to pass under it, by what that play was shown."""
    confirmed: bool = False
    """Its own rollouts have been replayed too, or need not be."""

    @property
    def scored(self) -> list[Trace]:
        return [trace for trace in self.traces if trace.success is not None]

    @property
    def tally(self) -> Tally:
        return Tally.of(trace.success for trace in self.traces)

    @property
    def tally_by_score(self) -> Tally:
        """The same as `tally`, unless the verifier gives partial credit."""
        return tally_by_score(self.traces)

    def conclude(self, finding: Finding, reason: str) -> None:
        self.finding, self.reason = finding, reason

    def judge(self, band: Band, successes: Tally, by_score: Tally) -> None:
        """Concludes from these results, which may be of more groups than `traces`."""
        graded = f", and beats its mean score in {by_score}" * (by_score != successes)
        reason = f"the agent succeeds in {successes}{graded}"
        self.conclude(finding_of(successes, by_score, band), reason)


@dataclass
class HarnessedVariant(Variant):
    """A variant that is under a candidate."""

    candidate: Candidate


@dataclass(frozen=True)
class ForkTest:
    """How often a policy passes from just before a failure's `step`, which counts from 1.

    Of `rollouts` each, `passes` chose that step anew, and `control_passes` took it as it was.
    """

    step: int
    passes: int
    control_passes: int
    rollouts: int


@dataclass
class TaskRecord:
    """All that is known of one task and seed."""

    task: str
    seed: int
    bare: Variant = field(default_factory=Variant)
    variants: list[HarnessedVariant] = field(default_factory=list)
    """One for each candidate that was tried, in order."""
    solution: Solution | None = None
    """The best that the bank has found so far."""
    references: list[list[Action]] = field(default_factory=list)
    """Plays that are said to pass, such as a log's reference actions. Their results are unknown."""
    found: Trace | None = None
    """Where the agent has no success, one of another seed, or a play that a search has found."""
    replays: list[list[Action]] = field(default_factory=list)
    """Plays that a store shows to have passed in a replay."""
    repairs: dict[str, list[Action] | None] = field(default_factory=dict)
    """By a failure's `digest`, its repaired play, or None where replays found none."""
    forks: dict[str, ForkTest] = field(default_factory=dict)
    """The evidence for those of the repairs that a policy's rollouts found."""
    dropped: str = ""
    """Why the work on it ended without a result."""

    @property
    def kept(self) -> Variant | None:
        """The variant that is within the band, if there is one."""
        return next((v for v in [self.bare, *self.variants] if v.finding == "in-band"), None)

    @property
    def rollouts(self) -> int:
        return sum(len(variant.traces) for variant in [self.bare, *self.variants])

    @property
    def has_choices(self) -> bool:
        """Whether the environment lists the valid actions of this task."""
        solved = [self.solution.trace] if self.solution else []
        return any(trace.has_choices for trace in [*self.bare.scored, *solved])

    @property
    def is_navigated(self) -> bool:
        """Whether it is played by moves that recur, as in a grid, and not by distinct calls."""
        uses = Counter(self.solution.actions if self.solution else ())
        return self.has_choices or max(uses.values(), default=0) >= USES_OF_A_MOVE

    @property
    def is_rarely_solved(self) -> bool:
        """Its few bare successes are the only examples of what the agent lacks."""
        return self.bare.finding == "too-hard" and self.bare.tally.wins > 0

    @property
    def wins(self) -> list[Trace]:
        """The policy's successes from the task's own start, shortest first."""
        return sorted((t for t in self.from_the_start if t.success), key=lambda t: len(t.turns))

    @property
    def from_the_start(self) -> list[Trace]:
        """The scored rollouts that played this task alone, and all of it by themselves."""
        variants = [v for v in self.variants if not v.candidate.has("stage", "chain")]
        variants = [v for v in variants if not v.candidate.plays_for_the_agent]
        return [trace for variant in [self.bare, *variants] for trace in variant.scored]


def finding_of(successes: Tally, by_score: Tally, band: Band) -> Finding:
    """The band is for the share of winners. With partial credit, most may win and none succeed."""
    if by_score.rate in band and by_score.mixed:
        return "in-band"
    is_easy = by_score.rate > band.centre if successes.mixed else successes.wins > 0
    return "too-easy" if is_easy else "too-hard"


def stage(actions: Iterable[Action]) -> dict[str, Any]:
    """A layer. It is shown, since an agent that takes over needs what the calls returned."""
    listed = [{"tool": action.tool, "args": action.args} for action in actions]
    return {"stage": {"shown": True, "actions": listed}}
