"""The arms `rigged` and `untargeted`, in which the live rigger writes the curriculum."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from pathlib import Path

from envrig_rigger.experiment.arms.base import Arm
from envrig_rigger.experiment.arms.untargeted import UntargetedPool
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.examples import solution_bank
from envrig_rigger.experiment.history import PlayedGroup
from envrig_rigger.live.rigger import CurriculumBounds, LiveRigger
from envrig_rigger.loop.pool import Pool
from envrig_rigger.options import RigOptions
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.workbench.designer import open_model_designer
from envrig_rigger.write.naming import own_designer


class RiggedArm(Arm):
    """The rigger takes its turn between batches, so that it never falls behind."""

    reads_the_store = True

    def __init__(self, batch: int, rigger: LiveRigger) -> None:
        super().__init__(batch)
        self._rigger = rigger

    async def review(self, groups: Sequence[PlayedGroup]) -> None:
        await self._rigger.round()


@contextlib.asynccontextmanager
async def rigged_arm(
    config: ExperimentConfig,
    runner: EpisodeRunner,
    kept_out: Collection[str],
    random_seed: int | None,
    designs: Path,
    warn: Callable[[str], None],
) -> AsyncIterator[RiggedArm]:
    """With a `random_seed`, its harnesses are chosen at random. A model works in `designs`."""
    settings = config.rigger
    options = RigOptions(
        allow=settings.allow, designer=settings.designer if random_seed is None else "search"
    )
    kind = Pool if random_seed is None else functools.partial(UntargetedPool, random_seed)
    async with open_model_designer(options, designs) as model:
        designer = own_designer(options.designer)
        pool = kind(runner, options, warn, designer, solution_bank(config, runner))
        bounds = CurriculumBounds([config.train], kept_out, settings.bare_share)
        rigger = await LiveRigger.take_over(pool, bounds, model=model)
        async with contextlib.aclosing(rigger):
            yield RiggedArm(config.batch, rigger)
