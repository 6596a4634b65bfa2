"""Which tasks an experiment trains on, and which it measures on."""

from dataclasses import dataclass

from envrig import AsyncClient, EnvironmentInfo, SetupError
from envrig.errors import suggest
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.play.evaluation import choose_tasks


@dataclass(frozen=True)
class TaskSets:
    """Task ids. The samples among them are the same in every arm and seed."""

    train: list[str]
    test: list[str]
    kept_out: list[str]
    """The tasks of the training split that serve as `test`."""
    imitated: list[str]
    """Those whose solutions the warm start looks for."""


async def choose_task_sets(
    config: ExperimentConfig, client: AsyncClient, info: EnvironmentInfo
) -> TaskSets:
    held_out = {split.name: split.held_out for split in info.splits}
    for key in ["train"] if config.validation else ["train", "test"]:
        if (split := getattr(config, key)) not in held_out:
            fix = suggest(split, held_out)
            raise SetupError(f"`{key}`: {info.name} has no split {split!r}; {fix}")
        if held_out[split] != (key == "test"):
            raise SetupError(f"`{key}`: the split {split!r} is {'not ' * (key == 'test')}held out")
    listed = await client.tasks(info.name, config.train)
    train, kept_out = [task.id for task in listed], list[str]()
    if config.validation >= len(train):
        raise SetupError(f"`validation` leaves none of the {len(train)} tasks for training")
    if config.validation:
        test = kept_out = sorted(choose_tasks(listed, None, config.validation, 0))
        train = sorted(set(train) - set(kept_out))
    else:
        held = await client.tasks(info.name, config.test)
        test = sorted(choose_tasks(held, None, config.test_tasks, 0))
    imitated = sorted(choose_tasks(listed, train, config.warm_start.tasks, 0))
    return TaskSets(train, test, kept_out, imitated)
