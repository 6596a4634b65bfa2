"""The ALFWorld environment."""

from pathlib import Path
from typing import ClassVar, TypedDict

from pydantic import PositiveInt

from envrig import Action, Observation, Outcome, SetupError, Task, Verdict
from envrig_adapters.alfworld import planner
from envrig_adapters.alfworld.cache import KEPT_GAMES
from envrig_adapters.alfworld.engine import Engine, Engines
from envrig_adapters.alfworld.games import find_games, games_folder, goal_and_room
from envrig_adapters.shared.needs import Need, extra
from envrig_adapters.shared.splits import without_overlap
from envrig_server import Environment, tool

_READ_ONLY_COMMANDS = ("look", "inventory", "help", "examine ")
_TRAINING_SPLITS = {"train", "valid_train"}


class State(TypedDict):
    """What a Contract can read of the game."""

    facing: list[str]
    holding: str | None
    opened: list[str]


class ALFWorld(Environment):
    """You are in a house, and act by typing commands. Carry out the task.

    Name things with their numbers, as in "go to desk 1", "open drawer 2", "take mug 1 from desk 1",
    "move mug 1 to shelf 3", "clean mug 1 with sinkbasin 1", "heat mug 1 with microwave 1",
    "cool mug 1 with fridge 1", "use desklamp 1", "look" and "inventory". Go to a place before you
    use it. You can carry one object.
    """

    replay = "exact"
    max_episodes = 256
    environment_variables = ("ALFWORLD_DATA",)

    _folder: ClassVar[Path]
    _cache: ClassVar[bool]
    _engines: ClassVar[Engines]
    # The remaining commands of a solution, keyed by the game and the commands that changed it.
    _plans: ClassVar[dict[tuple[str, ...], list[str]]] = {}

    def __init__(self, max_steps: PositiveInt = 50, keep_overlap: bool = False) -> None:
        """Takes the options of an episode.

        Args:
            max_steps: The step limit of an episode.
            keep_overlap: A training game with the goal and room of a held-out game is in the
                held-out split `overlap`, since the two differ only in where some objects lie. True
                trains on those games too, as published results do.
        """
        self._keep_overlap = keep_overlap
        self.max_steps = max_steps
        self._taken: Engine | None = None

    @classmethod
    def needs(cls, data: Path | None = None) -> list[Need]:
        fix = "alfworld-download, or pass --data DIR"
        try:
            has_games = any(games_folder(data).glob("*/*/*/game.tw-pddl"))
        except SetupError:
            has_games = False
        return [extra("alfworld", "alfworld", "textworld"), Need("its games", has_games, fix)]

    @classmethod
    def setup(
        cls, data: Path | None = None, cache: bool = True, kept_games: PositiveInt = KEPT_GAMES
    ) -> None:
        """Takes the options that all episodes share.

        Args:
            data: The folder that holds `json_2.1.1`. By default it is `ALFWORLD_DATA`, or else
                `~/.cache/alfworld`.
            cache: False gives the stock engine, with none of envrig's caches in it.
            kept_games: For how many recent games each worker keeps the opening state.
        """
        cls._folder = games_folder(data)
        cls._cache, cls._engines = cache, Engines(cache, kept_games)

    def tasks(self) -> list[Task]:
        games = find_games(self._folder)
        if not self._keep_overlap:
            games = without_overlap(games, goal_and_room, _TRAINING_SPLITS)
        self.held_out = {game.split for game in games} - _TRAINING_SPLITS
        return games

    def reset(self, task: Task, seed: int) -> Observation:
        self._taken = self._taken or self._engines.take()
        self._game_file: str = task.data
        self._engine.start(task.data)
        self._position: tuple[str, ...] = (task.id,)
        self._keep_plan(self._engine.walkthrough)
        return self._observation(self._engine.text)

    @tool
    def act(self, command: str) -> Outcome:
        """Type one command, such as "go to desk 1"."""
        engine, command = self._engine, command.strip()
        valid = command in engine.commands
        engine.play(command)
        if valid and not command.startswith(_READ_ONLY_COMMANDS):
            self._position += (command,)
        observation = self._observation(engine.text)
        return Outcome(observation, reward=engine.won, terminated=engine.won, invalid=not valid)

    def verify(self) -> Verdict:
        versions = self._engines.versions
        details = {"grader": "alfworld", "version": versions["alfworld"]}
        return Verdict(self._engine.won, details=details | {"textworld": versions["textworld"]})

    def observe(self) -> Observation:
        return self._observation("\n".join(map(self._engine.preview, ("look", "inventory"))))

    async def expert(self) -> Action | None:
        if self._engine.won:
            return None
        plan = self._plans.get(self._position)
        # A game file's walkthrough may be worded for another version of the grammar.
        if not plan or plan[0] not in self._engine.commands:
            plan = await planner.plan(self._game_file, list(self._position[1:]), self._cache)
            self._keep_plan(plan, replace=True)
        return Action("act", {"command": plan[0]}) if plan else None

    def contract_state(self) -> State:
        facts = self._engine.facts
        here = {location for _, location in facts("atlocation")}
        return {
            "facing": [name for name, place in facts("receptacleatlocation") if place in here],
            "holding": next((thing for _, thing in facts("holds")), None),
            "opened": [name for (name,) in facts("opened")],
        }

    def close(self) -> None:
        engine, self._taken = self._taken, None
        if engine:
            self._engines.give_back(engine)

    @property
    def _engine(self) -> Engine:
        assert self._taken is not None
        return self._taken

    def _keep_plan(self, plan: list[str], replace: bool = False) -> None:
        for done in range(len(plan)):
            position = (*self._position, *plan[:done])
            if replace or position not in self._plans:
                self._plans[position] = plan[done:]

    def _observation(self, text: str) -> Observation:
        choices = [Action("act", {"command": command}) for command in self._engine.commands]
        return Observation(text, choices=choices)
