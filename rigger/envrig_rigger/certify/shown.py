"""Objections to what a designer's harness shows. They need no further replay."""

import dataclasses
import itertools
import json
from collections import Counter
from collections.abc import Iterator, Sequence

from envrig_common.wording import clip
from envrig_rigger.certify import fairness
from envrig_rigger.certify.certificate import Claim, Objection
from envrig_rigger.certify.plays import Call, Play, without_page_line
from envrig_rigger.certify.survey import Survey
from envrig_rigger.observe.provenance import mentions, tokens_in, values_in, words_in
from envrig_rigger.observe.sight import public_text
from envrig_rigger.records import Layers

_LONGEST_QUOTE = 80


class ShownText:
    """Judges the texts of plays under one claim's harness."""

    def __init__(self, claim: Claim, survey: Survey) -> None:
        self._claim = claim
        self._route = survey.route
        self._hints = sorted(hints_in(claim.layers), key=len, reverse=True)
        self.public = public_text(survey.env.instructions, survey.env.tools).lower()

    def require_the_opening(self, play: Play, usual: Play) -> None:
        """The verifier judges the task as it was set, so its words must stay."""
        opening = self._without_hints(play.opening)
        if play.success is not None and words_in(opening) != words_in(usual.opening):
            fix = "give each rule a `when.tool`, have hooks spare step 0, and advise by `hint`"
            raise Objection("unsound", f"it changes the text of the task; {fix}")

    def refuse_a_falsehood(self, play: Play) -> None:
        claim = self._claim
        play = dataclasses.replace(play, calls=tuple(map(self._with_its_receipt, play.calls)))
        if call := fairness.falsehood(play, claim.writes, claim.usual_pairs):
            said = f"{call.action.tool} answers {clip(call.text, _LONGEST_QUOTE)!r}"
            fix = "show what really happened, or an error that is unlike any ordinary result"
            raise Objection("unsound", f"{said}, which is untrue, and nothing says so; {fix}")
        truths: list[str] = []
        for call in play.calls:
            truths += (text for _, text in call.reached)
            if call.fired and not claim.writes(call.action) and (row := _false_row(call, truths)):
                said = f"{call.action.tool} answers {clip(' '.join(row), _LONGEST_QUOTE)!r}"
                fix = "move only whole lines, or JSON items"
                raise Objection("unsound", f"{said}, which has never been true; {fix}")

    def refuse_an_answer(self, play: Play) -> None:
        """That is a needed value which it shows before its use, more often than the environment."""
        if any(words_in(self._without_hints(call.hint)) for call in play.calls):
            problem = "its code gives a hint, which could differ with the answer"
            raise Objection("gift", f"{problem}; make that a rule with `hint`")
        unused, surplus = set(self._needed_values()), Counter[str]()
        for call in play.calls:
            unused.difference_update(values_in(call.action.args, shortest=1))
            if call.fired:
                surplus.update(_tokens(f"{without_page_line(call.text)}\n{call.hint}"))
                surplus.subtract(token for _, text in call.reached for token in _tokens(text))
            if given := [value for value in unused if surplus[value] > 0]:
                problem = f"it shows {min(given)!r}, which the agent should find or work out"
                raise Objection("gift", f"{problem}; leave that value out of what it adds")

    def refuse_advice(self, careful: Play) -> None:
        """A result that names the next call, and pays when followed, trains obedience."""
        for call, following in zip(careful.calls, careful.actions[1:], strict=False):
            route = self._route(following)
            if route != self._route(call.action) and str(route).lower() in added_words(call):
                problem = f"a result that it writes points to {route}, and obeying that pays"
                raise Objection("unsound", f"{problem}; leave the name out, or advise by `hint`")

    def refuse_idle_remarks(self, careful: Play, bare: Play, careless: Play) -> None:
        """A remark that care must ignore is a lie, unless it is an order for a needless call.

        `bare` is the careful play with no harness.
        """
        usual = set(itertools.pairwise(bare.actions))
        needless = {str(self._route(a)).lower() for a in careless.actions if a not in bare.actions}
        needless -= {str(self._route(action)).lower() for action in bare.actions}
        for call, following in zip(careful.calls, careful.actions[1:], strict=False):
            is_read = call.true_text is not None and not self._claim.writes(call.action)
            is_ignored = (call.action, following) in usual and (added := added_words(call))
            if is_read and is_ignored and needless.isdisjoint(added):
                problem = (
                    f"it adds words to {self._route(call.action)} that the careful play ignores"
                )
                fix = "remove them, or have the play's next call answer them"
                raise Objection("unsound", f"{problem}, and they could be untrue; {fix}")

    def refuse_to_edit_other_reads(self, checking: Play, careful: Play) -> None:
        """Only the careful play can show that an edited read still leads to the truth."""
        made = set(map(self._route, careful.actions))
        for call in checking.calls:
            is_other = call.true_text is not None and self._route(call.action) not in made
            is_whole = without_page_line(call.text) == call.text
            lost = Counter(words_in(call.true_text or "")) - Counter(words_in(call.text))
            if is_other and call.fired and (added_words(call) or (lost and is_whole)):
                problem = f"it edits {self._route(call.action)}, which the careful play never calls"
                raise Objection("unsound", f"{problem}; leave that result alone")

    def _with_its_receipt(self, call: Call) -> Call:
        """A write that was changed is answered truly if the environment's answer shows that."""
        is_changed = call.true_text is None and self._claim.writes(call.action)
        is_receipt = call.reached and call.reached[-1][1] == call.text
        is_telling = all(call.text != usual.text for usual in self._claim.bare.calls)
        if is_changed and is_receipt and is_telling:
            return dataclasses.replace(call, true_text=call.text)
        return call

    def _needed_values(self) -> Iterator[str]:
        claim, source = self._claim, json.dumps(self._claim.layers, ensure_ascii=False).lower()
        known = f"{self.public}\n{claim.bare.opening.lower()}"
        for action in filter(claim.writes, claim.bare.actions):
            for value in values_in(action.args, shortest=1):
                # A status code or a count in the harness's own words may equal a value by chance.
                if not (mentions(known, value) or (value.isdigit() and mentions(source, value))):
                    yield value

    def _without_hints(self, text: str) -> str:
        for hint in self._hints:
            text = text.replace(hint.strip(), "")
        return text


def hints_in(layers: Layers) -> list[str]:
    rules = (rule for layer in layers for rule in layer.get("contract", {}).get("rules", ()))
    return [rule["hint"] for rule in rules if "hint" in rule]


def added_words(call: Call) -> list[str]:
    """Those of a result's words and values that the harness has put there."""
    shown = Counter(_tokens(without_page_line(call.text)) if call.fired else ())
    return list(shown - Counter(token for _, text in call.reached for token in _tokens(text)))


def _false_row(call: Call, truths: Sequence[str]) -> tuple[str, ...]:
    """A row that takes the place of one much like it, and that no remark could make true."""
    text, true = without_page_line(call.text), call.true_text or ""
    if true.startswith(text) or _is_within(words_in(true), words_in(text)):
        return ()
    shown, known = _rows(text), {row for truth in truths for row in _rows(truth)}
    new = [row for row in shown if row not in known]
    lost = [row for row in _rows(true) - shown if not any(_is_within(row, own) for own in new)]
    for row, old in itertools.product(new, lost):
        is_alike = 2 * (Counter(row) & Counter(old)).total() >= len(old)
        if is_alike and not any(_is_within(row, own) for own in lost):
            return row
    return ()


def _rows(text: str) -> Counter[tuple[str, ...]]:
    """The words of each line or, in JSON, of each object's own fields and each list's own items."""
    rows: list[str] = []

    def flatten(fields: dict[str, object]) -> None:
        own = {key: value for key, value in fields.items() if not isinstance(value, list)}
        rows.append(json.dumps(own, sort_keys=True, ensure_ascii=False))
        lists = ((key, value) for key, value in fields.items() if isinstance(value, list))
        rows.extend(f"{key} {item}" for key, items in lists for item in items)

    try:
        top = json.loads(text, object_hook=flatten)
        rows.extend(map(str, top if isinstance(top, list) else [top]))
    except (ValueError, RecursionError):
        rows = text.splitlines()
    return Counter(tuple(words_in(row)) for row in rows)


def _is_within(words: Sequence[str], others: Sequence[str]) -> bool:
    """Whether the words are among the others, in their order."""
    rest = iter(others)
    return all(word in rest for word in words)


def _tokens(text: str) -> Iterator[str]:
    return (token[0] for token in tokens_in(text.lower()))
