"""Fits logs to the environment that will replay them.

The user's answers come from the log, so the environment needs no model to play the user. If no tool
takes the agent's messages, they are left out of replays, and do not count as steps.
"""

import dataclasses

from envrig import SetupError, Tool
from envrig.errors import suggest
from envrig.schemas import members
from envrig_rigger.diagnose.proving import Prover
from envrig_rigger.logs.episode import RESPOND, LoggedEpisode, LoggedStep, play_of
from envrig_rigger.logs.reading import Logs
from envrig_rigger.observe.routes import Route
from envrig_rigger.observe.traces import digest
from envrig_rigger.play.replays import Replayer
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.records import TaskRecord
from envrig_rigger.support.concurrency import together

_PLAYS_TRIED = 3


async def message_tool(
    logs: Logs,
    runner: EpisodeRunner,
    tasks: set[str],
    named: str | None,
) -> Route | None:
    """The tool that takes the agent's messages: the one with which logged successes pass again.

    Where that does not tell, it is `respond`, or else there is none. Raises SetupError.
    """
    routes = {tool.name: route for tool in runner.info.tools if (route := _for_text(tool))}
    if named and named not in routes:
        problem = f"{runner.info.name} has no tool {named!r} that takes just one text"
        raise SetupError(f"{problem}; {suggest(named, routes)}")
    called = {step.call.tool for episode in logs.episodes for step in episode.steps if step.call}
    options = [routes[named]] if named else [None, *(routes[n] for n in routes if n not in called)]
    options.sort(key=lambda route: not (route and route.tool == RESPOND.tool))
    plays = _passing_plays(logs, tasks)

    async def passes(speaks: Route | None) -> int:
        replays = (
            Replayer(runner, TaskRecord(episode.task, episode.seed)).verdict(play_of(steps, speaks))
            for episode, steps in plays
        )
        return sum(map(bool, await together(replays)))

    results: dict[Route | None, int] = {}
    for option in options:
        results[option] = await passes(option)
        if results[option] == len(plays):
            break
    return max(results, key=results.__getitem__)


async def end_as_replayed(record: TaskRecord, prover: Prover) -> None:
    """A log does not say which step ended its episode, and may go on after that step."""
    for place, trace in enumerate(record.bare.traces):
        if trace.success is False and digest(trace.play) not in record.repairs:
            outcome = await prover.replayer(record).outcome(trace.play)
            if outcome.success is False:
                record.bare.traces[place] = dataclasses.replace(
                    trace,
                    turns=trace.turns[: outcome.steps],
                    terminated=outcome.terminated,
                    truncated=outcome.truncated,
                )


def _for_text(tool: Tool) -> Route | None:
    properties = members.properties(tool.parameters)
    names = members.required(tool.parameters) or list(properties)
    schema = properties.get(names[0]) if len(names) == 1 else None
    is_text = isinstance(schema, dict) and schema.get("type", "string") == "string"
    return Route(tool.name, names[0]) if is_text else None


def _passing_plays(logs: Logs, tasks: set[str]) -> list[tuple[LoggedEpisode, list[LoggedStep]]]:
    """A reference that says something shows best which tool that takes."""
    episodes = [episode for episode in logs.episodes if episode.task in tasks]
    saying = [(e, e.reference) for e in episodes if e.reference and not e.reference[-1].call]
    successes = {e.task: (e, e.steps) for e in episodes if e.reward >= logs.passing_reward}
    return [*saying[:1], *successes.values()][:_PLAYS_TRIED]
