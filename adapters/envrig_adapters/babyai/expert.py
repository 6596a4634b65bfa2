"""BabyAI's own bot, as an expert that can take over at any step.

The bot cannot solve `KeyInBox` or the three `PutNext...Carrying` levels. It also gives up on some
layouts of other levels, such as `UnlockToUnlock/4`, and after an agent has opened a box. An expert
Stage on such a task is a `harness` fault.
"""

from collections.abc import Sequence
from typing import Any

from envrig_adapters.babyai.levels import COMMANDS, generate

_NAMES = {code: name for name, code in COMMANDS.items()}
# One decision takes a handful of searches. On some layouts the bot would search for ever.
_MOST_SEARCHES = 200


class _Stuck(Exception):
    """The bot has searched too often for one decision."""


class BotExpert:
    """Asks BabyAI's bot for the next command.

    The bot must see every step. It plays on a copy of the level, and catches up with the episode
    only when it is asked, so an episode that needs no expert does not pay for one.
    """

    def __init__(self, level: str, number: int) -> None:
        from minigrid.utils.baby_ai_bot import BabyAIBot

        self._world, _ = generate(level, number)
        self._bot: Any = BabyAIBot(self._world)
        self._search = self._bot._breadth_first_search
        self._bot._breadth_first_search = self._counted_search
        self._searches = 0
        self._followed = 0
        self._advice = self._decide(None)

    def advise(self, history: Sequence[str]) -> str | None:
        """The next command after these, or None if the bot knows of no way on."""
        for command in history[self._followed :]:
            action = self._world.actions(COMMANDS[command])
            self._world.step(action)
            self._advice = self._decide(action)
        self._followed = len(history)
        return self._advice

    def _decide(self, last_action: Any) -> str | None:
        from minigrid.utils.baby_ai_bot import DisappearedBoxError

        self._searches = 0
        try:
            return _NAMES.get(self._bot.replan(last_action)) if self._bot else None
        except (AssertionError, DisappearedBoxError, _Stuck):
            # These are the bot's ways of giving up, and its plan is broken from then on.
            self._bot = None
            return None

    def _counted_search(self, *args: Any, **kwargs: Any) -> Any:
        self._searches += 1
        if self._searches > _MOST_SEARCHES:
            raise _Stuck
        return self._search(*args, **kwargs)
