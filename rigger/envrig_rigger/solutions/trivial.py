"""Tells whether a search has only passed a weak verifier, by the signs that an audit looks for."""

from collections.abc import Sequence

from envrig import Action, AsyncEpisode, EnvironmentInfo
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.base import Player, PolicyMove
from envrig_rigger.policies.builtin import RandomPolicy, ScriptedPolicy
from envrig_rigger.records import TaskRecord

_RANDOM_ROLLOUTS = 6
_RANDOM_STEPS = 8
_MOST_OTHER_CHOICES = 8


async def trivial_route(runner: EpisodeRunner, record: TaskRecord, won: Sequence[Action]) -> str:
    """The evidence that the task passes without being solved, or nothing if there is none."""

    async def play(*actions: Action) -> Rollout:
        return await runner.check(ScriptedPolicy(actions), record, None)

    if (idle := await play()).success:
        return "doing nothing passes"
    if len(won) == 1 and idle.first:
        # The action only ends the episode if it does so wherever it is played, and no other does.
        others = [choice for choice in idle.first.choices if choice != won[0]]
        endings = [await play(other, *won) for other in others[:_MOST_OTHER_CHOICES]]
        if endings and all(end.steps == 2 and end.turns[-1][1].terminated for end in endings):
            return f"calling {won[0]} at once passes"
    for attempt in range(_RANDOM_ROLLOUTS):
        if not (await runner.check(_BriefRandomPolicy(), record, None, attempt)).success:
            return ""
    return f"all of {_RANDOM_ROLLOUTS} random rollouts of up to {_RANDOM_STEPS} steps pass"


class _BriefRandomPolicy(RandomPolicy):
    """Plays at random for a few steps, and stops."""

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        player = await super().start(episode, info, seed)

        async def play() -> PolicyMove | None:
            return await player() if episode.steps < _RANDOM_STEPS else None

        return play
