"""Tasks that are seeds, split so that no problem is both held out and trained on."""

import contextlib
import hashlib
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from envrig import Task
from envrig_adapters.shared.blame import result_of

# Held-out tasks are seeded from here, so that no value of the option `train` reaches them.
FIRST_TEST_SEED = 1_000_000
_TRAIN_SEEDS_PER_TEST_SEED = 4
_SECONDS_WITHOUT_A_WORD = 10
_SLOW = "comparing the problems of %d seeds, and at number %d; compare_seeds=false skips this"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seeds:
    """The seeds of the two splits. With `compare`, they are checked for equal problems."""

    train: int
    test: int
    compare: bool = True
    first_test: int = FIRST_TEST_SEED

    async def tasks(self, problem_of: Callable[[int], Awaitable[object]]) -> list[Task]:
        """A problem belongs to the split that meets it first.

        A test seed that poses a training problem is left out. A training seed that poses a test
        problem moves to the held-out split `overlap`.
        """
        train = range(min(self.train, self.first_test))
        test = range(self.first_test, self.first_test + self.test)
        splits = dict.fromkeys(train, "train") | dict.fromkeys(test, "test")
        if self.compare and train and test:
            # The splits take turns, so that each gets its share of a small set of problems.
            turns = {seed: float(seed) for seed in train}
            turns |= {s: (n + 1) * _TRAIN_SEEDS_PER_TEST_SEED - 0.5 for n, s in enumerate(test)}
            await _separate(splits, sorted(turns, key=turns.__getitem__), problem_of)
            kept = Counter(splits.values())
            if kept["train"] + kept["test"] < len(turns):
                message = "seeds repeat problems, so the splits keep %d train and %d test tasks"
                log.warning(message, kept["train"], kept["test"])
        return [Task(str(seed), split, data=seed) for seed, split in splits.items()]

    def tasks_sync(self, problem_of: Callable[[int], object]) -> list[Task]:
        async def problem_now(seed: int) -> object:
            return problem_of(seed)

        return result_of(self.tasks(problem_now))


async def _separate(
    splits: dict[int, str], order: list[int], problem_of: Callable[[int], Awaitable[object]]
) -> None:
    async def digest(seed: int) -> bytes:
        problem: object = seed
        # A seed that cannot start poses no problem, and its reset will report the cause.
        with contextlib.suppress(Exception):
            problem = [await problem_of(seed)]
        return hashlib.sha256(ascii(problem).encode()).digest()

    # Where a seed does not decide the problem, any problem may come up in training.
    if await digest(order[0]) != await digest(order[0]):
        for seed in [seed for seed in order if splits[seed] == "test"]:
            del splits[seed]
        return
    owners: dict[bytes, str] = {}
    said = time.monotonic()
    for number, seed in enumerate(order, start=1):
        if time.monotonic() - said > _SECONDS_WITHOUT_A_WORD:
            said = time.monotonic()
            log.warning(_SLOW, len(order), number)
        owner = owners.setdefault(await digest(seed), splits[seed])
        if (splits[seed], owner) == ("test", "train"):
            del splits[seed]
        elif (splits[seed], owner) == ("train", "test"):
            splits[seed] = "overlap"
