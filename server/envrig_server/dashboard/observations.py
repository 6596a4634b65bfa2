"""An observation: once if the harness left it alone, and else both sides with the change."""

import base64
import difflib
import re
from collections.abc import Iterator, Sequence

from envrig.v1 import values_pb2 as pb
from envrig_common.pages.markup import Content, Markup, tag
from envrig_common.wording import clip, count

LONGEST_TEXT = 20_000
_MOST_CHOICES = 200
# Comparing takes time with the square of the length, so longer texts are compared by line.
_MOST_WORDS_COMPARED = 2000
# Not SVG, which can hold more than a picture.
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_REST = "Data and choices"


def once(seen: pb.Observation) -> Content:
    rest = _rest(seen)
    return [_text(seen.text), map(_part, seen.parts), folded(_REST, rest) if rest else None]


def compared(said: pb.Observation, seen: pb.Observation) -> Content:
    """Whatever is the same on both sides stands once."""
    if said == seen:
        return once(seen)
    text = _text(seen.text) if said.text == seen.text else _side_by_side(said.text, seen.text)
    parts: Content = list(map(_part, seen.parts))
    if said.parts != seen.parts:
        parts = _columns(map(_part, said.parts), parts)
    if (rest := _rest(seen)) == _rest(said):
        return [text, parts, folded(_REST, rest) if rest else None]
    change = _side_by_side(_rest(said), rest)
    return [text, parts, tag("details", tag("summary", f"{_REST}, which differ"), change)]


def added(seen: pb.Observation) -> Content:
    """What the agent saw in a step that never reached the environment."""
    return [tag("pre.said", tag("ins", clip(seen.text, LONGEST_TEXT))), map(_part, seen.parts)]


def folded(summary: str, text: str) -> Markup:
    return tag("details", tag("summary", summary), tag("pre", clip(text, LONGEST_TEXT)))


def _text(text: str) -> Markup:
    return tag("pre.said", clip(text, LONGEST_TEXT))


def _side_by_side(said: str, seen: str) -> Markup:
    texts = clip(said, LONGEST_TEXT), clip(seen, LONGEST_TEXT)
    sides = [re.findall(r"\s+|\w+|.", text) for text in texts]
    if max(map(len, sides)) > _MOST_WORDS_COMPARED:
        sides = [text.splitlines(keepends=True) for text in texts]
    edits = difflib.SequenceMatcher(a=sides[0], b=sides[1]).get_opcodes()

    def marked(pieces: Sequence[str], side: int, mark: str) -> Iterator[Content]:
        for kind, *ends in edits:
            if text := "".join(pieces[ends[2 * side] : ends[2 * side + 1]]):
                yield text if kind == "equal" else tag(mark, text)

    left, right = marked(sides[0], 0, "del"), marked(sides[1], 1, "ins")
    return _columns(tag("pre.said", left), tag("pre.said", right))


def _columns(said: Content, seen: Content) -> Markup:
    sides = {"The environment said": said, "The agent saw": seen}
    return tag("div.columns", (tag("div", tag("h4", title), side) for title, side in sides.items()))


def _rest(seen: pb.Observation) -> str:
    choices = [f"{choice.tool} {choice.args_json}" for choice in seen.choices[:_MOST_CHOICES]]
    return "\n".join(filter(None, [seen.data_json, *choices]))


def _part(part: pb.Part) -> Markup:
    if part.media_type not in _PICTURES:
        return tag("p.quiet", f"{part.media_type}, {count(len(part.data), 'byte')}")
    source = f"data:{part.media_type};base64,{base64.b64encode(part.data).decode()}"
    return tag("img", src=source, alt="A picture in the observation")
