"""Makes the survey: leaves calls out and repeats them, and asks the verifier if that matters."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from envrig import Action, EnvironmentInfo
from envrig.schemas import members
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.observe.provenance import mentions, values_in, words_in
from envrig_rigger.perturbations.read_backs import ReadBackFinder
from envrig_rigger.perturbations.survey import Route, Sample, Survey
from envrig_rigger.support.concurrency import together

# A write may happen not to matter in one task, so a route is tried in a few.
_TASKS_FOR_A_ROUTE = 3
_LONGEST_ERROR = 300


async def make_survey(
    env: EnvironmentInfo, samples: Sequence[Sample], replayers: Mapping[str, TaskReplayer] | None
) -> Survey:
    """With no replayers, it holds only what the tools say of themselves."""
    declared = frozenset(Route(tool.name) for tool in env.tools if tool.read_only)
    survey = Survey(env=env, samples=samples, reads=declared)
    if replayers is not None:
        survey = await _with_reads(survey, replayers)
        unrepeatable = await _harmed_by(_repeated, survey.write_routes, survey, replayers)
        finder = ReadBackFinder(survey)
        samples = [
            dataclasses.replace(s, read_backs=await finder.find(s.play, replayers[s.task]))
            for s in samples
        ]
        survey = dataclasses.replace(survey, samples=samples, unrepeatable=unrepeatable)
    return dataclasses.replace(survey, own_error=_own_error(survey))


async def _with_reads(survey: Survey, replayers: Mapping[str, TaskReplayer]) -> Survey:
    """A tool takes commands if the first word tells calls that matter from calls that do not."""
    survey = dataclasses.replace(survey, commands=dict(_may_take_commands(survey)))
    unsure = [r for r in survey.routes if r.argument or survey.tool(r.tool).read_only is None]
    needed = await _harmed_by(_left_out, unsure, survey, replayers)
    reads = {route for route in unsure if route not in needed}
    writing = {route.tool for route in needed}
    commands = {r.tool: r.argument for r in reads if r.argument and r.tool in writing}
    known = {r if r.tool in commands else Route(r.tool) for r in reads}
    known -= {Route(tool.name) for tool in survey.env.tools if tool.read_only is False}
    return dataclasses.replace(survey, commands=commands, reads=survey.reads | known)


def _may_take_commands(survey: Survey) -> Iterator[tuple[str, str]]:
    """Each tool whose first argument is one of a list, or whose only one has several words."""
    plays = (sample.play for sample in survey.samples)
    calls = [
        action for play in plays for action in play.actions[: len(play.calls) - play.terminated]
    ]
    for tool in survey.env.tools:
        properties = members.properties(tool.parameters)
        name, *more = members.required(tool.parameters) or list(properties)[:1] or [""]
        texts = [a.args.get(name) for a in calls if a.tool == tool.name]
        is_listed = isinstance(schema := properties.get(name), dict) and "enum" in schema
        has_words = not more and any(isinstance(t, str) and t.split()[1:] for t in texts)
        if texts and not tool.read_only and (is_listed or has_words):
            yield tool.name, name


async def _harmed_by(
    edit: Callable[[list[Action], list[int]], list[Action]],
    routes: Sequence[Route],
    survey: Survey,
    replayers: Mapping[str, TaskReplayer],
) -> frozenset[Route]:
    """The routes for which some passing play fails, once their calls are edited."""

    async def is_harmed(route: Route) -> bool:
        tries = 0
        for sample in survey.samples:
            actions = sample.play.actions
            if places := [n for n, action in enumerate(actions) if survey.route(action) == route]:
                edited = await replayers[sample.task].play(edit(actions, places))
                if not (edited.success or edited.truncated):
                    return True
                if (tries := tries + 1) == _TASKS_FOR_A_ROUTE:
                    break
        return False

    return frozenset(itertools.compress(routes, await together(map(is_harmed, routes))))


def _left_out(actions: list[Action], places: list[int]) -> list[Action]:
    return [action for place, action in enumerate(actions) if place not in places]


def _repeated(actions: list[Action], places: list[int]) -> list[Action]:
    return [*actions[: places[0] + 1], *actions[places[0] :]]


def _own_error(survey: Survey) -> str:
    """A write's result that passing plays always answer by trying again, and failures never do."""
    errors, doubtful = Counter[str](), set[str]()
    for sample in survey.samples:
        for play in [sample.play, *sample.others]:
            errors.update(_results_tried_again(play, survey))
            doubtful.update(call.text for call in play.final_tries)
        for failure in sample.failures:
            doubtful.update(_results_tried_again(failure, survey))
    return next((text for text, _ in errors.most_common() if text not in doubtful), "")


def _results_tried_again(play: Play, survey: Survey) -> Iterator[str]:
    """Only those that are unlike the next result, and that would suit any other call too."""
    for call, again in itertools.pairwise(() if play.has_choices else play.calls):
        if call.action != again.action or call.invalid or not survey.writes(call.action):
            continue
        words = {word for word in words_in(call.text) if not word.isdigit()}
        own = [call.action.tool.lower(), *values_in(call.action.args)]
        is_general = not any(mentions(call.text.lower(), value) for value in own)
        is_unlike = 2 * len(words - set(words_in(again.text))) > len(words)
        if is_general and is_unlike and len(call.text) <= _LONGEST_ERROR:
            yield call.text
