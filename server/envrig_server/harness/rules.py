"""A Contract's rules, compiled: what each matches, and what it does to an action or observation."""

import sys
import time
from collections.abc import Callable, Sequence

from envrig import Fault
from envrig.harness import schema
from envrig.harness.fields import GROUP_REFERENCE, compile_pattern
from envrig.protocol import json_fields
from envrig.protocol.limits import Limits
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.actions import ParsedAction
from envrig_server.harness.defaults import Defaults
from envrig_server.harness.stage import encode
from envrig_server.harness.tools import ToolSet
from envrig_server.harness.work import MATCH_OR_CHOICE, VALUE, Job, json_work

# A search may read far past the match that it gives, and RE2 does not say how far. So a `replace`
# can take quadratic time that no count shows, as `a*b|a` does in a long row of a's.
_BACKSTOP_CPU_SECONDS = 10.0
# RE2 copies the groups' places as it follows each branch, and this many cost an instruction.
_GROUPS_FOR_AN_INSTRUCTION = 32


class Pattern:
    """A compiled pattern, and the work of searching a byte with it."""

    def __init__(self, source: str) -> None:
        self.compiled = compile_pattern(source)
        copies = 1 + self.compiled.groups // _GROUPS_FOR_AN_INSTRUCTION
        self.size: int = self.compiled.programsize * copies

    def work(self, text: str) -> int:
        return self.size * (len(text) if text.isascii() else len(text.encode()))

    def is_in(self, text: str) -> Job[bool]:
        yield VALUE + self.work(text)
        return self.compiled.search(text) is not None


class Matcher:
    """Tests an action's tool and arguments against one condition of a rule."""

    def __init__(self, spec: schema.Match) -> None:
        self.needs_action = bool(spec.tool or spec.args)
        self._tools = frozenset(spec.tools)
        self.args = {name: Pattern(pattern) for name, pattern in spec.args.items()}

    def matches(self, parsed: ParsedAction) -> Job[bool]:
        if self._tools and parsed.tool not in self._tools:
            return False
        for name, pattern in self.args.items():
            if name not in parsed.args:
                return False
            if not (yield from pattern.is_in(json_fields.as_text(parsed.args[name]))):
                return False
        return True


class CompiledRule:
    """One rule with its patterns compiled. It keeps no state, so that episodes can share it."""

    def __init__(self, spec: schema.Rule, location: str, limits: Limits) -> None:
        when = spec.when
        self.spec = spec
        self.location = location
        self.effect = spec.effect
        # A tool is hidden before there is an action to match.
        self.action = Matcher(schema.Match() if self.effect in schema.TOOL_EFFECTS else when)
        self.after = Matcher(when.after) if when.after else None
        self.unless_after = Matcher(when.unless_after) if when.unless_after else None
        self.text = None if when.observation is None else Pattern(when.observation)
        self.only_edits_the_end = self.effect in ("append", "truncate") and self.text is None
        self.value = getattr(spec, self.effect)
        self.first_step = when.from_step or 0
        self.last_step = sys.maxsize if when.until_step is None else when.until_step
        self.times, self.probability = spec.times, spec.probability
        limited = when.model_fields_set - {"tool", "args"} or spec.given("times", "probability")
        self.always_holds = not limited
        """Whether its only condition is on the action."""
        self.follow_ups = [encode(action) for action in spec.follow_with or []]
        pattern = spec.replace.pattern if spec.replace else spec.hide_choices
        self._pattern = None if pattern is None else Pattern(pattern)
        self._limits = limits

    def rewrite(self, action: ParsedAction) -> bytes:
        rewrite = self.spec.rewrite
        assert rewrite is not None
        args_json = action.args_json if rewrite.args is None else json_fields.dump(rewrite.args)
        return pb.Action(tool=rewrite.tool or action.tool, args_json=args_json).SerializeToString()

    def edit(self, observation: pb.Observation, tools: ToolSet) -> Job[bool]:
        """Applies this rule's effect in place, and says whether that changed anything."""
        if self.effect == "hide_choices":
            return self._hide_choices(observation, tools)
        if self.effect == "drop_data":
            return self._drop_data(observation)
        return self._edit_text(observation)

    def edit_end(self, text: str) -> str:
        """For `append` and `truncate`."""
        if (line := self.spec.append) is None:
            return text[: self.spec.truncate]
        return f"{text}\n{line}" if text and line else text or line

    def _edit_text(self, observation: pb.Observation) -> Job[bool]:
        spec, before = self.spec, observation.text
        yield len(before)
        if spec.replace:
            text = yield from self._replace(before, spec.replace.replacement)
        else:
            text = self.edit_end(before)
        if changed := text != before:
            observation.text = text
        return changed

    def _replace(self, text: str, template: str) -> Job[str]:
        assert self._pattern is not None
        yield self._pattern.work(text) + len(template)
        parts = _parts_of(template)
        work = MATCH_OR_CHOICE + VALUE * (self._pattern.compiled.groups + len(parts) - 1)
        matches = self._pattern.compiled.finditer(text)
        # Counted as it grows, since a few rules that each multiply the text could fill the memory.
        room, seconds_left = self._limits.message_bytes - len(text), _BACKSTOP_CPU_SECONDS
        pieces, end = list[str](), 0
        while True:
            began = time.thread_time()
            if (match := next(matches, None)) is None:
                return "".join([*pieces, text[end:]])
            if (seconds_left := seconds_left - (time.thread_time() - began)) < 0:
                cause = f"its searches took over {_BACKSTOP_CPU_SECONDS:g} s of CPU"
                raise Fault("harness", f"{self.location}: {cause}; bound the pattern's repeats")
            yield work
            pieces.append(text[end : match.start()])
            end = match.end()
            room += end - match.start()
            for part in parts:
                pieces.append(part if isinstance(part, str) else match.group(part) or "")
                if (room := room - len(pieces[-1])) < 0:
                    cause = "its text is over the limit message_bytes"
                    raise Fault("harness", f"{self.location}: {cause}")

    def _drop_data(self, observation: pb.Observation) -> Job[bool]:
        keys = self.spec.drop_data or ()
        yield json_work(observation.data_json) + VALUE * len(keys)
        data = json_fields.load(observation.data_json)
        for key in (dropped := data.keys() & keys):
            del data[key]
        if dropped:
            observation.data_json = json_fields.dump(data)
        return bool(dropped)

    def _hide_choices(self, observation: pb.Observation, tools: ToolSet) -> Job[bool]:
        kept = []
        for choice in observation.choices:
            if not (yield from self._hides(choice, tools)):
                kept.append(choice)
        return _keep_choices(observation, kept)

    def _hides(self, choice: pb.Action, tools: ToolSet) -> Job[bool]:
        assert self._pattern is not None
        yield MATCH_OR_CHOICE + json_work(choice.args_json)
        args = Defaults.of(choice.tool, tools).fill(json_fields.load(choice.args_json))
        for text in [choice.tool, *map(json_fields.as_text, args.values())]:
            if (yield from self._pattern.is_in(text)):
                return True
        return False


def drop_choices(observation: pb.Observation, is_unwanted: Callable[[pb.Action], bool]) -> None:
    _keep_choices(observation, [c for c in observation.choices if not is_unwanted(c)])


def _keep_choices(observation: pb.Observation, kept: Sequence[pb.Action]) -> bool:
    """Says whether that dropped any."""
    if dropped := len(kept) < len(observation.choices):
        del observation.choices[:]
        observation.choices.extend(kept)
    return dropped


def _parts_of(template: str) -> list[str | int]:
    """A replacement's plain texts, and the numbers of the groups between them."""
    parts = enumerate(GROUP_REFERENCE.split(template))
    return [int(part) if index % 2 and part != "\\" else part for index, part in parts if part]
