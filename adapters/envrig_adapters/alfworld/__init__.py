"""ALFWorld's text games, on the TextWorld engine.

A task is a game's folder below `json_2.1.1`. Every split but `train` and `valid_train` is held out.
The verdict is TextWorld's `won`. The expert follows the game's walkthrough if it has one, and
otherwise asks the planner.

Plans and translations from PDDL are kept in `$XDG_CACHE_HOME/envrig/alfworld`, for every worker and
run. That folder is safe to delete.
"""

from envrig_adapters.alfworld.environment import ALFWorld

__all__ = ["ALFWorld"]
