"""How the draws are shared among bare tasks, open ladders and the entries for one task."""

from dataclasses import dataclass

from envrig_rigger.live.scouts import Scouts
from envrig_rigger.loop.pool import Pool
from envrig_rigger.loop.state import MOST_TASKS

_USUAL_BARE_SHARE = 0.2
# A smaller share is enough while scouts bring in the new tasks.
_USUAL_WITH_SCOUTS = 0.05
# Beside an entry for one task, bare draws and an open rung count as at most this many tasks.
_BARE_WEIGHT, _OPEN_WEIGHT = 2, 30
# The entries keep the rest, since only they bring the tasks that the agent never solves.
_MOST_FOR_NEW_TASKS = 0.8
# Where there are more tasks than entries, and new ones teach at all, repeats get at most this.
_MOST_FOR_REPEATS, _CHANCE_THAT_TEACHES = 0.2, 0.1


@dataclass(frozen=True)
class Shares:
    """The share of bare draws, and the weights of the rest: by task, and by ladder and harness."""

    bare: float
    tasks: dict[str, float]
    rungs: dict[tuple[str, str], float]


def shares(
    pool: Pool, scouts: Scouts, task_count: int, least_bare: float | None, group_size: int
) -> Shares:
    """A mixed group on a new task teaches more than another on a known one.

    So bare and open draws gain as they come nearer to the entries in how often they are mixed.
    """
    tasks, rungs, mixed = _task_weights(pool, scouts, group_size), {}, 0.0
    for ladder in pool.ladders.values():
        weights = pool.rung_weights(ladder)
        for rung in (rung for rung in ladder.rungs if rung.name in weights):
            rungs[ladder.name, rung.name] = min(_OPEN_WEIGHT, task_count) * weights[rung.name]
            mixed += rungs[ladder.name, rung.name] * ladder.chance(rung)
    listed, opened, unlisted = sum(tasks.values()), sum(rungs.values()), task_count - len(tasks)
    bare = min(_BARE_WEIGHT, max(1, unlisted))
    # Until they have had groups, the entries are taken to be mixed and bare draws not.
    of_new = (mixed + bare * pool.bare.share(pool.bare.mixed, 0, 1)) / (bare + opened)
    of_entries = pool.of_entries.share(pool.of_entries.mixed, 1, 1)
    # Entries that do no better than new tasks yield, however few of the tasks are new.
    novelty = unlisted / max(1, task_count) if of_new < of_entries else 1
    new = max(
        (bare + opened) / (bare + opened + listed),
        min(_MOST_FOR_NEW_TASKS, of_new / of_entries) * novelty,
    )
    repeats = sum(weight for task, weight in tasks.items() if task not in scouts)
    if repeats and unlisted > MOST_TASKS and of_new >= _CHANCE_THAT_TEACHES:
        new = max(new, 1 - _MOST_FOR_REPEATS * listed / repeats)
    least = least_bare or (_USUAL_WITH_SCOUTS if repeats < listed else _USUAL_BARE_SHARE)
    # Among the new tasks, a bare draw counts only as far as such draws are not too easy.
    unmastered = bare * pool.bare.share(pool.bare.groups - pool.bare.too_easy, guess=1)
    bare_share = max(least, round(new * unmastered / (unmastered + opened), 3))
    # The weights are relative, so the rungs' are scaled to get their part of the new tasks.
    scale = listed * new / (unmastered + opened) / (1 - new) if new < 1 else 1
    return Shares(bare_share, tasks, {key: scale * weight for key, weight in rungs.items()})


def _task_weights(pool: Pool, scouts: Scouts, group_size: int) -> dict[str, float]:
    factor = scouts.weight_factor(sum(task not in scouts for task in pool.entries))
    return {
        task: factor * scouts.prospect if task in scouts else pool.entry_weight(entry, group_size)
        for task, entry in sorted(pool.entries.items())
    }
