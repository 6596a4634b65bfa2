"""Finds the solutions that the warm start imitates, by the same means that the rigger has."""

from collections.abc import Sequence

from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.counting import CountingRunner
from envrig_rigger.experiment.folder import Examples, ExperimentFolder, SolvedTask
from envrig_rigger.options import SolutionOptions
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.bank import SolutionBank
from envrig_rigger.solutions.sources import Sources
from envrig_rigger.support.concurrency import together


def solution_bank(config: ExperimentConfig, runner: EpisodeRunner) -> SolutionBank:
    sources = Sources(SolutionOptions(search_steps=config.rigger.search_steps))
    return SolutionBank(runner, None, sources=sources)


async def find_examples(
    config: ExperimentConfig, runner: CountingRunner, folder: ExperimentFolder, tasks: Sequence[str]
) -> None:
    """Solves the tasks that the folder lacks, and saves as it goes."""
    bank, examples = solution_bank(config, runner), folder.examples()

    async def solve(task: str) -> SolvedTask:
        solution = await bank.solve(TaskRecord(task, 0))
        # An ungrounded solution would teach the learner to make values up.
        actions = solution.actions if solution and solution.grounded else []
        return SolvedTask(actions=actions, check_steps=runner.check_steps_by_task[task])

    left = [task for task in tasks if task not in examples.tasks]
    for first in range(0, len(left), runner.concurrency):
        part = left[first : first + runner.concurrency]
        examples.tasks.update(zip(part, await together(map(solve, part)), strict=True))
        folder.save_examples(examples)


async def play_examples(runner: EpisodeRunner, examples: Examples) -> list[Rollout]:
    """Each solution as a rollout, with all that the learner would have seen."""
    rollouts = await together(
        runner.check(ScriptedPolicy(solved.actions), TaskRecord(task, 0), None)
        for task, solved in examples.tasks.items()
        if solved.actions
    )
    return [rollout for rollout in rollouts if rollout.success]
