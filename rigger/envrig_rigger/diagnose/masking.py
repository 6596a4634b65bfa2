"""Reads results: makes those equal that differ only in ids and numbers, and spots errors."""

import functools
import re

_ID = r"[\w@./#$-]*[\d@][\w@./-]*(?<![.-])"
_VARYING = re.compile(_ID + r"""|(?<!\w)'[^'\n]{1,80}'|"[^"\n]{1,80}\"""")
# In JSON, double quotes hold the keys and the message itself.
_VARYING_IN_JSON = re.compile(_ID + r"|(?<!\w)'[^'\n]{1,80}'")
_JSON = re.compile(r'\{\s*"|\[\s*[{"]')
_STATUS = re.compile(r"(?i)(?:error|status|code|http|exit)\W{0,4}$")
_LONGEST = 120
MASK = "…"

_UNKNOWN = r"no such|not found|unknown|invalid|does(?: not|n't) exist|not (?:a )?valid|unrecogni"
_ERROR = re.compile(
    rf"(?i){_UNKNOWN}|error\b|exception\b|traceback|\bfail(?:ed|ure|s)?\b|denied|refused|rejected"
    r"|forbidden|unauthori[sz]ed|not (?:allowed|permitted|available)|unavailable|\bcan(?:not|'t)\b"
    r"|could(?: not|n't)|unable to|timed? ?out\b|try again|\bretry\b|too many requests"
    r"""|\b(?:ok|success)"?: ?false|exit(?:ed with)?(?: code| status)?\W{1,3}[1-9]"""
)
_NO_ERROR = re.compile(
    r"(?i)\b(?:0|no|without) (?:errors?|fail\w*)"
    r"""|(?:error|fail)\w*"?[:=] ?(?:null|none|false|0\b|""|\[\])"""
)


@functools.lru_cache(2048)
def masked(text: str) -> str:
    """The start of a result, with "…" for each id and number but an error's code."""
    line = _start(text)

    def mask(match: re.Match[str]) -> str:
        is_code = match[0].isdigit() and _STATUS.search(line, 0, match.start())
        return match[0] if is_code else MASK

    return (_VARYING_IN_JSON if _JSON.match(line) else _VARYING).sub(mask, line)


@functools.lru_cache(2048)
def reads_as_error(text: str) -> bool:
    """Whether a result begins or ends in the words that programs use for an error."""
    lines = [_start(text)]
    if not _JSON.match(lines[0]):
        lines.append(text.strip().rpartition("\n")[2][:_LONGEST])
    return any(_ERROR.search(_NO_ERROR.sub("", _spelt_out(line))) for line in lines)


def disowns(text: str) -> bool:
    """Whether an error says that the thing asked for does not exist."""
    return bool(re.search(_UNKNOWN, _spelt_out(_start(text)), re.IGNORECASE))


def _spelt_out(line: str) -> str:
    """With the words of a code such as NOT_FOUND set apart."""
    return re.sub(r"(?<=[A-Z])_(?=[A-Z])", " ", line)


def _start(text: str) -> str:
    """The first line. JSON may be spread over several, which are joined."""
    text = text.strip()
    if _JSON.match(text):
        return re.sub(r"\s*\n\s*", " ", text[: 4 * _LONGEST])[:_LONGEST]
    return text.partition("\n")[0][:_LONGEST]
