"""Memoises the pure functions on which TextWorld's PDDL engine spends nearly all its time."""

import contextlib
import copy
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import cachetools

from envrig_adapters.shared.disk_cache import DiskEntry

_GRAMMARS = 512
KEPT_GAMES = 64
# A game's grammar has about 100 phrases and conditions. Games share all but the task's sentence.
_PHRASES = 1024


class EngineCache:
    """Caching replacements for TextWorld's functions, in effect only inside `applied()`."""

    def __init__(self, kept_games: int) -> None:
        import textworld.logic
        from textworld.envs.pddl import logic, textgen

        self.openings: cachetools.LRUCache[str, Any] = cachetools.LRUCache(kept_games)
        """Each recent game as it begins, by its file."""
        downward = importlib.import_module("fast_downward")
        # A parsed grammar or query is only read, so it is shared. Symbols are copied before use.
        grammar = functools.lru_cache(_GRAMMARS)(logic._parse_and_convert)
        query = functools.lru_cache(_PHRASES)(textworld.logic.Rule.parse_conjunctive_query)
        phrase = functools.lru_cache(_PHRASES)(textgen._parse_and_convert)
        self._replacements: list[tuple[Any, str, Any]] = [
            (logic, "_parse_and_convert", grammar),
            (textworld.logic.Rule, "parse_conjunctive_query", staticmethod(query)),
            (textgen, "_parse_and_convert", lambda *args, **kw: _copy(phrase(*args, **kw))),
            (textgen, "deepcopy", _copy),
            (downward, "pddl2sas", _memoise_translation(downward.pddl2sas)),
        ]

    def add_opening(self, game_file: str, opening: Any) -> None:
        self.openings[game_file] = opening
        # TextWorld keeps every fact that it has ever made, though it compares them by value.
        importlib.import_module("mementos.core")._memento_cache.clear()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Patches TextWorld for this block only, so that no other engine is affected."""
        stock = [(owner, name, vars(owner)[name]) for owner, name, _ in self._replacements]
        try:
            for replacement in self._replacements:
                setattr(*replacement)
            yield
        finally:
            for original in stock:
                setattr(*original)


def _copy(value: Any) -> Any:
    """Copies only what deriving text changes: a context's dicts, and each symbol's `context`."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list):
        return [_copy(symbol) for symbol in value]
    symbol = copy.copy(value)
    # A list symbol also sets the context of the symbol inside it.
    if hasattr(symbol.symbol, "context"):
        symbol.symbol = _copy(symbol.symbol)
    return symbol


def _memoise_translation(pddl2sas: Callable[..., Any]) -> Callable[..., Any]:
    # A game's two translations, for playing and for planning, are each asked for twice.
    @functools.lru_cache(2)
    def translate(*args: Any, **options: Any) -> Any:
        entry = DiskEntry("alfworld", "fast-downward-textworld", (args, options))
        if (translation := entry.read()) is None:
            entry.write(translation := pddl2sas(*args, **options))
        return translation

    return translate
