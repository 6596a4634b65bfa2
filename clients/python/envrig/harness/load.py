"""Loads harnesses from files or text, with errors that give the file, line and likely fix."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from envrig.harness.document import Document, HarnessError, Location
from envrig.harness.fields import OverPatternLimit, PatternAllowance, Problem, plain
from envrig.harness.legs import spell_location
from envrig.harness.schema import VERSION, HarnessSpec
from envrig.protocol.limits import DEFAULT_LIMITS, Limits

M = TypeVar("M", bound=BaseModel)
SUFFIXES = (".yaml", ".yml", ".json")
_MOST_PROBLEMS = 10
_EXPECTED = {
    "string_type": "expected text; put it in quotes, or write '' for none",
    "list_type": "expected a list; begin each item with '- '",
    "dict_type": "expected a mapping, as in {command: look}",
    "int_type": "expected a whole number, without quotes",
    "bool_type": "expected true or false, without quotes",
    "float_type": "expected a number such as 0.5, without quotes",
    "missing": "it is missing; add it",
}


@dataclass(frozen=True)
class LoadedHarness:
    """A valid harness, with the document that it came from."""

    spec: HarnessSpec
    name: str
    digest: str
    document: Document

    def reject(self, mistakes: Iterable[Problem]) -> None:
        """Raises HarnessError if there are any mistakes."""
        reject(self.document, mistakes)


def reject(document: Document, mistakes: Iterable[Problem]) -> None:
    """Raises HarnessError, with the line of each, if there are any mistakes."""
    if problems := [_line(document, m.location, str(m), m.offset) for m in mistakes]:
        raise _error(problems)


def load_text(content: str | bytes, source: str, limits: Limits = DEFAULT_LIMITS) -> LoadedHarness:
    document = Document(content, source or "harness", limits)
    if source and isinstance(document.value, dict):
        document.value.setdefault("name", Path(source).stem)
    spec = validate(document, HarnessSpec, VERSION)
    if spec.name is None:
        raise HarnessError(_line(document, ("name",), _EXPECTED["missing"]))
    harness = LoadedHarness(spec, spec.name, spec.digest(), document)
    harness.reject(_over_limits(spec, limits))
    return harness


def load_json(text: str) -> LoadedHarness:
    """A harness that a program built. It has no file, so its problems are given without a line."""
    try:
        return load_text(text, "")
    except HarnessError as error:
        raise HarnessError(re.sub(r"(?m)^harness:1: ", "", str(error))) from None


def validate(document: Document, model: type[M], version: int) -> M:
    """Raises HarnessError, with the line of each problem. `version` is the newest of the format."""
    value = document.value
    given = plain(value.get("version")) if isinstance(value, dict) else None
    # Before all else, since a newer format's keys would only be reported as unknown.
    if isinstance(given, int) and given > version:
        message = f"this envrig reads version {version}, not {given}; upgrade envrig"
        raise HarnessError(_line(document, ("version",), message))
    try:
        allowance = PatternAllowance(document.limits.pattern_instructions)
        return model.model_validate(value, context=allowance)
    except ValidationError as error:
        problems = []
        for details in error.errors():
            problems.append(_explain(document, details))
            # Every later pattern would only repeat it.
            if isinstance(details.get("ctx", {}).get("error"), OverPatternLimit):
                break
        raise _error(problems) from None


def load_stored(canonical: str) -> LoadedHarness:
    """A harness that was accepted once. No limit applies, since a later one may be lower."""
    spec = HarnessSpec.model_validate(json.loads(canonical))
    assert spec.name is not None
    # It has no file, so any message points to line 1 of its name.
    return LoadedHarness(spec, spec.name, spec.digest(), Document("{}", spec.name, DEFAULT_LIMITS))


def load_file(file: str | os.PathLike[str], limits: Limits = DEFAULT_LIMITS) -> LoadedHarness:
    try:
        with open(file, "rb") as stream:
            content = stream.read(limits.harness_bytes + 1)
    except OSError as error:
        raise HarnessError(f"cannot read the harness {file}: {error.strerror}") from None
    return load_text(content, os.fspath(file), limits)


def load_paths(paths: Iterable[str | Path], limits: Limits = DEFAULT_LIMITS) -> list[LoadedHarness]:
    """The harnesses in these files, and in the files directly within these folders."""
    by_name: dict[str, LoadedHarness] = {}
    for file in harness_files(paths):
        harness = load_file(file, limits)
        other = by_name.setdefault(harness.name, harness)
        if other.digest != harness.digest:
            message = f"{other.document.source} has the name {harness.name!r} too; rename one"
            harness.reject([Problem(message, "name")])
    return list(by_name.values())


def harness_files(paths: Iterable[str | Path]) -> list[Path]:
    return [file for path in paths for file in _files(Path(path))]


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [f for f in path.iterdir() if f.suffix.lower() in SUFFIXES and f.name[0] != "."]
    if not files:
        raise HarnessError(f"{path} holds no harness: no file ends in {', '.join(SUFFIXES)}")
    return sorted(files)


def _over_limits(spec: HarnessSpec, limits: Limits) -> Iterable[Problem]:
    legs = spec.chain.then if spec.chain else []
    if len(legs) + 1 > limits.harness_legs:
        yield Problem(f"it is over the limit harness_legs ({limits.harness_legs})", "layers")
    if max([len(spec.layers), *(len(leg.layers) for leg in legs)]) > limits.harness_layers:
        yield Problem(f"it is over the limit harness_layers ({limits.harness_layers})", "layers")


def _explain(document: Document, details: ErrorDetails) -> str:
    location: Location = details["loc"]
    if isinstance(mistake := details.get("ctx", {}).get("error"), Problem):
        return _line(document, location + mistake.location, str(mistake), mistake.offset)
    if "hide_tool" in location:
        return _line(document, location[:-1], "expected a tool's name, or true")
    message = _EXPECTED.get(details["type"]) or details["msg"].replace("Input should", "it must")
    return _line(document, location, message)


def _line(document: Document, location: Location, message: str, offset: int = 0) -> str:
    return ": ".join(
        filter(None, [document.locate(location, offset), spell_location(location), message])
    )


def _error(problems: list[str]) -> HarnessError:
    lines = list(dict.fromkeys(problems))
    if len(lines) > _MOST_PROBLEMS:
        lines[_MOST_PROBLEMS:] = [f"and {len(lines) - _MOST_PROBLEMS} more problems"]
    return HarnessError("\n".join(lines))
