"""How many of the draws ignore the entries, and take any task with no harness."""

from collections import deque

_USUAL = 0.2
# A smaller share is enough while scouts bring in the new tasks.
_USUAL_WITH_SCOUTS = 0.05
# While tasks lack an entry, bare draws have this weight, so that a few entries cannot take all.
_WEIGHT = 2
# The entries keep the rest, since only they bring the tasks that the agent never solves.
_MOST_FOR_NEW_TASKS = 0.8
_LATEST_GROUPS = 16


class BareShare:
    """A mixed group on a new task teaches more than another on a known one.

    So the share grows as uniform draws come nearer to the entries in how often they are mixed.
    """

    def __init__(self, least: float | None, task_count: int) -> None:
        self._least = least
        self._task_count = max(1, task_count)
        self._uniform: deque[bool] = deque(maxlen=_LATEST_GROUPS)
        self._of_entries: deque[bool] = deque(maxlen=_LATEST_GROUPS)

    def record_group(self, is_mixed: bool, was_uniform: bool) -> None:
        (self._uniform if was_uniform else self._of_entries).append(is_mixed)

    def beside(self, total_weight: float, listed_tasks: int, has_scouts: bool) -> float:
        """The share, beside entries of this total weight for this many tasks."""
        unlisted = self._task_count - listed_tasks
        weight = min(_WEIGHT, max(1, unlisted))
        # Until they have had groups, the entries are taken to be mixed and uniform draws not.
        uniform = sum(self._uniform) / (len(self._uniform) + 1)
        of_entries = (sum(self._of_entries) + 1) / (len(self._of_entries) + 1)
        # Entries that do no better than chance yield, however few of the tasks are new.
        new = unlisted / self._task_count if uniform < of_entries else 1
        for_new_tasks = min(_MOST_FOR_NEW_TASKS, uniform / of_entries) * new
        least = self._least or (_USUAL_WITH_SCOUTS if has_scouts else _USUAL)
        return max(least, round(max(weight / (weight + total_weight), for_new_tasks), 3))
