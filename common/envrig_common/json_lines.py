"""Reads JSON and JSON Lines files, in whichever encoding of Unicode they were saved."""

import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from envrig import SetupError

M = TypeVar("M", bound=BaseModel)


def decode_lines(lines: str | Iterable[str | bytes]) -> Iterator[tuple[int, Any]]:
    """The number and value of each line that is not blank.

    Where a line is not JSON, its value is the exception, so that a caller may read on.
    """
    # Not splitlines(), which also splits at characters that JSON allows within a string.
    lines = io.StringIO(lines, newline=None) if isinstance(lines, str) else lines
    for number, line in enumerate(lines, start=1):
        if line.strip():
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                value = error
            yield number, value


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object in a JSON Lines file, with its line's number. Raises SetupError."""
    try:
        with path.open("rb") as file:
            lines = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))
            for number, value in decode_lines(lines):
                yield number, _object(value, f"{path}:{number}")
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"cannot read {path}: it is not UTF-8 text") from None


def read_text(path: Path) -> str:
    """Raises OSError or UnicodeError."""
    content = path.read_bytes()
    return content.decode(json.detect_encoding(content))


def read_json(path: Path) -> Any:
    """Raises OSError or ValueError."""
    return well_formed(json.loads(path.read_bytes()))


def well_formed(value: Any) -> Any:
    """With "?" for each half of a character, as a log that cuts its texts may leave."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def parse_line(kind: type[M], fields: dict[str, Any], place: str) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise SetupError(f"{place}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _object(value: Any, place: str) -> dict[str, Any]:
    advice = "each line must be one whole JSON object"
    if isinstance(value, Exception):
        raise SetupError(f"{place}: {getattr(value, 'msg', value)}; {advice}")
    if not isinstance(value, dict):
        raise SetupError(f"{place}: {advice}")
    return value
