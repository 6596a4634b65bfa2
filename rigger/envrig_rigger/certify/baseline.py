"""What one task does with no harness, as far as a designer's plays must be held against it."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from envrig import Action, AsyncEpisode
from envrig.protocol.arguments import argument_problem
from envrig.schemas import members
from envrig_rigger.certify.fairness import Pairs, pairs_in
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import (
    EpisodeScript,
    ReactiveScript,
    Script,
    TaskReplayer,
    answered,
    begin,
)
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.observe.provenance import tokens_in


@dataclass(frozen=True)
class Baseline:
    """Found once for a task, and used for every draft.

    Attributes:
        checks: Calls that do the passing play no harm, one for each route.
        absent: The pairs of words with which its reads answer about things that do not exist.
    """

    survey: Survey
    checks: Sequence[Action]
    absent: Pairs

    @classmethod
    async def of(cls, sample: Sample, survey: Survey, replayer: TaskReplayer) -> Self:
        empty, actions = cls(survey, (), set()), sample.play.actions

        async def harmless(calls: list[Action]) -> list[Action]:
            checking = with_checks(actions, calls, empty.usual_places(sample.play))
            if not calls or (await replayer.play(checking)).success:
                return calls
            parts = halves(calls) if calls[1:] else ()
            return [call for part in parts for call in await harmless(part)]

        by_route = {survey.route(call): call for call in reversed([*_reads(sample, survey)])}
        checks = await harmless(list(by_route.values()))
        return replace(empty, checks=checks, absent=await empty._absent(sample.play, replayer))

    def usual_places(self, play: Play) -> tuple[int, ...]:
        """The numbers of the calls before its first write, and before its end."""
        offered, end = (
            {tool.name for tool in self.survey.env.tools},
            len(play.calls) - play.terminated,
        )
        writes = (
            n for n, a in enumerate(play.actions) if a.tool in offered and self.survey.writes(a)
        )
        return tuple(sorted({next(writes, end), end}))

    def values(self, action: Action) -> list[str]:
        """The words, numbers and paths in its arguments, less any command's name."""
        texts = (str(v) for v in action.args.values() if type(v) in (str, int, float))
        tokens = [token[0] for text in texts for token in tokens_in(text)]
        return tokens[bool(self.survey.route(action).command) :]

    async def _absent(self, play: Play, replayer: TaskReplayer) -> Pairs:
        """A search may still find something if only one of its words is wrong."""
        reads = {self.survey.route(a): a for a in play.actions if not self.survey.writes(a)}
        values = {read: self.values(read) for read in reads.values()}
        asked = {(r, tuple(own[cut:])) for r, own in values.items() if own for cut in (-1, 0)}
        pairs: set[tuple[str, str]] = set()
        for read, wrong in asked:
            # The calls before it may be what makes the read possible.
            before = play.actions[: play.actions.index(read)]
            asking = await replayer.play([*before, with_others(read, wrong)], verify=False)
            for call in asking.calls[len(before) :]:
                text = call.text
                for value in wrong:
                    text = text.replace(_another(value), value)
                pairs |= pairs_in(text)
        return pairs


def with_checks(script: Script, checks: Sequence[Action], places: Sequence[int]) -> EpisodeScript:
    """It makes the checks after so many of the script's calls, and the script does not see them."""

    def checking(episode: AsyncEpisode) -> ReactiveScript:
        with contextlib.closing(begin(script, episode)) as actions:
            action = next(actions, None)
            for made in itertools.count():
                for check in checks if made in places else ():
                    _ = yield check
                if action is None:
                    return
                action = answered(actions, (yield action))

    return checking


def with_others(action: Action, values: Sequence[str]) -> Action:
    """The call with a slightly different value in the place of each of these."""
    wrong = {value.lower() for value in values}

    def changed(argument: object) -> object:
        if isinstance(argument, dict):
            return {key: changed(item) for key, item in argument.items()}
        if isinstance(argument, list):
            return list(map(changed, argument))
        if isinstance(argument, str):
            found = [t for t in tokens_in(argument) if t[0].lower() in wrong]
            for token in reversed(found):
                argument = argument[: token.start()] + _another(token[0]) + argument[token.end() :]
        elif isinstance(argument, int | float) and wrong & {str(argument), f"{argument:g}"}:
            return argument + 1
        return argument

    return Action(action.tool, {name: changed(each) for name, each in action.args.items()})


def halves(calls: Sequence[Action]) -> tuple[list[Action], list[Action]]:
    return list(calls[: len(calls) // 2]), list(calls[len(calls) // 2 :])


def _another(value: str) -> str:
    last = value[-1]
    return value[:-1] + (str((int(last) + 5) % 10) if last.isdecimal() else "qz"[last in "qQ"])


def _reads(sample: Sample, survey: Survey) -> Iterator[Action]:
    """The agent's own, and then each tool that may be one, with values from the passing play."""
    plays = (sample.play, *sample.others, *sample.failures)
    made = [call.action for play in plays for call in play.calls if not call.invalid]
    barred = {*survey.write_routes, *survey.endings}

    def is_open(action: Action) -> bool:
        may_read = survey.tool(action.tool).read_only is not False
        return may_read and survey.route(action) not in barred

    yield from filter(is_open, made)
    used = {name: value for action in sample.play.actions for name, value in action.args.items()}
    for tool in (tool for tool in survey.env.tools if tool.name not in survey.commands):
        needs = members.required(tool.parameters)
        by_name = {name: used[name] for name in needs if name in used}
        # One tool may call `id` what another calls `order_id`.
        for args in itertools.chain([by_name], (dict.fromkeys(needs, v) for v in used.values())):
            if is_open(Action(tool.name, args)) and not argument_problem(tool.parameters, args):
                yield Action(tool.name, args)
                break
