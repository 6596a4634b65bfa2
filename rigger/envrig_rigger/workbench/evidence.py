"""What is known of the agent before a designer begins: its bare rollouts, and their survey."""

import json
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from envrig import Action, SetupError
from envrig_rigger.certify.survey import Survey
from envrig_rigger.diagnose.weaknesses import Weakness, diagnose
from envrig_rigger.perturbations.catalog import BUILT_IN
from envrig_rigger.perturbations.certifying import PerturbationCertifier
from envrig_rigger.perturbations.sampling import survey_tasks, with_few_wins
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.solutions.files import SolutionFile
from envrig_rigger.support.journal import Journal
from envrig_rigger.workbench.episodes import Episode
from envrig_rigger.workbench.pages import data

TASKS_CERTIFIED = 12
_MOST_EXAMPLES = 5


@dataclass(frozen=True)
class Evidence:
    """Of training tasks alone.

    Attributes:
        records: By task.
        episodes: The bare rollouts, by the `id()` of their traces.
        survey: Of the tasks on which drafts are certified.
    """

    records: dict[str, TaskRecord]
    episodes: dict[int, Episode]
    weaknesses: list[Weakness]
    survey: Survey
    certifier: PerturbationCertifier

    @classmethod
    async def of(
        cls,
        runner: EpisodeRunner,
        journal: Journal,
        played: Iterable[TaskRecord],
        solutions: SolutionFile | None,
    ) -> Self:
        """Raises SetupError if no harness could be certified."""
        info = runner.info
        held_out = {
            task.id
            for split in info.splits
            if split.held_out
            for task in await runner.client.tasks(info.name, split.name)
        }
        records = {r.task: r for r in played if r.bare.scored and r.task not in held_out}
        likeliest = sorted(records.values(), key=lambda record: not record.bare.tally.wins)
        sample = list(map(with_few_wins, likeliest[:TASKS_CERTIFIED]))
        surveyed = await survey_tasks(runner, sample, solutions)
        if not surveyed.survey.samples:
            problem = "passed no training task" if records else "got no verdict on a training task"
            raise SetupError(f"the agent {problem}, and a designer needs a passing play")
        if not surveyed.by_replay:
            raise SetupError(f"{info.name} replays no passing play, so no draft can be certified")
        episodes = {
            id(trace): Episode.of_trace(trace, r.task, r.seed, f"rollout {n} with no harness", [])
            for r in records.values()
            for n, trace in enumerate(r.bare.traces, start=1)
        }
        weaknesses = [w for w in diagnose(list(records.values()), info.tools) if not w.harnessed]
        certifier = PerturbationCertifier(surveyed, runner, journal)
        return cls(records, episodes, weaknesses, surveyed.survey, certifier)

    def environment(self) -> Iterator[str]:
        info, certified = self.survey.env, {sample.task for sample in self.survey.samples}
        limit = f"Its step limit is {info.max_steps}." if info.max_steps else ""
        yield f"The environment is {info.name!r}. {limit} Its instructions and tools:"
        yield data(info.instructions)
        for tool in info.tools:
            yield data(f"{tool.name}: {tool.description} {_json(tool.parameters)}")
        if info.state_schema:
            yield f"The schema of a hook's `state`:\n{data(_json(info.state_schema))}"
        yield "The tasks, with the agent's successes. Drafts are certified on those with a star:"
        yield "; ".join(
            f"{task!r}{'*' * (task in certified)} {record.bare.tally}"
            for task, record in self.records.items()
        )

    def diagnosis(self) -> Iterator[str]:
        found = "show these weaknesses:" if self.weaknesses else "show no weakness."
        yield f"Its first rollouts, with no harness, {found}"
        for weakness in self.weaknesses:
            shown = [(self.episodes.get(id(t)), step) for t, step in weakness.steps_at_fault]
            examples = [e.id + f" at step {step}" * bool(step) for e, step in shown if e]
            yield f"{weakness.name}: {weakness.extent}. See {', '.join(examples[:_MOST_EXAMPLES])}."
            yield data(weakness.description)
        wins = [t for record in self.records.values() for t in record.bare.scored if t.success]
        yield from self._routes([trace.play for trace in wins])
        yield "envrig makes this trouble by itself, so look for other kinds:"
        yield from (f"{name}: {kind.description}" for name, kind in BUILT_IN.items())

    def _routes(self, wins: Sequence[Sequence[Action]]) -> Iterator[str]:
        survey = self.survey
        uses = Counter(route for win in wins for route in dict.fromkeys(map(survey.route, win)))
        if not uses:
            return
        yield f"The routes that it leans on, by how many of its {len(wins)} successes take them:"
        for route, number in uses.most_common():
            kind = "reads" if route in survey.reads else "writes"
            is_ending = route in survey.endings and route not in survey.write_routes
            yield data(f"{route.quoted} {'ends the task' if is_ending else kind}: {number}")
        used = {route.tool for route in uses}
        if unused := [tool.name for tool in survey.env.tools if tool.name not in used]:
            yield f"The tools that no success calls:\n{data(', '.join(unused))}"
        lengths = sorted(map(len, wins))
        usual = statistics.median_low(lengths)
        yield f"Its successes take from {lengths[0]} to {lengths[-1]} steps, and usually {usual}."


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
