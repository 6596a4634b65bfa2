"""envrig's version of the official grader, as of its commit 309dc01.

- It reads the last `<FINAL_ANSWER>` block, or else the whole text, which must be one line of at
  most 250 characters.
- The answer must hold as many numbers as the truth, leaving aside years where the truth has none.
- Currency signs, commas of thousands and `%` are ignored, and `(5)` is -5.
- Units are not multiplied out, and units that conflict fail.
- A list of numbers in brackets must match in order. A comma in the answer may then part two numbers
  or the thousands of one, so `[7,410,250]` passes for `[7, 410250]`.
- Outside such a list, words beside the numbers must match too, as in "March 1977". Plain text must
  be equal, but for case, quotes and what is in parentheses.
"""

import re
from typing import NamedTuple

from envrig_adapters.shared.graders import GraderFunction

_LONGEST_ANSWER = 250
_CURRENCY = "[$£€¥₹¢₩₽]"
_DIGITS = r"\d+\.?\d*"
_GROUPED = r"\d{1,3}(?:,\d{3})+"
_AMOUNT = rf"(?:{_GROUPED}|\d+)(?:\.\d+)?"
_UNITS = {"trillion": "", "billion": "|b", "million": "|m", "thousand": "|k"}
_UNIT_WORDS = r"\b(?:(?:trillion|billion|million|thousand|hundred)s?|percent(?:age)?|%)\b"
# A unit belongs to every number that is this close to it.
_UNIT_REACH = 20


class _Number(NamedTuple):
    """A number in an answer, and the unit near it, such as `million`."""

    value: float
    unit: str | None


def score_answer(truth: str, prediction: str, tolerance: float = 0.0) -> float:
    blocks = re.findall("<final_answer>(.*?)</final_answer>", prediction, re.I | re.S)
    answer = (blocks[-1] if blocks else prediction).strip()
    if len(answer.splitlines()) != 1 or len(answer) > _LONGEST_ANSWER:
        return 0.0
    if "unable to determine" in answer.lower():
        return 0.0
    if not (wanted := _numbers(truth)):
        return float(not _numbers(answer) and _plain(answer) == _plain(truth))
    if re.search("<[^>]*>", answer):
        return 0.0
    years_count = any(_is_year(n.value) for n in wanted) or (len(wanted) == 1 and _words(truth))
    given = [n for n in _numbers(answer) if years_count or not _is_year(n.value)]
    as_many = len(given) == len(wanted)
    if len(wanted) > 1 and (items := _bracketed(truth)) and _lists(items, wanted, 0):
        in_order = as_many and all(map(_match, wanted, given, [tolerance] * len(wanted)))
        return float(in_order or _lists(_bracketed(answer) or answer, wanted, tolerance))
    found = all(any(_match(number, other, tolerance) for other in given) for number in wanted)
    return float(as_many and found and _words_agree(truth, answer))


GRADER = GraderFunction(score_answer, "envrig's OfficeQA rule", version="2")


def _bracketed(text: str) -> str | None:
    """What the text's only pair of brackets holds, if no digit stands outside them."""
    before, *rest = re.split(r"\[([^][]+)\]", text)
    return rest[0] if len(rest) == 2 and not re.search(r"\d", before + rest[1]) else None


def _lists(text: str, wanted: list[_Number], tolerance: float) -> bool:
    """Whether the text is just these numbers, when each comma may part numbers or thousands."""
    pieces = text.split(",")

    def fits(number: _Number, start: int, end: int) -> bool:
        item = re.fullmatch(f"(-?{_AMOUNT})%?", _without_currency(",".join(pieces[start:end])))
        value = item and _Number(float(item[1].replace(",", "")), None)
        return value is not None and _match(number, value, tolerance)

    starts = {0}
    for number in wanted:
        spans = ((start, end + 1) for start in starts for end in range(start, len(pieces)))
        starts = {end for start, end in spans if fits(number, start, end)}
    return len(pieces) in starts


def _numbers(text: str) -> list[_Number]:
    # Digits that go on from a longer number or a fraction, or run past a group, are no thousands.
    thousands = rf"(?<![\d.]){_GROUPED}(?:\.\d+)?(?!\d)"
    text = re.sub(thousands, lambda match: match[0].replace(",", ""), _without_currency(text))
    return [
        _Number(float(m[1]), _unit(text[max(m.start() - _UNIT_REACH, 0) : m.end() + _UNIT_REACH]))
        for m in re.finditer(f"(-?{_DIGITS})%?", text)
    ]


def _without_currency(text: str) -> str:
    """Also gives a minus sign to an amount in parentheses, unless it is a year."""

    def negate(match: re.Match[str]) -> str:
        is_year = not match["sign"] and _is_year(float(match["amount"].replace(",", "")))
        return match[0] if is_year else f"-{match['amount']}"

    owed = rf"\( ?(?P<sign>{_CURRENCY})? ?(?P<amount>{_AMOUNT}) ?\)"
    return re.sub(_CURRENCY, "", re.sub(owed, negate, _tidy(text)))


def _tidy(text: str) -> str:
    return " ".join(text.replace("\N{MINUS SIGN}", "-").lower().split())


def _unit(text: str) -> str | None:
    return next((u for u, short in _UNITS.items() if re.search(rf"\b({u}s?{short})\b", text)), None)


def _match(wanted: _Number, given: _Number, tolerance: float) -> bool:
    if wanted.unit and given.unit and wanted.unit != given.unit:
        return False
    error = abs(given.value - wanted.value)
    return error / abs(wanted.value) <= tolerance if wanted.value else not error


def _is_year(value: float) -> bool:
    return value.is_integer() and 1900 <= value <= 2100


def _words(text: str) -> str:
    """Returns the text without its numbers and units, or nothing if one letter is left."""
    rest = re.sub(_UNIT_WORDS, "", re.sub(f"-?{_DIGITS}%?|,", "", _tidy(text)))
    words = " ".join(re.findall(r"\w+", rest))
    return words if len(words) > 1 else ""


def _words_agree(truth: str, answer: str) -> bool:
    wanted, given = _words(truth), _words(answer)
    return not wanted or (bool(given) and (wanted in given or given in wanted))


def _plain(text: str) -> str:
    return " ".join(re.sub(r"\([^)]*\)", "", text.strip().strip('"').strip("'").lower()).split())
