"""Finds the corrections of a store's failures, for `export --corrections`."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from envrig import Action, SetupError
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import admin_pb2 as admin
from envrig_cli.progress import show_progress
from envrig_cli.running import run_async
from envrig_cli.target import TargetFlags, reach
from envrig_rigger.diagnose import recorded
from envrig_rigger.diagnose.corrections import Corrector, NoCorrection
from envrig_rigger.diagnose.proving import Prover
from envrig_rigger.observe.sight import public_text
from envrig_rigger.observe.traces import Trace, digest
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.repair.passing import successes_of
from envrig_rigger.repair.usage import Usage
from envrig_rigger.support.concurrency import together
from envrig_server.store.chats import harness_acted
from envrig_server.store.export import CHECKED, DROPPED, Selection
from envrig_server.store.preferences import Preference
from envrig_server.store.reader import StoreReader

_FAILURES_AT_ONCE = 500
_SUCCESSES_OF_A_TASK = 24
# Other tasks' successes show how the tools are used.
_OTHER_SUCCESSES = 200
_CONCURRENCY = 16


class Found(NamedTuple):
    """A correction of the episode with this number, at a step that counts from 1."""

    number: int
    step: int
    chosen: Action


class Corrections:
    """Reads a few hundred failures at a time, with the successes of their tasks."""

    def __init__(self, reader: StoreReader, selection: Selection, left_out: Counter[str]) -> None:
        self._reader, self._left_out = reader, left_out
        self._failures = defaultdict[str, list[int]](list)
        self._successes = defaultdict[str, list[int]](list)
        envs = set[str]()
        for number, head in selection.episodes(reader):
            if reason := _why_not_corrected(head):
                left_out[reason] += 1
            elif not head.verdict.success:
                self._failures[head.task.id].append(number)
                envs.add(head.env)
        if len(envs) > 1:
            raise SetupError(f"choose an environment with --env: {', '.join(sorted(envs))}")
        self._env = "".join(envs)
        for number, head in reader.episodes(admin.ListTrajectoriesRequest(env=self._env)):
            if head.verdict.success and not _why_not_corrected(head):
                self._successes[head.task.id].append(number)

    def find(
        self, replay: str | None, data: str | None, options: list[str] | None
    ) -> Iterator[Preference]:
        """With `replay`, that environment proves each. Raises SetupError, or Fault in an outage."""
        target = TargetFlags(envs=[replay], data=data, options=options) if replay else None
        return self._preferences(run_async(self._find(target)))

    async def _find(self, target: TargetFlags | None) -> list[Found]:
        found, total = list[Found](), len(self._failures)
        async with contextlib.AsyncExitStack() as resources:
            runner = await self._runner(target, resources) if target and total else None
            with show_progress("tasks") as update:
                for done, tasks in self._batches():
                    found += await self._correct(tasks, runner)
                    update(done, total, f"{len(found)} corrections")
        return sorted(found, key=lambda each: each.number)

    def _preferences(self, found: Sequence[Found]) -> Iterator[Preference]:
        for number, step, chosen in found:
            if not (steps := self._reader.steps(number)):
                self._left_out[DROPPED] += 1
            elif any(map(harness_acted, steps[1:])):
                self._left_out["with actions that a harness changed or added"] += 1
            else:
                yield Preference.of(self._reader.instructions(self._env), steps[: step + 1], chosen)

    async def _runner(
        self, wanted: TargetFlags, resources: contextlib.AsyncExitStack
    ) -> EpisodeRunner:
        target = await resources.enter_async_context(reach(wanted))
        if (info := target.info).replay == "never":
            raise SetupError(f"{info.name} must not be replayed")
        splits = {task.id: task.split for task in await target.client.tasks(info.name)}
        if lacking := self._failures.keys() - splits.keys():
            problem = f"{info.name} lacks the task {min(lacking)!r}"
            raise SetupError(f"{problem}; check --replay and its options")
        # A split may have been held out since the episodes were played.
        held_out = {split.name for split in info.splits if split.held_out}
        for task in [task for task in self._failures if splits[task] in held_out]:
            self._left_out["held out"] += len(self._failures.pop(task))
        self._successes = defaultdict(
            list, {t: n for t, n in self._successes.items() if t in splits}
        )
        return EpisodeRunner(target.client, target.admin, info, _CONCURRENCY)

    def _batches(self) -> Iterator[tuple[int, list[str]]]:
        """Each comes with how many tasks are done after it."""
        batch, size = list[str](), 0
        for done, (task, failures) in enumerate(self._failures.items(), start=1):
            batch.append(task)
            if (size := size + len(failures)) >= _FAILURES_AT_ONCE or done == len(self._failures):
                yield done, batch
                batch, size = [], 0

    async def _correct(self, tasks: list[str], runner: EpisodeRunner | None) -> list[Found]:
        reader = self._reader
        wanted = [
            n for t in tasks for n in self._failures[t] + self._successes[t][-_SUCCESSES_OF_A_TASK:]
        ]
        others = (own[-1] for own in self._successes.values() if own)
        wanted += itertools.islice(others, _OTHER_SUCCESSES)
        episodes = {n: episode for n in sorted(set(wanted)) if (episode := reader.numbered(n))}
        numbers = {episode.episode_id: number for number, episode in episodes.items()}
        digests = {episode.harness_digest for episode in episodes.values()} - {""}
        harnesses = {d: harness for d in digests if (harness := reader.harness(d))}
        # A replay without an episode's harness would be of another task.
        whole = [e for e in episodes.values() if e.harness_digest in ("", *harnesses)]
        records, tools = recorded.records_of(whole, harnesses, True), recorded.tools_of(whole)
        _share_bare_successes(records)
        if runner:
            await Prover(runner, records, despite_luck=True).run()
        public = public_text(reader.instructions(self._env), tools)
        corrector = Corrector(records, Usage(records, tools), public, runner)

        async def correct(record: TaskRecord, alike: list[Trace]) -> list[Found]:
            try:
                index, chosen = await corrector.correct(alike[0], record)
            except NoCorrection as reason:
                self._left_out[str(reason)] += len(alike)
                return []
            return [Found(numbers[trace.episode], index + 1, chosen) for trace in alike]

        work = [correct(record, alike) for record in records for alike in _failures_of(record)]
        return [each for own in await together(work) for each in own]


def _why_not_corrected(head: admin.Trajectory) -> str:
    if head.held_out:
        return "held out"
    if not head.HasField("verdict"):
        return "without a verdict"
    if head.group == CHECK_GROUP:
        return CHECKED
    return "forked from another" * bool(head.forked_from)


def _share_bare_successes(records: Sequence[TaskRecord]) -> None:
    """Where no rollout has passed under a harness, the task's bare successes show what it needs."""
    bare = defaultdict[str, list[list[Action]]](list)
    for record in (record for record in records if not record.bare.candidate):
        bare[record.task] += [win.play for win in successes_of(record)]
    for record in (record for record in records if record.bare.candidate):
        record.references += [] if successes_of(record) else bare[record.task]


def _failures_of(record: TaskRecord) -> Iterator[list[Trace]]:
    """Those that made the same calls, and were shown the same, come together."""
    alike = defaultdict[object, list[Trace]](list)
    for trace in (trace for trace in record.bare.scored if not trace.success):
        alike[digest(trace.play), *(turn.observation.key for turn in trace.turns)].append(trace)
    yield from alike.values()
