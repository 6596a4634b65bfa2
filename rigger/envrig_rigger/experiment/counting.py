"""Counts, for each task, the environment's steps that no policy has asked for."""

from collections import Counter
from typing import Any

from envrig_rigger.play.runner import EpisodeRunner


class CountingRunner(EpisodeRunner):
    """An experiment has few enough tasks to keep a count for each."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.check_steps_by_task: Counter[str] = Counter()

    def count(self, task: str, steps: int) -> None:
        super().count(task, steps)
        self.check_steps_by_task[task] += steps
