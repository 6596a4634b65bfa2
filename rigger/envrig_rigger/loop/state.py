"""What the loop knows, which the pool, its fitter and its writer share."""

import sys
from collections.abc import Callable

from cachetools import FIFOCache

from envrig import EnvironmentInfo, SetupError
from envrig_rigger.diagnose.weaknesses import Weakness
from envrig_rigger.loop.allowance import CheckAllowance
from envrig_rigger.loop.decisions import DecisionLog
from envrig_rigger.loop.entries import TaskEntry
from envrig_rigger.loop.groups import GroupCounts
from envrig_rigger.loop.ladders import Level, OpenLadder
from envrig_rigger.loop.screening import Screener
from envrig_rigger.loop.steering import LoopSteering
from envrig_rigger.models.providers import names_model
from envrig_rigger.observe.traces import WHOLE
from envrig_rigger.options import RigOptions
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import Candidate, TaskRecord
from envrig_rigger.repair.usage import Usage
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.support.journal import Journal
from envrig_rigger.write.aim import Aim, aim
from envrig_rigger.write.base import CandidateDesigner, FullBrief

MOST_TASKS = 512
"""How many entries for one task a live rigger keeps."""
_TASKS_DIAGNOSED, _TASKS_DIAGNOSED_OFFLINE = 24, 64
_COSTLY_WEAKNESS_WEIGHT = 2


class PoolState:
    """All that is known of one agent in one environment.

    With a `journal` the agent is taken to be fixed, as it is offline. Its results then never go
    stale, and replays need leave no room for a trainer.

    Attributes:
        ladders: Those that fit any task, by name.
        levels: Of the ladders that are written for each task, by name.
        entries: By task.
        observed: The latest tasks that were played bare.
        bare: The groups of tasks that were drawn at random, with no harness.
        of_entries: The groups of the entries for one task.
    """

    def __init__(
        self,
        runner: EpisodeRunner,
        options: RigOptions,
        warn: Callable[[str], None],
        designer: CandidateDesigner | None = None,
        solutions: SolutionBank | None = None,
        journal: Journal | None = None,
    ) -> None:
        self.runner, self.options, self.warn = runner, options, warn
        self.designer, self.journal = designer, journal
        if names_model(options.designer):
            runner.longest_text = WHOLE
        self.is_offline = offline = journal is not None
        self.solutions = solutions or SolutionBank(runner, journal)
        self.steering = LoopSteering()
        self.aim = None if designer else _aim(options, runner.info)
        self.ladders: dict[str, OpenLadder] = {}
        self.levels = FIFOCache[str, Level](MOST_TASKS)
        self.entries = FIFOCache[str, TaskEntry](sys.maxsize if offline else MOST_TASKS)
        self.observed = FIFOCache[str, TaskRecord](
            _TASKS_DIAGNOSED_OFFLINE if offline else _TASKS_DIAGNOSED
        )
        self.bare, self.of_entries = GroupCounts(), GroupCounts()
        self.weaknesses: list[Weakness] = []
        self.usage = Usage([], runner.info.tools)
        self.decisions = DecisionLog()
        self.allowance = CheckAllowance(runner, is_limited=not offline)
        self.screener = Screener(runner, journal)

    def brief(self, record: TaskRecord) -> FullBrief:
        observed = tuple(self.observed.values())
        return FullBrief(self.runner.info, self.options, record, self.weaknesses, observed)

    def allows(self, candidate: Candidate) -> bool:
        return all(kind in self.options.allow for layer in candidate.layers for kind in layer)

    def permits(self, candidate: Candidate) -> bool:
        return self.allows(candidate) and not self.steering.forbids(candidate)

    def rungs_named(self, name: str) -> list[tuple[OpenLadder, Candidate]]:
        return [(own, r) for own in self.ladders.values() for r in own.rungs if r.name == name]

    def level_of(self, candidate: Candidate) -> Level:
        """A harness that is on no ladder has one to itself, for its test of care."""
        name = candidate.ladder or candidate.name
        level = self.levels[name] = self.levels.get(name) or Level()
        return level

    def bonus(self, candidate: Candidate) -> float:
        """A harness counts double if its weakness loses bare rollouts, or a designer made it."""
        costly = (w.name for w in self.weaknesses if w.cost and not w.harnessed)
        is_aimed = candidate.is_designed or candidate.weakness in costly
        return _COSTLY_WEAKNESS_WEIGHT if is_aimed else 1

    @property
    def is_starved(self) -> bool:
        """Most tasks are too hard, so the trainer's steps are wasted until some have solutions."""
        return self.bare.share(self.bare.too_hard) > 0.5


def _aim(options: RigOptions, info: EnvironmentInfo) -> Aim | None:
    """A model reads any words. Where they mean no known weakness, nothing built in matches."""
    if not options.weakness:
        return None
    try:
        return aim(options.weakness, info)
    except SetupError:
        if not names_model(options.designer):
            raise
        return Aim((options.weakness,))
