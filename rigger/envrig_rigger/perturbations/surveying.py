"""Makes the survey: leaves calls out and repeats them, and asks the verifier if that matters.

A call writes if its tool says so by `read_only`, or if a passing play fails without it. A tool that
no play uses counts as writing. In a shell, only a command's first word is looked at, so `cd src &&
make` counts as `cd`.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from envrig import EnvironmentInfo
from envrig.schemas import members
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.provenance import mentions, values_in, words_in
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.read_backs import ReadBackFinder
from envrig_rigger.support.concurrency import together

# A write may happen not to matter in one task, so a route is tried in a few.
_TASKS_FOR_A_ROUTE = 3
_MOST_REPEATS_IN_A_TASK = 8
_LONGEST_ERROR = 300


async def make_survey(
    env: EnvironmentInfo, samples: Sequence[Sample], replayers: Mapping[str, TaskReplayer] | None
) -> Survey:
    """With no replayers, it holds only what the tools say of themselves."""
    declared = frozenset(Route(tool.name) for tool in env.tools if tool.read_only)
    survey = Survey(env=env, samples=samples, reads=declared)
    if replayers is not None:
        survey = await _with_reads(survey, replayers)
        harms = await together(_unrepeatable(s, survey, replayers[s.task]) for s in samples)
        # One task after another, so that each profits from the last, and every run agrees.
        finder = ReadBackFinder(survey)
        read_backs = [await finder.find(sample.play, replayers[sample.task]) for sample in samples]
        samples = [
            dataclasses.replace(sample, read_backs=reads, unrepeatable=routes)
            for sample, reads, routes in zip(samples, read_backs, harms, strict=True)
        ]
        survey = dataclasses.replace(survey, samples=samples)
    return dataclasses.replace(survey, own_error=_own_error(survey))


async def _with_reads(survey: Survey, replayers: Mapping[str, TaskReplayer]) -> Survey:
    """A tool takes commands if it does all the work, or its first word tells the needed calls."""
    survey = dataclasses.replace(survey, commands=dict(_may_take_commands(survey)))
    unsure = [r for r in survey.routes if r.argument or survey.tool(r.tool).read_only is None]
    answers = await together(_is_needed(route, survey, replayers) for route in unsure)
    needed = set(itertools.compress(unsure, answers))
    reads = {route for route in unsure if route not in needed}
    writing = {route.tool for route in needed}
    commands = {r.tool: r.argument for r in reads if r.argument and r.tool in writing}
    working = [route for route in survey.routes if route.tool in writing]
    if len({route.tool for route in working if route.argument or route not in survey.endings}) == 1:
        commands |= {route.tool: route.argument for route in working if route.argument}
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


async def _is_needed(route: Route, survey: Survey, replayers: Mapping[str, TaskReplayer]) -> bool:
    """Whether some passing play fails without its calls."""
    users = (s for s in survey.samples if route in map(survey.route, s.play.actions))
    for sample in itertools.islice(users, _TASKS_FOR_A_ROUTE):
        rest = [action for action in sample.play.actions if survey.route(action) != route]
        if not (await replayers[sample.task].play(rest)).success:
            return True
    return False


async def _unrepeatable(sample: Sample, survey: Survey, replayer: TaskReplayer) -> list[Route]:
    actions, found = sample.play.actions, []
    routes = list(map(survey.route, actions))
    for route in [route for route in survey.write_routes if route in routes][
        :_MOST_REPEATS_IN_A_TASK
    ]:
        first = routes.index(route)
        repeated = await replayer.play([*actions[: first + 1], *actions[first:]])
        # A failure for want of that one step says nothing of the repeat.
        if repeated.success is False and (sample.play.truncated or not repeated.truncated):
            found.append(route)
    return found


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
