"""Keeps the rigger's replays in proportion to the trainer's own steps."""

import math

from envrig_rigger.loop.groups import Group
from envrig_rigger.play.runner import EpisodeRunner

_SHARE_OF_THE_TRAINERS_STEPS = 0.35
# Nothing can be drawn until it is certified, so this many episodes' worth is given in advance.
_EPISODES_IN_ADVANCE = 400


class CheckAllowance:
    """Work asks before it begins, with a guess at its cost. `settle` then counts what it took."""

    def __init__(self, runner: EpisodeRunner, is_limited: bool) -> None:
        self._runner = runner
        self._is_limited = is_limited
        self._rollouts = 0
        self._steps = 0
        self._forgiven = runner.check_steps
        self.episodes_left = math.inf
        """How many more replays it covers, if they are as long as the agent's episodes."""

    def earn(self, group: Group) -> None:
        self._rollouts += len(group.scored)
        self._steps += sum(len(trace.turns) for trace in group.scored)

    def settle(self, forgive: bool) -> None:
        """With `forgive`, whatever was spent past the allowance is not held against later work."""
        if self._is_limited and self._rollouts:
            length = max(1, self._steps / self._rollouts)
            allowed = max(_EPISODES_IN_ADVANCE * length, _SHARE_OF_THE_TRAINERS_STEPS * self._steps)
            if forgive:
                self._forgiven = max(self._forgiven, self._runner.check_steps - int(allowed))
            self.episodes_left = (allowed + self._forgiven - self._runner.check_steps) / length

    def take(self, episodes: float, spare: float = 0) -> bool:
        """Whether work may begin, which it may while more than `spare` is left."""
        if is_allowed := self.episodes_left > spare:
            self.episodes_left -= episodes
        return is_allowed
