"""Finds the read by which an agent can tell whether a write went through.

Such a read answers differently before and after the write, and takes only values that the agent has
used. What changes between two reads in a row, such as a time stamp, is ignored.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from envrig import Action
from envrig.protocol.arguments import argument_problem
from envrig.schemas import members
from envrig_rigger.certify.plays import Play
from envrig_rigger.certify.replays import TaskReplayer
from envrig_rigger.certify.survey import Survey
from envrig_rigger.observe.provenance import values_in, words_in
from envrig_rigger.observe.routes import Route

_MOST_REPLAYS_FOR_A_TASK = 20
# A kind of read that has missed this often, and never told, is tried only where a play makes it.
_MOST_MISSES = 8
_WORD_OF_A_COMMAND = re.compile(r"[\w@./~-]+")


class ReadBackFinder:
    """Tries reads around each write. What told in one task is tried first in the next."""

    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._hits: Counter[tuple[Route, Route]] = Counter()
        self._misses: Counter[tuple[Route, Route]] = Counter()
        # An agent is not asked to call a tool that may end the task or change something.
        self._barred = {*survey.write_routes, *survey.endings}
        self._barred |= {Route(tool.name) for tool in survey.env.tools if tool.read_only is False}
        self._reads = set(survey.reads)
        # A read that several tasks make just so, such as `git status`, needs no value of this one.
        made = Counter(a for sample in survey.samples for a in dict.fromkeys(sample.play.actions))
        self._common_reads = [a for a, tasks in made.items() if tasks > 1 and not survey.writes(a)]

    async def find(self, play: Play, replayer: TaskReplayer) -> dict[Route, Action]:
        survey, found = self._survey, dict[Route, Action]()
        last_replay = replayer.count + _MOST_REPLAYS_FOR_A_TASK
        firsts: dict[Route, int] = {}
        for call in play.final_tries:
            firsts.setdefault(survey.route(call.action), play.calls.index(call))
        for write in (route for route in survey.write_routes if route in firsts):
            for read in self._likeliest_first(write, self._candidates(play, firsts[write])):
                pair = write, survey.route(read)
                if replayer.count >= last_replay:
                    return found
                is_hopeless = not self._hits[pair] and self._misses[pair] >= _MOST_MISSES
                if is_hopeless and read not in play.actions:
                    continue
                if await self._tells(read, play.actions, firsts[write], replayer):
                    self._hits[pair] += 1
                    found[write] = read
                    break
                self._misses[pair] += 1
        return found

    def _likeliest_first(self, write: Route, reads: Iterator[Action]) -> list[Action]:
        def rank(read: Action) -> tuple[int, int]:
            pair = write, self._survey.route(read)
            return -self._hits[pair], self._misses[pair]

        allowed = (read for read in reads if self._survey.route(read) not in self._barred)
        return sorted(dict.fromkeys(allowed), key=rank)

    def _candidates(self, play: Play, index: int) -> Iterator[Action]:
        """Calls that take only values which the agent has used by then."""
        survey, earlier = self._survey, play.actions[: index + 1]
        write, used = earlier[-1], {k: v for action in earlier for k, v in action.args.items()}
        plain = [tool for tool in survey.env.tools if tool.name not in survey.commands]
        required = {tool.name: members.required(tool.parameters) for tool in plain}
        for known in (write.args, used):
            for name, needs in required.items():
                if known.keys() >= set(needs):
                    yield Action(name, {key: known[key] for key in needs})
        yield from reversed(earlier)
        values = {value for action in earlier for value in values_in(action.args)}
        yield from (a for a in play.actions[index:] if values >= set(values_in(a.args)))
        # One tool may call `id` what another calls `order_id`.
        for tool, value in itertools.product(plain, _scalars(write.args)):
            args = dict.fromkeys(needs := required[tool.name], value)
            if len(needs) == 1 and not argument_problem(tool.parameters, args):
                yield Action(tool.name, args)
        yield from self._common_reads
        yield from self._commands(write)

    def _commands(self, write: Action) -> Iterator[Action]:
        """Each command that only reads, about what the write names: its last word, and any path."""
        words = _WORD_OF_A_COMMAND.findall(" ".join(map(str, _scalars(write.args))))
        things = [
            *(word for word in reversed(words) if "." in word or "/" in word),
            *words[-1:],
            "",
        ]
        reads = (r for r in self._survey.routes if r.argument and r in self._survey.reads)
        for thing, route in itertools.product(things, list(reads)):
            yield Action(route.tool, {route.argument: f"{route.command} {thing}".strip()})

    async def _tells(
        self, read: Action, actions: Sequence[Action], index: int, replayer: TaskReplayer
    ) -> bool:
        """Reads twice before the write, to learn what changes by itself, and once after it."""
        before, write, route = list(actions[:index]), actions[index], self._survey.route(read)
        probe = await replayer.play([*before, read, read, write, read], verify=False)
        if len(probe.calls) < index + 4:
            return False
        first, second, _, after = (words_in(call.text) for call in probe.calls[index:])
        if len(first) != len(second):
            return False
        unsteady = {
            a[0] for a, b in zip(_labelled(first), _labelled(second), strict=True) if a != b
        }
        old, new = (
            [w for label, w in _labelled(t) if label not in unsteady] for t in (second, after)
        )
        if old == new or not (read in before or _speaks_for_itself(old, new, write)):
            return False
        if route not in self._reads:
            checked = await replayer.play([*before, write, read, *actions[index + 1 :]])
            if not checked.success:
                return False
            self._reads.add(route)
        return True


def _speaks_for_itself(old: list[str], new: list[str], write: Action) -> bool:
    """Another balance says nothing to an agent that never saw the old one."""
    changed = (Counter(new) - Counter(old)) + (Counter(old) - Counter(new))
    named = {word for value in _scalars(write.args) for word in words_in(str(value))}
    return len(old) != len(new) or any(word in named or not word.isdigit() for word in changed)


def _labelled(words: list[str]) -> Iterator[tuple[str, str]]:
    """Each word, after the last one before it that has no digit: a time stamp after its key."""
    label = ""
    for word in words:
        yield label, word
        label = label if any(map(str.isdigit, word)) else word


def _scalars(args: dict[str, Any]) -> list[Any]:
    return [value for value in args.values() if isinstance(value, str | int | float)]
