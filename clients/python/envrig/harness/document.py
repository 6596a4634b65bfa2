"""Reads YAML or JSON into plain values, and remembers the line of each."""

import codecs
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from envrig.errors import SetupError
from envrig.protocol.limits import Limits

Location = tuple[str | int, ...]

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
# JSON's numbers and little more, so that 007, 1_000 and 12:30 stay the text that they look like.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,999})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_REFUSED_BY_YAML = re.compile("[\ud800-\udfff\ufffe\uffff]")
# The lines of short JSON are found only for a problem, which may be on a server's event loop.
_SHORT = 32_000


class HarnessError(SetupError):
    """A harness is malformed or does not fit. The message has one line for each problem."""


@dataclass(frozen=True)
class Unquoted:
    """An unquoted number, boolean or null. Where the schema wants text, it means `text`."""

    value: Any
    text: str


class Document:
    """A parsed file. `value` is made of dicts, lists, strings and `Unquoted` scalars."""

    def __init__(self, content: str | bytes, source: str, limits: Limits) -> None:
        self.source = source
        self.limits = limits
        self._lines: dict[Location, int] = {}
        self._block_scalars: set[Location] = set()
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = 0
        self._deepest = 0
        if len(content) > limits.harness_bytes:
            raise self._error(1, f"it is over the limit harness_bytes ({limits.harness_bytes})")
        self.text = self._decode(content)
        try:
            self.value = _read_short_json(self.text, limits.json_depth)
        except (ValueError, RecursionError):
            self.value = self._parse(self.text)

    def locate(self, location: Location, offset: int = 0) -> str:
        """`file:line` of a location, or the nearest around it. `offset` is a line of its text."""
        if not self._lines:
            self._parse(self.text)
        extra = offset if location in self._block_scalars else 0
        while location and location not in self._lines:
            location = location[:-1]
        return f"{self.source}:{self._lines.get(location, 1) + extra}"

    def _decode(self, content: str | bytes) -> str:
        if isinstance(content, bytes):
            wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            try:
                content = content.decode("utf-16" if wide else "utf-8")
            except UnicodeDecodeError as error:
                line = error.object.count(b"\n", 0, error.start) + 1
                raise self._error(line, "this is not UTF-8 text; save the file as UTF-8") from None
        text = content.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return text
        # JSON allows tabs between tokens, and characters in strings, that YAML does not.
        text = text.replace("\t", " ")
        return re.sub("[\x7f-\x9f\u2028\u2029]", lambda m: f"\\u{ord(m[0]):04x}", text)

    def _parse(self, text: str) -> Any:
        stream: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        values: list[Any] = []
        try:
            for event in stream:
                if not isinstance(event, events.DocumentStartEvent):
                    continue
                first = next(stream)
                if isinstance(first, events.ScalarEvent) and not first.value:
                    continue
                if values:
                    message = "a second document begins here; give each its own file"
                    raise self._error(event.start_mark.line + 1, message)
                values.append(self._read(first, stream, ()))
        except MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise self._error(line, "there is a control character here; remove it") from None
        except (AssertionError, OverflowError, ValueError) as error:
            raise self._error(1, f"this is not valid YAML: {error}") from None
        if not values:
            raise self._error(1, "it is empty")
        return values[0]

    def _read(self, event: Any, stream: Iterator[Any], location: Location) -> Any:
        line = event.start_mark.line + 1
        self._lines.setdefault(location, line)
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(
                    line, f"*{event.anchor} names no earlier anchor; quote it if text"
                )
            value, size, depth = self._anchors[event.anchor]
            self._count(size, len(location) + depth, line)
            return value
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._error(line, "YAML tags are not supported; quote text that begins with '!'")
        size_before, deepest_before, self._deepest = self._size, self._deepest, 0
        self._count(1, len(location), line)
        if isinstance(event, events.MappingStartEvent):
            value = self._read_mapping(stream, location)
        elif isinstance(event, events.SequenceStartEvent):
            value = []
            while not isinstance(item := next(stream), events.SequenceEndEvent):
                value.append(self._read(item, stream, (*location, len(value))))
        else:
            value = self._read_scalar(event, location, line)
        if event.anchor:
            self._anchors[event.anchor] = (
                value,
                self._size - size_before,
                self._deepest - len(location),
            )
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _read_mapping(self, stream: Iterator[Any], location: Location) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merges = False
        while not isinstance(event := next(stream), events.MappingEndEvent):
            line = event.start_mark.line + 1
            if not isinstance(event, events.ScalarEvent):
                raise self._error(
                    line, "a key must be text; quote text that begins with '{' or '['"
                )
            key = self._text(event, line)
            if key in mapping:
                first = self._lines[(*location, key)]
                fix = "remove one, or begin a new list item with '- '"
                raise self._error(line, f"the key {key!r} repeats line {first}; {fix}")
            self._lines[(*location, key)] = line
            merges |= key == "<<" and not event.style
            mapping[key] = self._read(next(stream), stream, (*location, key))
        merged = mapping.pop("<<") if merges else []
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self._error(
                    self._lines[(*location, "<<")], "'<<' takes an alias of a mapping"
                )
            mapping = other | mapping
        return mapping

    def _read_scalar(self, event: Any, location: Location, line: int) -> str | Unquoted:
        text = self._text(event, line)
        if event.style in ("|", ">"):
            self._block_scalars.add(location)
        return text if event.style or event.tag else _unquoted(text)

    def _text(self, event: Any, line: int) -> str:
        text: str = event.value
        self._count(len(text), 0, line)
        try:
            # JSON spells some characters as two escapes, which the YAML parser leaves apart.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            raise self._error(line, "a \\u escape here is half of a character") from None

    def _count(self, size: int, depth: int, line: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        limits = self.limits
        if self._size > limits.harness_bytes:
            message = f"its aliases expand past the limit harness_bytes ({limits.harness_bytes})"
            raise self._error(line, message)
        if depth > limits.json_depth:
            raise self._error(line, f"it nests beyond the limit json_depth ({limits.json_depth})")

    def _syntax_error(self, error: MarkedYAMLError, text: str) -> HarnessError:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = str(error.problem)
        # The parser often notices a line late.
        nearby = "\n".join(text.split("\n")[max(line - 3, 0) : line])
        if "\t" in nearby or "\xa0" in nearby:
            fix = "use plain spaces, not tabs or no-break spaces"
        elif re.search(r"^\s*(```|//)", nearby, re.MULTILINE):
            fix = "remove any Markdown fence, and begin a comment with '#'"
        elif "escape" in problem:
            fix = "put text that holds a backslash in single quotes"
        else:
            fix = "check the indentation and brackets, and quote text that holds ': '"
        if error.context_mark and (began := error.context_mark.line + 1) != line:
            problem += f" (in what began on line {began})"
        return self._error(line, f"this is not valid YAML: {problem}; {fix}")

    def _error(self, line: int, message: str) -> HarnessError:
        return HarnessError(f"{self.source}:{line}: {message}")


def _unquoted(text: str) -> str | Unquoted:
    if text.lower() in _WORDS:
        return Unquoted(_WORDS[text.lower()], text)
    if _INTEGER.fullmatch(text):
        return Unquoted(int(text), text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return Unquoted(float(text), text)
    return text


def _read_short_json(text: str, max_depth: int) -> Any:
    """What the YAML parser would give for a JSON object, in a small part of its time.

    Raises ValueError for any other text, and for any problem, which that parser then explains.
    """

    def convert(value: Any, depth: int) -> Any:
        if depth > max_depth or (isinstance(value, str) and _REFUSED_BY_YAML.search(value)):
            raise ValueError("too deep, or not text")
        if isinstance(value, tuple):
            mapping = {convert(key, depth): convert(item, depth + 1) for key, item in value}
            if len(mapping) < len(value):
                raise ValueError("a key repeats")
            return mapping
        if isinstance(value, list):
            return [convert(item, depth + 1) for item in value]
        return value if isinstance(value, str | Unquoted) else Unquoted(value, json.dumps(value))

    if len(text) > _SHORT or not text.startswith("{"):
        raise ValueError("not a short JSON object")
    scalars: dict[str, Any] = dict.fromkeys(
        ("parse_int", "parse_float", "parse_constant"), _unquoted
    )
    return convert(json.loads(text, object_pairs_hook=tuple, **scalars), 0)
