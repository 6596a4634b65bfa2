"""A task's own solution as commands that an agent could have given."""

import itertools

from envrig_adapters.harbor.tasks import HarborTask, TaskStep, UnservedTask, text_of


def solution_commands(task: HarborTask) -> list[str]:
    """One for each step. None at all if a solution needs what no agent has: files or variables."""
    if not task.has_solution or task.config.solution.env:
        return []
    commands = list(map(_command, task.steps))
    return commands if all(commands) else []


def _command(step: TaskStep) -> str:
    files = [path for path in step.solution.iterdir() if not path.name.startswith(".")]
    try:
        lines = text_of(step.solution / "solve.sh").split("\n")
    except UnservedTask:
        return ""
    is_for_a_shell = not lines[0].startswith("#!") or any(
        w.endswith("sh") for w in lines[0].split()
    )
    if files[1:] or not is_for_a_shell:
        return ""
    # The comments at the top often hold a canary.
    return "\n".join(itertools.dropwhile(lambda line: line[:1] in "#", lines)).strip()
