"""Gives Harbor's tasks their splits."""

from collections import Counter
from collections.abc import Hashable, Mapping

from envrig import Task
from envrig_adapters.harbor.images import folder_digest
from envrig_adapters.harbor.tasks import HarborTask
from envrig_adapters.shared.splits import split_of, without_overlap, wording


def with_splits(found: Mapping[str, HarborTask], test_percent: int) -> list[Task]:
    """If the root has a folder `train`, its folders are the splits. Else a hash decides."""
    folders = {name: name.split("/")[0].lower() for name in found if "/" in name}
    instructions = Counter(wording(task.instruction) for task in found.values())

    def split(name: str) -> str:
        if "train" in folders.values() and name in folders:
            return folders[name]
        return split_of(found[name].folder.name, test_percent)

    def question(task: Task) -> Hashable:
        own = found[task.id]
        if instructions[instruction := wording(own.instruction)] == 1:
            return instruction
        # "Make the tests pass" is another question in another container.
        container = own.agent_container
        files = folder_digest(container.folder, container.dockerfile)
        return instruction, container.settings.docker_image, files

    tasks = [Task(name, split(name), tags=task.tags) for name, task in found.items()]
    return without_overlap(tasks, question)
