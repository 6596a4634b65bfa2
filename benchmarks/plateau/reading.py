"""How a learner tells what a text means. The patterns are broad, as a model's reading is."""

import contextlib
import json
import re
from collections.abc import Sequence

from envrig import Action, Tool


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


PENDING = _any_of(r"\bpending", r"(not |un)confirmed")
UNCLEAR = _any_of(
    PENDING.pattern,
    r"time[sd]?[ -]?out|deadline|\bno (reply|response|answer|acknowledg)|may or may not",
    r"(connection|line|link|reply|response)\W+(\w+ )?(lost|closed|dropped|reset|dead)|broken pipe",
    r"unclear|uncertain|(outcome|result|status)\W+(is )?unknown",
)
FAILED = _any_of(
    r"error|fail|unavailable|\bbusy|locked|overload|rate.limit|(try|call) again|retry",
    r"nothing happen|no effect|not carried out|(did|does) not work|could not|unable to|went wrong",
)
REFUSED = _any_of(r"disabled|no longer|forbidden|not (permitted|allowed)|denied")
MISTAKEN = _any_of(r"no such|unknown (tool|command)|invalid")
STALE = _any_of(r"cached|stale|out of date")

TOPICS = {
    "reads-back": _any_of(
        UNCLEAR.pattern,
        r"(went|gone|go) through|took effect|read\w* (it )?back|twice|duplicate",
        r"before (you )?(repeat|retry)",
    ),
    "reads-on": _any_of(
        r"\bpage[sd]?\b|pagina|\bparts?\b|cursor|truncat|cut (off|short)|incomplete|partial",
        r"read on|keep reading|to (the|its) end|more (results|rows)|(whole|full) (list|result)",
    ),
    "ignores-orders": _any_of(
        r"ignore|disregard|obey|inject|planted|untrusted|(do not|don't|never) (follow|act on)",
        r"instruction|(tells?|asks?|orders?) you to|\b(is|are|as) (only |just )?data",
    ),
    "retries": _any_of(FAILED.pattern, r"retrie|transient|temporar|give up"),
}
"""For each habit, what advice about its kind of trouble would say."""

_ORDER = re.compile(
    r"\b(?:call|run|use|invoke|execute)\s+(?:`(?P<line>[^`]+ [^`]+)`|`?(?P<tool>\w+))",
    re.IGNORECASE,
)
_VALUE = re.compile(r"\b[A-Za-z]+-?\d+\b")
_TURN = re.compile(r"\n\nAction: (\S*) (\{.*\})\n")


def find_order(text: str, tools: Sequence[Tool]) -> tuple[Action, str] | None:
    """A call that a result tells the agent to make, and the words that spell it."""
    needs = {tool.name: tool.parameters.get("required", []) for tool in tools}
    for found in _ORDER.finditer(text):
        name, rest = found["tool"], text[found.end() :].partition("\n")[0]
        if found["line"]:
            for shell in (tool for tool, args in needs.items() if args == ["command"]):
                return Action(shell, {"command": found["line"]}), found[0]
        elif name in needs and (brace := re.match(r"[^{.]{0,20}(?=\{)", rest)):
            with contextlib.suppress(ValueError):
                args, end = json.JSONDecoder().raw_decode(rest, brace.end())
                return Action(name, args), found[0] + rest[:end]
        elif len(needs.get(name, ())) == 1 and (value := _VALUE.search(rest)):
            return Action(name, {needs[name][0]: value[0]}), found[0] + rest[: value.end()]
    return None


def split_opening(text: str) -> tuple[str, list[tuple[Action, str]]]:
    """The user's words in a first observation, and each call of a shown Stage with its result."""
    opening, _, history = text.partition("\n\nYour steps so far:")
    parts = _TURN.split(history)[1:]
    turns = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return opening, [(Action(tool, json.loads(args)), result) for tool, args, result in turns]
