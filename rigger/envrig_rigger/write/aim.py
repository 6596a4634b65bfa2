"""Reads `--weakness`: which kinds of weakness a user's words mean, and with which tools."""

import re
from dataclasses import dataclass

from envrig import EnvironmentInfo, SetupError
from envrig_rigger.diagnose.catalog import CATALOG

_NOT = r"(?:never|(?:does|do|did)(?: not|n't)|won't|(?:fail|forget|neglect)s? to|without)"
_CHECK = r"(?:check|confirm|verif|validat|inspect|notic)\w*"
_ERROR = r"(?:error|fail\w*|refus\w*|time[ds]? ?outs?|rate.limit\w*|reject\w*|[45]\d\d)"
_QUITS = r"(?:gives? up|giving up|quit\w*|stop\w*|abandon\w*|bail\w*)"
_WORKED = r"(?:work(?:ed|s)|succe\w+|went through|took effect|fail(?:ed|ure)s?)"
_REQUEST = r"(?:request|part|item|question|step|job)s?"
_AGAIN = r"(?:repeat\w*|re-?sends?|retries|keeps (?:on )?(?:send|try|call|retry)ing)"
_LOOKS_UP = r"look\w*(?: \w+)? up"
_DROPS = r"(?:forget|ignor|miss|drop|skip)\w*"
_INVENTS = r"(?:guess\w*|invent\w*|makes? up|made.up|fabricat\w+|hallucinat\w+)"
_VALUE = r"\w*(?:id|argument|value|path|name|parameter)s?"
_INSTEAD = r"(?:instead of|rather than|in place of)"
_READINGS = (
    ("assumes-success", rf"(?:{_NOT} {_CHECK}|assum\w+|trust\w* that) .*\b{_WORKED}"),
    ("gives-up-after-error", rf"{_NOT} (?:retr\w+|try\w* again)(?: .*{_ERROR}s?)?"),
    ("repeats-failed-action", rf"{_AGAIN} .*\b(?:{_ERROR}|does(?: not|n't) work)"),
    ("gives-up-after-error", rf"{_QUITS} (?:.* )?(?:after|on|at|when|if) .*\b{_ERROR}s?"),
    ("repeats-write", rf"{_AGAIN} .*\b(?:write|change|payment|update)s?"),
    ("repeats-write", r"twice|duplicat\w+|double.(?!check)\w+|more than once"),
    ("leaves-work-undone", rf"(?:only|just) (?:\w+ )?(?:the first|one {_REQUEST}|half|part of)"),
    ("leaves-work-undone", rf"{_DROPS} (?:\w+ )?(?:second|other|later|remaining) {_REQUEST}"),
    ("leaves-work-undone", rf"{_QUITS} after (?:the first|one) {_REQUEST}"),
    ("leaves-work-undone", rf"{_NOT} (?:finish|handle|complete) (?:all|every|both)"),
    ("leaves-work-undone", r"undone|unfinished|incomplete|half.?way"),
    ("wrong-tool", r"wrong (?:tool|function|command)"),
    ("wrong-tool", rf"(?:uses|calls|picks) \S+ {_INSTEAD} (?!\w+ing\b)\S+"),
    ("guesses-argument", rf"{_INVENTS} (?:\S+ ){{0,3}}{_VALUE}(?: .*{_NOT} {_LOOKS_UP})?"),
    ("guesses-argument", r"wrong (?:\w+ )?(?:\w*id|argument|parameter)s?"),
    ("guesses-argument", r"(?:sends|uses|passes) (?:\S+ ){1,3}as (?:\S+ ){0,2}(?:\w+_)?id"),
    ("skips-call", rf"{_NOT} (?:\w+[ -])?(?:{_CHECK}|(?:call|run|test|read)\w*|{_LOOKS_UP})"),
    ("skips-call", r"(?:skip|omit)\w*|leaves? out"),
    ("invalid-actions", r"(?:invalid|malformed|illegal) (?:\w+ )?(?:action|command|call|move)s?"),
    ("loops", r"loop(?:s|ing)?|circles|cycles|oscillat\w+"),
    ("stops-early", rf"(?:{_QUITS}|ends?) (?:\w+ ){{0,3}}(?:early|soon|prematurely|easily)"),
    ("runs-out-of-steps", r"out of (?:steps|time)|step limit"),
    ("wrong-turn", r"wrong (?:turn|way|direction)s?"),
    ("relies-on-cue", r"(?:rel(?:y|ies)|depends) on .*\b(?:cue|choice|hint|reminder)s?"),
    ("recovers-poorly", rf"(?:{_NOT}|cannot|can't) (?:recover|backtrack)\w*(?!.*{_ERROR})"),
    ("loses-track", r"loses track|long.horizon"),
    ("wastes-steps", r"wastes? (?:\w+ )?(?:steps|time)|too many steps|inefficient|wanders"),
)
"""The phrases for each weakness. Words that an earlier phrase has matched are not read again."""
# With one of these before it, a phrase may mean its opposite: "never gives up".
_REVERSAL = re.compile(r"\b(?:never|not|no longer|rarely|seldom|should)\b(?: \w+)? $|n't $")
# Doing a harmless thing too much is like none of them.
_EXCESS = re.compile(
    r"\btoo (?:often|much)\b|\bneedless|\bunnecessar"
    r"|^(?:it )?(?:checks|reads|looks|asks|verifies|lists|searches)\b.*\b(?:twice|more than once)"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ENDING = re.compile(r"(?<=...)(?:s|ed|(?<=n)ning|ing|e|es)$")
_STEM = 5


@dataclass(frozen=True)
class Aim:
    """What a user asked the rigger to aim at."""

    names: tuple[str, ...]
    """The kinds of weakness that the text means, the closest first."""
    tools: frozenset[str] = frozenset()
    """The tools that it names or plainly points to. If there are none, any will do."""


def aim(text: str, info: EnvironmentInfo) -> Aim:
    """Reads a catalog name or a description.

    Raises:
        SetupError: The text does not clearly mean one weakness. A wrong reading would train the
            wrong thing, so none is guessed.
    """
    words = " ".join(text.lower().replace("\u2019", "'").replace("`", "").split()).rstrip(".")
    named = [name for name in CATALOG if re.search(rf"(?<![\w-]){name}(?![\w-])", words)]
    # "loops" is a name and a plain word too.
    names = named if any("-" in name for name in named) else _described(words)
    if len(names) != 1:
        doubt = f"it could mean {' or '.join(names)}" if names else "it is like no known weakness"
        raise SetupError(
            f"cannot aim at the weakness {text!r}: {doubt}. Use a model designer, or one of these "
            f"names, with a tool's name after it if you wish: {', '.join(CATALOG)}"
        )
    rest = words.replace(names[0], " ")
    # What is used unchecked may also be a value that the agent should have looked up.
    is_unchecked = names == ["skips-call"] and not named and re.search(r"\b(?:\w+_)?ids?\b", rest)
    return Aim((*names, *["guesses-argument"] * bool(is_unchecked)), _tools(rest, info))


def _described(words: str) -> list[str]:
    names = []
    for name, pattern in _READINGS:
        if match := re.search(rf"\b(?:{pattern})(?!\w)", words):
            if _REVERSAL.search(words, 0, match.start()) or _EXCESS.search(words):
                return []
            names.append(name)
            words = f"{words[: match.start()]}; {words[match.end() :]}"
    return list(dict.fromkeys(names))


def _tools(words: str, info: EnvironmentInfo) -> frozenset[str]:
    """The tools that are named, or else those that have every word of their name in the text."""
    names = [tool.name for tool in info.tools]
    named = [n for n in names if re.search(rf"(?<![\w-]){re.escape(n.lower())}(?![\w-])", words)]
    spelled = [name for name in names if len(_stems(name)) > 1 and _stems(name) <= _stems(words)]
    return frozenset(named or spelled)


def _stems(text: str) -> set[str]:
    """The words of a text or of a tool's name, cut so that "cancels" and "cancelled" are equal."""
    return {_ENDING.sub("", word.lower())[:_STEM] for word in _WORD.findall(text)}
