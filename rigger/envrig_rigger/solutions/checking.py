"""Turns actions from any source into a solution: replayed, trimmed, and grounded if it can be."""

from collections.abc import Sequence
from typing import Any

from envrig import Action
from envrig_rigger.observe.solution import Solution, Source
from envrig_rigger.observe.traces import digest
from envrig_rigger.options import SolutionOptions
from envrig_rigger.play.replays import Allowance, Replayer
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.checks import unmade_steps, with_checks
from envrig_rigger.solutions.lookups import ground, known_lookups
from envrig_rigger.solutions.memory import Memory
from envrig_rigger.solutions.trimming import needed_turns, trim


class SolutionChecker:
    """Checks each list of actions once. Each stage of that gets `replays`."""

    def __init__(
        self,
        runner: EpisodeRunner,
        memory: Memory,
        replays: int = SolutionOptions.replays,
        allowance: Allowance | None = None,
    ) -> None:
        self._runner = runner
        self._memory = memory
        self._replays = replays
        self._allowance = allowance

    async def check(
        self, record: TaskRecord, actions: Sequence[Action], source: Source
    ) -> Solution | None:
        """None unless the actions pass on the bare task."""
        what = f"{source} {digest(actions)} {self._replays}"

        async def work() -> dict[str, Any] | None:
            solution = await self._trimmed(record, actions, source)
            return solution.to_json() if solution else None

        if not (fields := await self._memory.once(f"checked {what}", record, work)):
            return None
        solution = Solution.from_json(fields)
        solution = solution if solution.grounded else await self._grounded(record, solution, what)
        # Whoever played the task for real has made its checks already, and so has the search.
        is_played = source in ("agent", "teacher", "search") or solution.trace.has_choices
        return solution if is_played else await self._with_checks(record, solution)

    async def _trimmed(
        self, record: TaskRecord, actions: Sequence[Action], source: Source
    ) -> Solution | None:
        replayer = self._replayer(record)
        if not (replay := await replayer.passing(actions)):
            return None
        has_choices = replay.trace.has_choices
        # An expert makes detours to find things, and an agent needs them too.
        if not (has_choices and source == "expert"):
            replay = await trim(replayer, replay)
        trace, grounded = replay.trace, not replay.unexplained
        every_turn = frozenset(range(len(trace.turns)))
        needed = every_turn if has_choices else await needed_turns(self._replayer(record), trace)
        return Solution(trace=trace, source=source, needed=needed, grounded=grounded)

    async def _grounded(self, record: TaskRecord, solution: Solution, what: str) -> Solution:
        """It tries again whenever the agent has made a new lookup that bears on the solution."""
        traces = [trace for variant in [record.bare, *record.variants] for trace in variant.scored]
        traces += [record.solution.trace] if record.solution else []
        known = known_lookups(solution, traces)

        async def work() -> dict[str, Any] | None:
            grounded = await ground(self._replayer(record), solution, known)
            return grounded.to_json() if grounded else None

        fields = await self._memory.once(f"grounded {what} {digest(known)}", record, work)
        return Solution.from_json(fields) if fields else solution

    async def _with_checks(self, record: TaskRecord, solution: Solution) -> Solution:
        failure = next((trace for trace in record.bare.scored if not trace.success), None)

        async def work() -> dict[str, Any] | None:
            checked = await with_checks(self._replayer(record), solution, failure)
            return checked.to_json() if checked else None

        steps = unmade_steps(solution, failure)
        what = f"checks {digest(solution.actions)} {steps} {self._replays}"
        fields = await self._memory.once(what, record, work)
        return Solution.from_json(fields) if fields else solution

    def _replayer(self, record: TaskRecord) -> Replayer:
        return Replayer(self._runner, record, self._replays, self._allowance)
