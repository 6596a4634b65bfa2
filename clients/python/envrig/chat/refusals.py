"""What an endpoint's error says. Providers share no codes for these causes, only words."""

import email.utils
import json
import re
import time
from collections.abc import Mapping
from typing import Any

_OVERFLOW = re.compile(
    r"context.{0,20}(length|size|window|limit)|model.s context|max_(model|seq)_len"
    r"|(prompt|input|request|messages?|conversation)\b.{0,40}too (long|large)"
    r"|too many (\w+ )?tokens"
    r"|maximum (allowed )?(prompt|input|model|sequence) length|reduce the length"
    r"|(input|prompt|tokens?)\b.{0,60}(exceed|longer than).{0,40}(max|limit)"
    r"|exceed\w* .{0,30}token limit|range of input length|inputs. tokens.{0,40}must be",
    re.IGNORECASE,
)
# These are too long as well, and no trimming of the conversation would help.
_NOT_THE_CONVERSATION = re.compile(r"tools[\[.]\d|function\.name|rate.?limit reached", re.I)
_LASTING_QUOTA = re.compile(r"insufficient_quota|per.?day|daily|too large|balance", re.IGNORECASE)
_DELAY = re.compile(
    r"(?:retry|try again|wait)(?: in| after|Delay)?\W+(?:(\d+)m(?!s))?(\d+(?:\.\d+)?) ?(ms|s|min)",
    re.I,
)
_SECONDS = {"ms": 0.001, "s": 1.0, "min": 60.0}
_USUAL_WAIT_SECONDS = 30.0
_LONGEST_WAIT_SECONDS = 120.0


def explanation(body: Any) -> str:
    """The provider's own words. Gemini wraps its error in a list."""
    if isinstance(body, list):
        return "; ".join(map(explanation, body))
    if isinstance(body, dict):
        inner = body.get("error") or body.get("message") or body.get("detail")
        # A router keeps the words of the provider behind it in `metadata`.
        rest = f" {json.dumps(body['metadata'])}" if body.get("metadata") else ""
        return (explanation(inner) if inner and "loc" not in body else json.dumps(body)) + rest
    return " ".join(str(body).split())


def is_overflow(error: str) -> bool:
    return bool(_OVERFLOW.search(error)) and not _NOT_THE_CONVERSATION.search(error)


def quota_wait(error: str, headers: Mapping[str, str]) -> float | None:
    """The seconds until a 429 should pass, or None where more waiting would not help."""
    if _LASTING_QUOTA.search(error):
        return None
    asked = [seconds for seconds in (_in_headers(headers), _in_words(error)) if seconds is not None]
    seconds = max(asked, default=_USUAL_WAIT_SECONDS)
    return seconds if seconds <= _LONGEST_WAIT_SECONDS else None


def _in_headers(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", "ms"), ("retry-after", "s")):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) * _SECONDS[unit]
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else None


def _in_words(error: str) -> float | None:
    delay = _DELAY.search(error)
    return delay and 60 * int(delay[1] or 0) + float(delay[2]) * _SECONDS[delay[3].lower()]
