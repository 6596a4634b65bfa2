"""Keeps the pool's open ladders: it certifies each on a sample of tasks, and adds easier rungs."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

from envrig import Action, Fault, RequestError
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.certify.survey import Survey
from envrig_rigger.loop import open_ladders
from envrig_rigger.loop.designs import Designs
from envrig_rigger.loop.groups import Group
from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.loop.screening import fullest_pass
from envrig_rigger.loop.state import PoolState
from envrig_rigger.perturbations.bad_start import BadStart
from envrig_rigger.perturbations.base import Perturbation
from envrig_rigger.perturbations.catalog import load_perturbations
from envrig_rigger.perturbations.certifying import PerturbationCertifier
from envrig_rigger.perturbations.designed import Designed
from envrig_rigger.perturbations.sampling import (
    WINS_SURVEYED,
    Surveyed,
    survey_tasks,
    with_few_wins,
)
from envrig_rigger.play.runner import is_outage
from envrig_rigger.records import Candidate, HarnessedVariant, TaskRecord
from envrig_rigger.repair.passing import passing_traces
from envrig_rigger.support.concurrency import together
from envrig_rigger.write import hints

_TASKS_SURVEYED, _TASKS_SURVEYED_OFFLINE = 4, 24
# A ladder from a file may strike only some kinds of task, which four could miss.
_TASKS_SURVEYED_FOR_FILES = 12
# In groups that were too easy. The latest four weigh a little more than this.
_MASTERED_TO_BEGIN = 3.5
# About how many replays the survey and all the certificates take, and one certificate.
_REPLAYS_TO_SURVEY, _REPLAYS_TO_CERTIFY = 300, 30
_MILD = 0.25
_FEWEST_TASKS_FOR_A_HINT = 2
_UNSOUND = ("invalid", "gift", "unsound")


class LadderWriter:
    """`write` does whatever is due, and nothing if it is called again at once."""

    def __init__(self, pool: PoolState) -> None:
        self._pool = pool
        self.designs = Designs(pool, self.put)
        kinds = load_perturbations(pool.options.perturbations)
        # A bad start holds one task's values, so it is one of that task's own ladders.
        self._kinds = {kind.name: kind for kind in kinds if kind is not BadStart}
        self._surveyed: Surveyed | None = None
        self._surveyed_tools: set[str] = set()
        self._written: dict[str, type[Perturbation]] = {}
        self._without_a_milder: set[str] = set()
        self._advice: list[hints.Advice] = []
        self._advised_by: object = None
        self._to_confirm: dict[str, tuple[Candidate, Group]] = {}
        self._confirmed: set[str] = set()

    @property
    def reserve(self) -> float:
        """The replays that other work must leave, for a survey that is due or soon will be."""
        is_coming = self._surveyed is None and not self._pool.is_starved
        return _REPLAYS_TO_SURVEY * (is_coming or self._has_new_tools()) * (not self._pool.designer)

    def is_check(self, call: Action) -> bool:
        surveyed = self._surveyed
        return not self._pool.usage.writes(call) or bool(
            surveyed and not surveyed.survey.writes(call)
        )

    def note(self, ladder: OpenLadder, rung: Candidate, group: Group) -> None:
        """Keeps the first mixed group under an operator's harness, to replay its rollouts."""
        if ladder.is_own and group.tally.mixed and ladder.name not in self._confirmed:
            self._to_confirm[ladder.name] = rung, group

    async def write(self) -> None:
        await self.designs.examine()
        await self._write_own()
        if self._pool.designer is None:
            await self._write_hints()
            await self._write_perturbations()

    async def _write_perturbations(self) -> None:
        pool = self._pool
        if self._is_survey_due():
            sample = self._sample()
            self._surveyed_tools |= _tools_in(list(pool.observed.values()))
            self._surveyed = await survey_tasks(pool.runner, sample, pool.solutions.file)
            self._written.clear()
        if not (self._surveyed and self._surveyed.survey.samples):
            return
        certifier = PerturbationCertifier(self._surveyed, pool.runner, pool.journal)
        checks = open_ladders.required_checks(pool.weaknesses, self._surveyed.survey, pool.aim)
        due = {name: kind for name, kind in self._kinds.items() if name not in self._written}
        for name in checks.keys() - self._written.keys():
            if pool.allowance.take(_REPLAYS_TO_CERTIFY):
                due[name] = checks[name]
        self._written |= due
        await together(self._certify(certifier, name, kind) for name, kind in due.items())
        for name in sorted(self._without_a_milder):
            if pool.ladders[name].defeats_the_agent and pool.allowance.take(_REPLAYS_TO_CERTIFY):
                self._without_a_milder.remove(name)
                await self._add_milder(certifier, pool.ladders[name])

    def _is_survey_due(self) -> bool:
        pool = self._pool
        if self._surveyed is None:
            return pool.bare.too_easy >= (0.01 if pool.is_offline else _MASTERED_TO_BEGIN)
        return self._has_new_tools() and pool.allowance.take(0, _REPLAYS_TO_SURVEY)

    def _has_new_tools(self) -> bool:
        """Whether successes have since made changes that no perturbation could know of."""
        pool = self._pool
        tools = _tools_in(list(pool.observed.values())) - self._surveyed_tools
        return bool(self._surveyed) and any(pool.usage.writes(Action(tool)) for tool in tools)

    def _sample(self) -> list[TaskRecord]:
        """Tasks whose passing plays show the most of the environment, each with a few of them."""
        pool, sample, shown = self._pool, list[TaskRecord](), set[str]()
        has_files = any(issubclass(kind, Designed) for kind in self._kinds.values())
        most = _TASKS_SURVEYED_FOR_FILES if has_files else _TASKS_SURVEYED
        most = _TASKS_SURVEYED_OFFLINE if pool.is_offline else most
        left = [record for record in pool.observed.values() if passing_traces(record)]
        while left and len(sample) < most:
            best = max(left, key=lambda r: (len(_shown_by(r) - shown), r.bare.tally.rate))
            left.remove(best)
            shown |= _shown_by(best)
            sample.append(with_few_wins(best))
        return sample

    async def _certify(
        self, certifier: PerturbationCertifier, name: str, kind: type[Perturbation]
    ) -> None:
        if issubclass(kind, Designed):
            return await self.designs.add(kind, certifier)
        pool, trained = self._pool, [*kind.weaknesses] or [kind.name]
        wanted = pool.aim.names if pool.aim else [*(w.name for w in pool.weaknesses), trained[0]]
        if not (weakness := next((each for each in wanted if each in trained), None)):
            return None
        certified = await certifier.certify(kind, 1)
        ladder = open_ladders.perturbation_ladder(name, weakness, certified)
        tools = pool.aim.tools if pool.aim else ()
        if ladder and (not tools or any(tool in str(ladder.rungs[0].layers) for tool in tools)):
            if await self.put(ladder):
                self._without_a_milder.add(name)
        elif certified.unsound:
            pool.decisions.add("rejected", "", None, f"{name}: {certified.unsound}")
        return None

    async def _add_milder(self, certifier: PerturbationCertifier, ladder: OpenLadder) -> None:
        top = ladder.rungs[0]
        certified = await certifier.certify(self._written[ladder.name], _MILD)
        mild = open_ladders.perturbation_ladder(ladder.name, top.weakness, certified)
        if mild and mild.rungs[0].key != top.key:
            description = f"{top.description} This is a milder form."
            rung = replace(mild.rungs[0], strength=open_ladders.MILDER, description=description)
            ladder.rungs.insert(1, rung)

    async def _write_hints(self) -> None:
        """Offline, each task that needs a hint gets its own, so these serve only other tasks."""
        pool = self._pool
        if pool.weaknesses is self._advised_by:
            return
        self._advised_by = pool.weaknesses
        hard = [r for r in pool.observed.values() if r.bare.finding == "too-hard"]
        hard = [record for record in hard if not record.is_navigated]
        advice = hints.advice_for(hard, pool.usage) if len(hard) >= _FEWEST_TASKS_FOR_A_HINT else []
        advice = [each for each in advice if not pool.aim or each.weakness in pool.aim.names]
        # The rungs stay while they cover the commonest mistakes, so that their groups add up.
        if not set(advice[: hints.MOST_HINTS // 2]) <= set(self._advice):
            self._advice, rungs = advice, hints.hint_rungs(advice)
            await self.put(OpenLadder(name="hint", rungs=rungs, suits=("too-hard",)))

    async def _write_own(self) -> None:
        pool = self._pool
        weakness = pool.options.weakness or pool.brief(TaskRecord("", 0)).likeliest_weakness
        wanted = {ladder.name: ladder for ladder in pool.steering.own_ladders(weakness)}
        for name in [n for n, own in pool.ladders.items() if own.is_own and n not in wanted]:
            del pool.ladders[name]
        for name, new in wanted.items():
            ladder = pool.ladders.setdefault(name, new)
            ladder.is_own, ladder.suits, ladder.tasks = True, new.suits, new.tasks
            is_general = not (ladder.tasks or ladder.rungs[0].holds_a_tasks_actions)
            if is_general and ladder.state != "retired" and not ladder.is_open:
                await self._open(ladder)
            if pending := self._to_confirm.pop(name, None):
                await self._confirm(ladder, *pending)

    async def _open(self, ladder: OpenLadder) -> None:
        """Asks an operator's harness for its certificate, on a few tasks that it is meant for."""
        pool, top = self._pool, ladder.rungs[0]
        meant = (r for r in pool.observed.values() if r.bare.finding in ladder.suits)
        sample = [record for record in meant if record.task not in ladder.skipped]
        sample = sorted(sample, key=lambda r: not r.bare.tally.wins)[:_TASKS_SURVEYED]
        if not (sample and pool.permits(top) and pool.allowance.take(_REPLAYS_TO_CERTIFY)):
            return None
        for record in sample:
            careful = await self._coping(record, top)
            candidate = replace(top, solution=careful.actions if careful.success else [])
            variant = await pool.screener.screen(pool.brief(record), candidate)
            if variant.finding in _UNSOUND:
                return None if pool.is_offline else ladder.retire(variant.reason)
            if variant.finding == "unfinished":
                ladder.is_open = True
            elif not pool.is_offline:
                ladder.skipped[record.task] = None
            if variant.certified:
                ladder.certificate = "A careful play passes."
                await self._add_easier(ladder, record, careful)
        return await self._add_easier(ladder, sample[0], Play())

    async def _coping(self, record: TaskRecord, candidate: Candidate) -> Play:
        runner, actions = self._pool.runner, fullest_pass(record)
        try:
            if actions and runner.info.replay != "never" and not candidate.has("stage", "chain"):
                replayer = TaskReplayer(runner, record.task, record.seed)
                return await replayer.play(open_ladders.coping(actions), candidate.layers)
        except (Fault, RequestError) as error:  # The certificate will say what is wrong.
            if isinstance(error, Fault) and is_outage(error):
                raise
        return Play()

    async def _add_easier(self, ladder: OpenLadder, record: TaskRecord, winner: Play) -> None:
        """Gives an operator's trouble its strengths: a milder form, and hints from a winner."""
        pool, top = self._pool, ladder.rungs[0]
        if record.bare.finding == "too-hard" or not ladder.is_open:
            return
        survey = (
            self._surveyed.survey if self._surveyed else Survey(env=pool.runner.info, samples=[])
        )
        advice = (
            open_ladders.advice_from(winner, fullest_pass(record), survey) if winner.success else []
        )
        known = {rung.strength for rung in ladder.rungs}
        rungs = filter(None, [open_ladders.milder(top), *open_ladders.with_hints(top, advice)])
        ladder.rungs += await self._valid([rung for rung in rungs if rung.strength not in known])
        ladder.rungs.sort(key=lambda rung: -rung.strength)

    async def _confirm(self, ladder: OpenLadder, rung: Candidate, group: Group) -> None:
        pool = self._pool
        self._confirmed.add(ladder.name)
        record = pool.observed.get(group.task)
        record = (
            record if record and record.seed == group.seed else TaskRecord(group.task, group.seed)
        )
        variant = HarnessedVariant(rung, list(group.traces), certified=bool(ladder.certificate))
        await pool.screener.confirm(pool.brief(record), variant)
        if variant.finding == "unsound":
            return ladder.retire(variant.reason)
        winner = min((t for t in group.scored if t.success), key=lambda trace: len(trace.turns))
        return await self._add_easier(ladder, record, Play.of_trace(winner))

    async def put(self, new: OpenLadder) -> bool:
        """A ladder that is written anew keeps its results, and stays retired if it is the same."""
        pool = self._pool
        if not (rungs := await self._valid(new.rungs)) or rungs[0] is not new.rungs[0]:
            return False
        old = pool.ladders.setdefault(new.name, new)
        if old.rungs[0].key != rungs[0].key and old.state == "retired":
            pool.ladders[new.name] = old = new
        old.rungs, old.certificate, old.skipped = rungs, new.certificate, new.skipped
        old.is_open = True
        return True

    async def _valid(self, rungs: Sequence[Candidate]) -> list[Candidate]:
        """Those that `--allow` and the proxy take. A ban may be lifted, and so does not count."""
        valid = []
        for rung in filter(self._pool.allows, rungs):
            with contextlib.suppress(RequestError):
                await self._pool.runner.install(rung)
                valid.append(rung)
        return valid


def _shown_by(record: TaskRecord) -> set[str]:
    """The tools that its passing plays call, and those that they try again, as after an error."""
    plays = [trace.play for trace in passing_traces(record)[:WINS_SURVEYED]]
    again = (f"{a.tool} again" for play in plays for a, b in itertools.pairwise(play) if a == b)
    return {*(action.tool for play in plays for action in play), *again}


def _tools_in(records: Sequence[TaskRecord]) -> set[str]:
    """Those that the agent's bare successes call."""
    wins = (trace for record in records for trace in record.bare.scored if trace.success)
    return {turn.action.tool for trace in wins for turn in trace.turns if turn.acted}
