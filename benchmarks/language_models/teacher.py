"""The script that the warm start imitates. It never meets trouble."""

import random
import re

from envrig import Action, AsyncEpisode, EnvironmentInfo
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy

# A model that never looks again has no way to come upon the habit, and GRPO nothing to reward.
_LOOKS_AGAIN = 0.25


class Teacher(RolloutPolicy):
    """It looks the order up, and acts if that is due. Now and then it looks once more."""

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        ((customer, verb),) = re.findall(r"of (\w+), and (\w+)", episode.observation.text)
        find = Action("find_order", {"customer": customer})
        looks_again = random.Random(seed).random() < _LOOKS_AGAIN

        async def play() -> PolicyMove:
            if episode.steps == 0 or (episode.steps == 2 and looks_again):
                return PolicyMove(find)
            if waiting := re.match(r"Order (\w+) is waiting", episode.observation.text):
                return PolicyMove(Action(f"{verb}_order", {"order_id": waiting[1]}))
            return PolicyMove(Action("finish"))

        return play
