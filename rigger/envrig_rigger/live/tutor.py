"""What becomes of a track after a look at it: it is promoted, retuned or retired."""

import dataclasses
from collections import Counter, deque
from collections.abc import Callable, Sequence

from envrig import Action
from envrig_rigger.cases import Candidate, Case, Finding, Trial
from envrig_rigger.designers.base import Brief, Designer, NoProposal
from envrig_rigger.diagnosis.weaknesses import Weakness, diagnose
from envrig_rigger.live.feed import FEWEST_ROLLOUTS, Look
from envrig_rigger.live.tracks import Track
from envrig_rigger.policies.builtin import ExpertPolicy
from envrig_rigger.rigging import Aims
from envrig_rigger.traces import Trace
from envrig_rigger.validation import provocation
from envrig_rigger.validation.screening import Screener
from envrig_rigger.validation.validator import damning_fault
from envrig_rigger.workbench import Workbench

_LOOKS_TO_PROMOTE = 2
_DIAGNOSED_TASKS = 24
_DIAGNOSE_EVERY = 8
_RESULTS_KEPT = 192
_SOLUTIONS_KEPT = 1024
# Faults that are no harness's doing, whether or not a bare episode has had one yet.
_OUTAGES = {"", "transport", "capacity"}


class Tutor:
    def __init__(
        self, bench: Workbench, aims: Aims, designer: Designer, warn: Callable[[str], None]
    ) -> None:
        self.events: Counter[str] = Counter()
        self.weaknesses: list[Weakness] = []
        self._bench = bench
        self._aims = aims
        self._designer = designer
        self._warn = warn
        expert = ExpertPolicy(bench.admin) if bench.info.has_expert else None
        # An agent that has yet to learn plays at random, and needs starts that such play can win.
        self._screener = Screener(bench, expert, aims.band, random_play=False)
        self._usual_faults = set(_OUTAGES)
        self._observed: deque[Case] = deque(maxlen=_DIAGNOSED_TASKS)
        self._results: deque[Case] = deque(maxlen=_RESULTS_KEPT)
        self._news: list[Case] = []
        self._undiagnosed = 0
        self._solutions: dict[tuple[str, int], list[Action]] = {}

    def take_stock(self) -> None:
        """Lets the results so far bear on other tasks."""
        for case in sorted(self._news, key=lambda case: case.task):
            # Bare ones too, so that a remedy's bad results pass even while it rests.
            self._results.append(case)
            if not case.trials:
                self._observed.append(case)
                self._undiagnosed += 1
        self._news.clear()
        if self._undiagnosed >= (_DIAGNOSE_EVERY if self.weaknesses else 1):
            self.weaknesses, self._undiagnosed = diagnose(self._observed), 0

    def observe(self, case: Case) -> None:
        """Adds a task's bare rollouts to the diagnosis."""
        self._news.append(Case(case.task, case.seed, case.bare))

    def hear(self, track: Track, looks: Sequence[Look]) -> None:
        """Tells the designer how the track's harness has done, ahead of its review."""
        trial = Trial(track.trial.candidate, [trace for look in looks for trace in look.endings])
        if not damning_fault(trial.traces, self._usual_faults):
            case = Case(track.case.task, track.case.seed, track.case.bare, [trial])
            self._designer.take_note(case, self._aims.band)

    def weight(self, track: Track, group_size: int) -> float:
        return track.weight(group_size)

    def drift(self, track: Track) -> float:
        return self._designer.drift(track.case)

    async def scout(self, case: Case) -> Track | None:
        """A track for a task with no rollouts, which is presumed to be too hard like others."""
        if self._designer.needs_rollouts or not await self._solution(case):
            return None
        case.bare.finding = "too-hard"
        self.events["scouted"] += 1
        return await self.rig(case) or Track.of_bare(case)

    async def refresh(self, track: Track) -> Track | None:
        """Retunes a scaffold that the agent has outgrown, or fallen behind, on other tasks."""
        if successor := await self.rig(track.case, in_place_of=track):
            return successor
        self.events["faded"] += 1
        return Track.of_bare(track.case)

    async def review(self, track: Track | None, look: Look, traces: list[Trace]) -> Track | None:
        """The task's track from now on, if it has one. `look` is of that track, or bare."""
        if look.harness_digest:
            assert track is not None
            return await self._review_harness(track, look, traces)
        self._usual_faults.update(trace.fault_kind for trace in look.endings)
        if not traces or look.tally.trials < FEWEST_ROLLOUTS:
            return None if damning_fault(look.endings, None) else track
        case = Case(look.task, look.seed, Trial(None, traces))
        fresh = Track(case, case.bare)
        if track and not track.harness_digest and track.case.seed == look.seed:
            fresh.outcomes, fresh.looks = track.outcomes, track.looks
        self._record(fresh, look)
        self.observe(case)
        if track and track.harness_digest:
            if self._still_needed(track, case.bare.finding):
                return track
            self.events["faded" if track.scaffold else "retired"] += 1
        if case.bare.finding == "in-band":
            return fresh
        # A bare task that is out of the band still teaches, as long as its groups are mixed.
        return await self.rig(case) or (fresh if look.tally.mixed else None)

    async def _review_harness(self, track: Track, look: Look, traces: list[Trace]) -> Track | None:
        trial, case, candidate = track.trial, track.case, track.trial.candidate
        assert candidate is not None
        trial.traces = traces
        if fault := damning_fault(look.endings, self._usual_faults):
            trial.conclude("fault", fault)
        elif not traces:
            return track
        else:
            self._record(track, look)
            if trial.finding == "in-band" and provocation.is_inert(candidate, traces):
                trial.conclude("never-fires", "it changed nothing in the agent's rollouts")
            result = Case(case.task, case.seed, case.bare, [dataclasses.replace(trial)])
            result.trials[0].traces = look.endings
            self._news.append(result)
        if trial.finding == "in-band":
            return track
        if track.can_be_redesigned and (successor := await self.rig(case)):
            return successor
        faded = track.scaffold and trial.finding == "too-easy"
        self.events["faded" if faded else "retired"] += 1
        worth_a_look = faded or not case.bare.scored or len(case.trials) >= self._aims.candidates
        return Track.of_bare(case) if worth_a_look else None

    def _record(self, track: Track, look: Look) -> None:
        # The look may be longer than the window, and ends with its slowest rollouts.
        wins, trials = look.tally.wins, look.tally.trials
        track.outcomes.extend((n + 1) * wins // trials > n * wins // trials for n in range(trials))
        track.looks += 1
        finding = self._judge(track)
        track.trial.conclude(finding, f"the agent succeeds in {track.tally}")
        if finding == "in-band" and track.looks >= _LOOKS_TO_PROMOTE and track.state == "trial":
            track.state = "promoted"
            self.events["promoted"] += 1

    def _judge(self, track: Track) -> Finding:
        """A scaffold fades as soon as the agent is in the band's upper half."""
        band, rate = self._aims.band, track.tally.rate
        if rate > band.high or (track.scaffold and rate >= band.centre):
            return "too-easy"
        return "too-hard" if rate < band.low else "in-band"

    def _still_needed(self, track: Track, bare: Finding) -> bool:
        return bare == ("too-hard" if track.scaffold else "too-easy")

    async def rig(self, case: Case, in_place_of: Track | None = None) -> Track | None:
        """A track under the designer's next candidate that passes the free checks."""
        scaffold = case.bare.finding == "too-hard"
        brief = self._brief(case, await self._solution(case) if scaffold else ())
        retuning = bool(case.trials)
        while len(case.trials) < self._aims.candidates + bool(in_place_of):
            if (candidate := await self._propose(brief)) is None:
                return None
            if in_place_of and (old := in_place_of.trial.candidate) and old.key == candidate.key:
                return in_place_of
            screening = await self._screener.screen(case, candidate)
            case.trials.append(trial := Trial(candidate))
            if screening.finding is None:
                digest = await self._bench.install(candidate)
                if in_place_of:
                    # It did not fail, and so does not count against the task's candidates.
                    case.trials = [other for other in case.trials if other is not in_place_of.trial]
                self.events["retuned" if retuning else "written"] += 1
                return Track(case, trial, digest, scaffold=scaffold, promise=candidate.promise)
            trial.conclude(screening.finding, screening.reason)
            self.events["rejected"] += 1
        return None

    def _brief(self, case: Case, solution: Sequence[Action]) -> Brief:
        others = {other.task: other for other in self._observed if other.task != case.task}
        return Brief(
            info=self._bench.info,
            band=self._aims.band,
            case=case,
            solution=solution,
            weaknesses=self.weaknesses,
            observed=(*others.values(), case),
            finished=tuple(self._results),
            allow=self._aims.allow,
            target=self._aims.weakness,
        )

    async def _propose(self, brief: Brief) -> Candidate | None:
        try:
            return await self._designer.propose(brief)
        except NoProposal as failure:
            self._warn(f"the designer failed: {failure}")
            return None

    async def _solution(self, case: Case) -> list[Action]:
        if "stage" not in self._aims.allow:
            return []
        if (key := (case.task, case.seed)) not in self._solutions:
            if len(self._solutions) >= _SOLUTIONS_KEPT:
                del self._solutions[next(iter(self._solutions))]
            self._solutions[key] = await self._screener.solution(case)
        return self._solutions[key]
