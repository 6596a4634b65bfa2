"""What `envrig run` says beyond the success rate: how reliable, where, and why not."""

import contextlib
import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from envrig import Error, Task
from envrig.transport.admin import AdminConnection
from envrig.v1.admin_pb2 import ListTrajectoriesRequest
from envrig_common.intervals import ClusteredRate
from envrig_rigger.diagnose.proving import Prover
from envrig_rigger.diagnose.recorded import records_of
from envrig_rigger.diagnose.weaknesses import Weakness, diagnose
from envrig_rigger.observe.band import Tally
from envrig_rigger.observe.comparison import tallies_by_mark
from envrig_rigger.play.evaluation import Evaluation, RolloutResult, success_of, tallies_by_task
from envrig_rigger.play.replays import OutOfReplays
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.support.concurrency import together

_MOST_DIAGNOSED = 256
_TOP_WEAKNESSES = 3
_REPLAYS_FOR_A_ROLLOUT = 2


class PassRate(NamedTuple):
    """The chances that `k` rollouts of a task pass, as means over tasks."""

    k: int
    at_least_one: float
    all: float


@dataclass(frozen=True)
class Breakdown:
    """`tags` has the weakest first. `undiagnosed` says why there is no diagnosis, if it lacks."""

    pass_rates: list[PassRate]
    tags: dict[str, ClusteredRate]
    weaknesses: list[Weakness]
    undiagnosed: str
    marks: dict[str, Tally] | None
    """The successes of the scored rollouts with each mark. None if they cannot be read."""

    def to_json(self) -> dict[str, Any]:
        return {
            "pass_at_k": {str(rate.k): rate.at_least_one for rate in self.pass_rates},
            "pass_all_k": {str(rate.k): rate.all for rate in self.pass_rates},
            "tags": {
                tag: {"tasks": rate.clusters, "scored": rate.total, "successes": rate.successes}
                | {"success_rate": rate.rate, "interval": rate.interval()}
                for tag, rate in self.tags.items()
            },
            "weaknesses": [weakness.to_json() for weakness in self.weaknesses],
            "marks": None
            if self.marks is None
            else {
                name: {"rollouts": t.total, "successes": t.wins} for name, t in self.marks.items()
            },
        }


async def break_down(
    evaluation: Evaluation,
    tasks: Sequence[Task],
    runner: EpisodeRunner,
    harness: str | None,
    replays: bool = True,
) -> Breakdown:
    """With `replays`, it spends about two for each rollout on proving the failures' repairs."""
    scored = [result for result in evaluation.results if result.fault is None]
    weaknesses, undiagnosed = await _diagnose(scored, tasks, runner, replays)
    rates = pass_rates(tallies_by_task(scored).values())
    marks = await _marks(scored, runner.info.name, runner.admin, harness) if harness else {}
    return Breakdown(rates, _by_tag(scored, tasks), weaknesses, undiagnosed, marks)


async def _marks(
    scored: Sequence[RolloutResult], env: str, admin: AdminConnection, harness: str
) -> dict[str, Tally] | None:
    ours = {result.episode_id for result in scored}
    heads = admin.trajectories(ListTrajectoriesRequest(env=env, harness=harness))
    try:
        return tallies_by_mark([head async for head in heads if head.episode_id in ours])
    except Error:
        return None


def pass_rates(tallies: Collection[Tally]) -> list[PassRate]:
    """The unbiased estimates. Every k is over all the tasks, so k ends at the fewest verdicts."""

    def chance(alike: int, total: int, k: int) -> float:
        return math.comb(alike, k) / math.comb(total, k)

    if all(tally.total == 1 for tally in tallies):
        return []
    fewest, rates = min(tally.total for tally in tallies), []
    for k in sorted({*(2**n for n in range(fewest.bit_length())), fewest}):
        none = statistics.fmean(chance(tally.losses, tally.total, k) for tally in tallies)
        every = statistics.fmean(chance(tally.wins, tally.total, k) for tally in tallies)
        rates.append(PassRate(k, 1 - none, every))
    return rates


def _by_tag(scored: Sequence[RolloutResult], tasks: Sequence[Task]) -> dict[str, ClusteredRate]:
    tags = {task.id: task.tags for task in tasks}
    by_tag: dict[str, list[RolloutResult]] = {}
    for result in scored:
        for tag in set(tags[result.task]):
            by_tag.setdefault(tag, []).append(result)
    rates = {tag: success_of(own) for tag, own in by_tag.items()}
    return dict(sorted(rates.items(), key=lambda pair: (pair[1].rate, pair[0])))


async def _diagnose(
    scored: Sequence[RolloutResult],
    tasks: Sequence[Task],
    runner: EpisodeRunner,
    replays: bool,
) -> tuple[list[Weakness], str]:
    info, admin = runner.info, runner.admin
    if all(result.success for result in scored):
        return [], ""
    held_out = {split.name for split in info.splits if split.held_out}
    trainable = {task.id for task in tasks if task.split not in held_out}
    # The diagnosis compares the rollouts of a task with each other, so it takes whole tasks.
    usable = sorted((r for r in scored if r.task in trainable), key=lambda result: result.task)
    if not usable:
        return [], "these tasks are held out, and acting on their diagnosis would spoil that"
    chosen = list(dict.fromkeys(result.task for result in usable))
    sampled = set(chosen[:: math.ceil(len(usable) / _MOST_DIAGNOSED)])
    ids = [result.episode_id or "" for result in usable if result.task in sampled]
    try:
        episodes = await together(map(admin.trajectory, ids[:_MOST_DIAGNOSED]))
        digests = {episode.harness_digest for episode in episodes} - {""}
        harnesses = {digest: await admin.harness(digest) for digest in digests}
    except Error:
        return [], "the episodes cannot be read; that takes a proxy, and its --admin"
    records = records_of(episodes, harnesses, as_bare=True)
    if replays and info.replay != "never":
        # The rollouts' results stand, whatever becomes of the replays.
        with contextlib.suppress(Error, OutOfReplays):
            await Prover(runner, records, most_replays=_REPLAYS_FOR_A_ROLLOUT * len(episodes)).run()
    found = diagnose(records, info.tools)
    return [weakness for weakness in found if weakness.cost][:_TOP_WEAKNESSES], ""
