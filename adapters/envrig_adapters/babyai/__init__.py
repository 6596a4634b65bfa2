"""BabyAI, from the `minigrid` package, played in words.

The score is 1 or 0. It leaves out Minigrid's discount for steps, which staged steps would distort.
"""

from envrig_adapters.babyai.environment import BabyAI
from envrig_adapters.babyai.navigator import Novice

__all__ = ["BabyAI", "Novice"]
