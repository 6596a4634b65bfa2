"""TextWorld's PDDL engine, with ALFWorld's names. `cache` and `quick` use its private parts too."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from importlib import metadata

from envrig.errors import from_extra
from envrig_adapters.alfworld.cache import KEPT_GAMES, EngineCache
from envrig_adapters.alfworld.library import shortened_library

# TextWorld's parsers and the translator keep state in their modules, so even two games clash.
_ONE_AT_A_TIME = threading.RLock()


class Engine:
    """TextWorld's engine, which plays one game at a time. Engines may share a cache.

    Reuse an instance, since each new one loads a copy of a native library that is never unloaded.
    """

    def __init__(self, cache: EngineCache | None) -> None:
        import textworld
        from alfworld.agents.environment.alfred_tw_env import AlfredDemangler, AlfredInfos

        from envrig_adapters.alfworld.quick import PddlEnv, QuickPddlEnv

        self._cache = cache
        infos = textworld.EnvInfos(won=True, admissible_commands=True)
        with _ONE_AT_A_TIME, shortened_library():
            self._pddl = QuickPddlEnv(infos) if cache else PddlEnv(infos)
        self._game = AlfredInfos(AlfredDemangler(self._pddl))

    @property
    def text(self) -> str:
        return str(self._pddl.state.feedback)

    @property
    def commands(self) -> list[str]:
        return list(self._pddl.state.admissible_commands)

    @property
    def won(self) -> bool:
        return bool(self._pddl.state.won)

    @property
    def walkthrough(self) -> list[str]:
        """The winning commands, which only newer game files hold."""
        return list(self._pddl.walkthrough or [])

    def start(self, game_file: str) -> None:
        with self._working():
            if self._cache and (opening := self._cache.openings.get(game_file)):
                self._pddl.begin_at(opening)
                return
            self._game.load(game_file)
            self._game.reset()
            if self._cache:
                self._cache.add_opening(game_file, self._pddl.opening())

    def play(self, command: str) -> None:
        with self._working():
            self._pddl.step(command)

    def plan(self) -> list[str]:
        """The planner's commands from the current state. A whole game can take minutes."""
        state = self._pddl._pddl_state
        with self._working():
            self._pddl.downward_lib.load_sas_replan(state.sas_replan.encode())
            return list(state.replan(self._pddl._entity_infos))

    def preview(self, command: str) -> str:
        """What a valid command that only looks would print, without playing it."""
        from envrig_adapters.alfworld.quick import derive

        state = self._pddl.state
        action = state["_valid_actions"][state["_valid_commands"].index(command)]
        with self._working():
            return derive(self._pddl, action.feedback_rule, action)

    def facts(self, predicate: str) -> list[list[str]]:
        """The arguments of each true fact of this name, as the agent would call them."""
        infos = self._pddl._entity_infos
        found = (fact for fact in self._pddl._pddl_state.facts if fact.name == predicate)
        return sorted([infos[arg.name].name.strip() for arg in fact.arguments] for fact in found)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with _ONE_AT_A_TIME, self._cache.applied() if self._cache else contextlib.nullcontext():
            yield


class Engines:
    """A process's engines. Each open episode has one to itself."""

    def __init__(self, cache: bool, kept_games: int = KEPT_GAMES) -> None:
        with from_extra("alfworld"):
            self._cache = EngineCache(kept_games) if cache else None
            self._idle = [Engine(self._cache)]

    @functools.cached_property
    def versions(self) -> dict[str, str]:
        return {package: metadata.version(package) for package in ("alfworld", "textworld")}

    def take(self) -> Engine:
        with _ONE_AT_A_TIME:
            return self._idle.pop() if self._idle else Engine(self._cache)

    def give_back(self, engine: Engine) -> None:
        self._idle.append(engine)
