"""Makes the learner that an experiment names. Each is imported only if it is used."""

import importlib.util

from envrig import EnvironmentInfo, SetupError
from envrig.errors import from_extra
from envrig_rigger.experiment.arm_names import WARM_START
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.learners.base import RolloutLearner
from envrig_rigger.experiment.learners.plugin import PluginLearner, load_learner


def check_learner(config: ExperimentConfig) -> None:
    """Raises SetupError before any work is done, if the learner cannot be made."""
    if config.learner.trl and not importlib.util.find_spec("trl"):
        raise SetupError("the `trl` learner needs TRL; run: pip install trl")
    if config.learner.custom:
        load_learner(config.learner.custom, imitates=WARM_START in config.rows)
    else:
        with from_extra("experiment"):
            importlib.import_module("numpy")


async def make_learner(
    config: ExperimentConfig, info: EnvironmentInfo, seed: int
) -> RolloutLearner:
    chosen = config.learner
    if chosen.custom:
        return await PluginLearner.build(chosen.custom, info, seed, config.concurrency)
    if chosen.trl:
        from envrig_rigger.experiment.learners.language_model.learner import TrlLearner

        return TrlLearner(chosen.trl, info.instructions)
    if chosen.skills:
        from envrig_rigger.experiment.learners.skills import SkillLearner

        return SkillLearner(chosen.skills, info.instructions)
    from envrig_rigger.experiment.learners.gradient import GradientLearner

    assert chosen.gradient is not None
    return GradientLearner(chosen.gradient)
