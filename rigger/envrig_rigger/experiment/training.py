"""One run: a learner trains through a proxy of its own, and is measured along the way."""

import contextlib
import random
import statistics
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass

from envrig.v1 import admin_pb2 as admin
from envrig_common.files import writing_errors
from envrig_rigger.experiment.arm_names import UNTRAINED, WARM_START, method_of, starts_warm
from envrig_rigger.experiment.arms.base import Arm, FilteredArm, GroupPlan, group_name
from envrig_rigger.experiment.arms.prefix import PrefixArm
from envrig_rigger.experiment.arms.rigged import rigged_arm
from envrig_rigger.experiment.arms.sampled import SampledArm
from envrig_rigger.experiment.config import ExperimentConfig
from envrig_rigger.experiment.counting import CountingRunner
from envrig_rigger.experiment.examples import play_examples
from envrig_rigger.experiment.folder import EvaluationPoint, ExperimentFolder, Run
from envrig_rigger.experiment.history import PlayedBatch, PlayedGroup
from envrig_rigger.experiment.learners.base import RolloutGroup, RolloutLearner
from envrig_rigger.experiment.resuming import catch_up
from envrig_rigger.experiment.tasks import TaskSets
from envrig_rigger.observe.band import Tally
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.support.concurrency import together

_DID_NOT_REPEAT = "did not repeat as it was resumed, so its figures differ from an unbroken run's"


@dataclass
class Training:
    """Trains and evaluates the learner of one arm and seed, saving after every update."""

    config: ExperimentConfig
    folder: ExperimentFolder
    runner: CountingRunner
    learner: RolloutLearner
    run: Run
    tasks: TaskSets
    on_progress: Callable[[Run], None]
    warn: Callable[[str], None]
    _earlier_check_steps: int = 0

    async def complete(self, replays_history: bool) -> None:
        """With `replays_history` the store is new, and the rigger's work is done again."""
        if self.run.arm not in (UNTRAINED, WARM_START):
            await self._train(replays_history)
            return
        if self.run.arm == WARM_START:
            await self._imitate()
        await self._evaluate()
        await self._checkpoint(finished=True)

    async def _imitate(self) -> None:
        found = self.folder.examples()
        examples = await play_examples(self.runner, found)
        self._earlier_check_steps = sum(task.check_steps for task in found.tasks.values())
        self.run.examples, chance = len(examples), random.Random(self.run.seed)
        for _ in range(self.config.warm_start.epochs if examples else 0):
            await self.learner.imitate(chance.sample(examples, len(examples)))

    async def _train(self, replays_history: bool) -> None:
        config, run = self.config, self.run
        if run.batches or starts_warm(run.arm):
            saved = run if run.batches else self.folder.run(WARM_START, run.seed)
            await self.learner.restore(saved.learner, self.folder.checkpoint(saved))
        self._earlier_check_steps = 0 if replays_history else run.check_steps or 0
        async with self._arm() as arm:
            if replays_history or not arm.reads_the_store:
                history = self.folder.history(run)
                if not await catch_up(arm, history, self.runner, run.seed, self._has_budget):
                    self.warn(f"{run.arm}, seed {run.seed}, {_DID_NOT_REPEAT}")
            for evaluation in range(len(run.points), config.evaluations):
                await self._train_until(arm, config.budget * (evaluation + 1) // config.evaluations)
                await self._evaluate()
                await self._checkpoint(finished=len(run.points) == config.evaluations)

    async def _train_until(self, arm: Arm, goal: int) -> None:
        """Groups that wait for a full batch are learned from at the goal, so none is wasted."""
        waiting: list[RolloutGroup] = []
        while self.run.spent(self.config) < goal:
            played = await together(self._play(n, plan) for n, plan in enumerate(arm.plan()))
            groups = list(map(PlayedGroup.of, played))
            self._count(groups)
            for rollouts, group in zip(played, groups, strict=True):
                if arm.keeps(group):
                    waiting.append([rollout for rollout in rollouts if rollout.verdict])
            if waiting and (len(waiting) >= arm.batch or self.run.spent(self.config) >= goal):
                await self.learner.learn(waiting)
                waiting = []
            if not waiting:
                await self._checkpoint()
            if self._has_budget:
                await arm.review(groups)

    async def _play(self, number: int, plan: GroupPlan) -> list[Rollout]:
        group = group_name(self.run.seed, self.run.batches, number)
        return await together(
            self.runner.play(self.learner, plan.task, plan.seed, plan.harness, member, group)
            for member in range(self.config.group)
        )

    def _count(self, groups: Sequence[PlayedGroup]) -> None:
        run, point = self.run, self.run.pending
        self.folder.save_batch(run, PlayedBatch(groups=list(groups)))
        run.batches += 1
        for group in groups:
            point.rollouts += len(group.rollouts)
            point.groups += 1
            point.mixed_groups += group.is_mixed
            point.harnessed_groups += bool(group.harness)
            point.training_faults += len(group.rollouts) - group.tally.total
            if point.steps is not None:
                point.steps += group.policy_steps

    @property
    def _has_budget(self) -> bool:
        return self.run.spent(self.config) < self.config.budget

    async def _evaluate(self) -> None:
        async def play(task: str) -> tuple[bool | None, int]:
            rollout = await self.runner.play(self.learner, task, self.run.seed, None)
            if rollout.fault:
                self.warn(f"a rollout is not scored: {rollout.fault}")
            return rollout.success, len(rollout.turns)

        results = await together(map(play, self.tasks.test))
        tally, point = Tally.of(success for success, _ in results), self.run.pending
        point.successes, point.scored = tally.wins, tally.total
        point.faults = len(results) - tally.total
        if lengths := [steps for success, steps in results if success]:
            point.steps_to_success = statistics.fmean(lengths)
        self.run.points.append(point)
        self.run.pending = EvaluationPoint(rollouts=point.rollouts, steps=point.steps)

    async def _checkpoint(self, finished: bool = False) -> None:
        run = self.run
        if run.arm != UNTRAINED:
            with writing_errors(checkpoint := self.folder.checkpoint(run)):
                run.learner = await self.learner.save(checkpoint)
        run.facts, run.finished = self.learner.facts(), finished
        if run.check_steps is not None:
            run.check_steps = self._earlier_check_steps + self.runner.check_steps
        self.folder.save(run)
        self.on_progress(run)

    @contextlib.asynccontextmanager
    async def _arm(self) -> AsyncIterator[Arm]:
        config, seed, kept_out = self.config, self.run.seed, self.tasks.kept_out
        if (method := method_of(self.run.arm)) in ("rigged", "untargeted"):
            random_seed = seed if method == "untargeted" else None
            parts = config, self.runner, kept_out, random_seed, self.folder.designs(self.run)
            async with rigged_arm(*parts, self.warn) as arm:
                yield arm
            return
        bare = admin.Curriculum(bare_share=1, splits=[config.train], skipped_tasks=kept_out)
        await self.runner.admin.put_curriculum(bare)
        if method == "sampled":
            yield SampledArm(config.batch, self.tasks.train, seed)
        else:
            kinds = {"static": Arm, "filtered": FilteredArm, "prefix": PrefixArm}
            yield kinds[method](config.batch)
