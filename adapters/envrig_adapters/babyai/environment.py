"""The BabyAI environment."""

import functools
from importlib import metadata
from typing import Any, TypedDict

from pydantic import NonNegativeInt, PositiveInt

from envrig import Action, Observation, Outcome, SetupError, Task, Verdict
from envrig.errors import suggest
from envrig_adapters.babyai import view
from envrig_adapters.babyai.expert import BotExpert
from envrig_adapters.babyai.levels import COMMANDS, generate, level_specs
from envrig_adapters.babyai.overlap import training_seed
from envrig_adapters.shared.needs import Need, extra, require
from envrig_server import Environment, tool

# Held-out tasks are numbered from here, so that no value of the option `train` reaches them.
FIRST_TEST_NUMBER = 1_000_000
_CHOICES = [Action("act", {"command": command}) for command in COMMANDS]


class State(TypedDict):
    """What a Contract can read of the level."""

    position: list[int]
    direction: str
    carrying: dict[str, str] | None
    in_front: dict[str, str] | None


class BabyAI(Environment):
    """You are in a grid world, and see only what lies ahead of you. Carry out the mission.

    Your commands are: turn left, turn right, go forward, pick up, drop, toggle. The last three act
    on the cell 1 step ahead; toggle opens a door or a box. You can carry one object, and a locked
    door needs the key of its color. You have gone to an object once it is 1 step ahead.
    """

    replay = "exact"
    isolation = "inline"
    max_steps: int | None = 64

    def __init__(
        self,
        levels: list[str] | None = None,
        train: NonNegativeInt = 200,
        test: NonNegativeInt = 50,
        max_steps: PositiveInt | None = None,
        skip_test: NonNegativeInt = 0,
        keep_overlap: bool = False,
    ) -> None:
        """Takes the options of an episode.

        Args:
            levels: The levels to serve. By default all of them.
            train: The number of training tasks for each level, which count from 0.
            test: The number of held-out tasks for each level, which count from 1,000,000.
            max_steps: The step limit. By default it is each task's own limit in Minigrid.
            skip_test: Begins the split `test` this many tasks later.
            keep_overlap: A small level has few layouts, so a training task that would repeat a
                held-out one gets another seed. True keeps those repeats.
        """
        self._keep_overlap = keep_overlap
        self._levels = levels
        self._numbers = {
            "train": range(min(train, FIRST_TEST_NUMBER)),
            "test": range(FIRST_TEST_NUMBER, FIRST_TEST_NUMBER + skip_test + test)[skip_test:],
        }
        self._fixed_max_steps = max_steps
        self.max_steps = max_steps or self.max_steps
        self._history: list[str] = []
        self._expert: BotExpert | None = None
        self._ended = self._won = False

    @classmethod
    def needs(cls) -> list[Need]:
        return [extra("babyai", "minigrid")]

    def tasks(self) -> list[Task]:
        require(self.needs())
        known = level_specs()
        for level in self._levels or []:
            if level not in known:
                raise SetupError(f"there is no level {level!r}; {suggest(level, known)}")
        return [
            Task(f"{level}/{number}", split, data=(level, number), tags=(level,))
            for split, numbers in self._numbers.items()
            for level in dict.fromkeys(self._levels or known)
            for number in numbers
        ]

    def reset(self, task: Task, seed: int) -> Observation:
        # The task alone decides the layout, so that it is the same under any seed.
        level, number = task.data
        if number < FIRST_TEST_NUMBER and not self._keep_overlap:
            number = training_seed(level, number, self._numbers["test"])
        self._layout = level, number
        self._world, level_limit = generate(*self._layout)
        self._changes: tuple[tuple[int, ...], ...] = ()
        self._views = _shared_views(*self._layout, self._changes)
        self.max_steps = self._fixed_max_steps or level_limit
        self.statement = view.statement(self._world.mission)
        return self._observation()

    @tool
    def act(self, command: str) -> Outcome:
        """Give one command: turn left, turn right, go forward, pick up, drop or toggle."""
        if command not in COMMANDS:
            help_text = f"That is no command. The commands are: {', '.join(COMMANDS)}."
            return Outcome(self._observation(help_text), invalid=True)
        self._history.append(command)
        carried, faced = self._world.carrying, self._in_front()
        _, reward, self._ended, _, _ = self._world.step(self._world.actions(COMMANDS[command]))
        toggled = command == "toggle" and faced is not None and faced.type in ("door", "box")
        if toggled or self._world.carrying is not carried:
            self._changes += ((*self._pose(), COMMANDS[command]),)
            self._views = _shared_views(*self._layout, self._changes)
        # The level pays a reward only when its own verifier finds the mission done.
        self._won = bool(self._ended and reward > 0)
        return Outcome(self._observation(), reward=float(self._won), terminated=self._ended)

    def verify(self) -> Verdict:
        return Verdict(self._won, details={"grader": "minigrid", "version": _minigrid_version()})

    def expert(self) -> Action | None:
        if self._ended:
            return None
        self._expert = self._expert or BotExpert(*self._layout)
        command = self._expert.advise(self._history)
        return Action("act", {"command": command}) if command else None

    def contract_state(self) -> State:
        world, in_front = self._world, self._in_front()
        return {
            "position": [int(coordinate) for coordinate in world.agent_pos],
            "direction": ("east", "south", "west", "north")[world.agent_dir],
            "carrying": view.identify(world.carrying) if world.carrying else None,
            "in_front": view.identify(in_front) if in_front else None,
        }

    def _in_front(self) -> Any:
        return self._world.grid.get(*self._world.front_pos)

    def _pose(self) -> tuple[int, ...]:
        return (*self._world.agent_pos, self._world.agent_dir)

    def _observation(self, remark: str = "") -> Observation:
        pose = self._pose()
        facts = self._views[pose] = self._views.get(pose) or view.read_view(self._world)
        text = "\n".join(filter(None, [view.describe(facts), remark]))
        return Observation(text, data=facts, choices=_CHOICES)


@functools.lru_cache(1024)
def _shared_views(
    level: str, number: int, changes: tuple[tuple[int, ...], ...]
) -> dict[tuple[int, ...], view.Facts]:
    """A cache of views by pose, for all episodes that have changed the same objects."""
    return {}


@functools.cache
def _minigrid_version() -> str:
    return metadata.version("minigrid")
