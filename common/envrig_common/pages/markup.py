"""Builds HTML in which a plain string is always text."""

import base64
import hashlib
import html
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from typing import TypeAlias

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_WITHOUT_END_TAG = ("img", "input", "wbr")
# A cell of at most this many characters stays on one line.
_SHORT_CELL = 20


@dataclass(frozen=True)
class Markup:
    """HTML source, which unlike a string is not escaped."""

    source: str


Content: TypeAlias = "str | Markup | Iterable[Content] | None"


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """`name` may end in classes, as "td.number". An attribute's underscores become hyphens."""
    name, *classes = name.split(".")
    listed = ({"class": " ".join(classes)} if classes else {}) | attributes
    pairs = (f' {key.replace("_", "-")}="{html.escape(str(v))}"' for key, v in listed.items())
    end = "" if name in _WITHOUT_END_TAG else f"</{name}>"
    return Markup(f"<{name}{''.join(pairs)}>{_source(content)}{end}")


def table(headings: Sequence[str], rows: Iterable[Iterable[Content]]) -> Markup:
    """On a narrow screen, each row is a list of its cells with their headings."""

    def cell(heading: str, content: Content) -> Markup:
        inner = tag("div", content)
        is_short = len(re.sub("<[^>]*>", "", inner.source)) <= _SHORT_CELL
        return tag("td.short" if is_short else "td", inner, data_heading=heading)

    def row(cells: Iterable[Content]) -> Markup:
        return tag("tr", itertools.starmap(cell, zip(headings, cells, strict=True)))

    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    return tag("div.scrolls", tag("table", head, tag("tbody", map(row, rows))))


def breakable(name: str) -> Content:
    """A long id, path or call, which may wrap between its parts."""
    first, *others = re.split(r"(?<=[/_:.(=@])(?=[\w\"'])", name)
    return [first, [[tag("wbr"), part] for part in others]] if name[24:] else name


def with_code(sentence: str) -> Content:
    """Sets the environment's own words, which stand between backticks, as code."""
    parts = sentence.split("`")
    return [tag("code", part) if place % 2 else part for place, part in enumerate(parts)]


def figures(*listed: tuple[str, str]) -> Markup:
    """Each is a number, and what it counts."""
    return tag("div.figures", (tag("div", tag("b", value), label) for value, label in listed))


def policy(script: str = "") -> str:
    """The content security policy of a page. This one script may run, and fetch from its server."""
    if not script:
        return _POLICY
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return f"{_POLICY}; script-src 'sha256-{digest}'; connect-src 'self'; form-action 'self'"


def document(title: str, *body: Content, script: str = "") -> str:
    """A page that needs nothing else, and whose policy lets it load or run nothing else."""
    style = (resources.files(__package__) / "style.css").read_text("utf-8")
    head = Markup(
        '<meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy(script)}">'
    )
    page = tag(
        "html",
        tag("head", head, tag("title", title), tag("style", Markup(style))),
        tag("body", tag("main", *body), tag("script", Markup(script)) if script else None),
        lang="en",
    )
    return f"<!doctype html>\n{page.source}\n"


def _source(content: Content) -> str:
    if isinstance(content, Markup):
        return content.source
    if isinstance(content, str):
        return html.escape(content)
    return "".join(map(_source, content or ()))
