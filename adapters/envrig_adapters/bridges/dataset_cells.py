"""Reads a row's cells: by dotted names, as chats, and as the answers that they may hold."""

import ast
import contextlib
import json
from collections.abc import Iterator
from typing import Any

from envrig.text.python_code import parse_expression
from envrig_adapters.shared.splits import wording

Row = dict[str, Any]
_USER_ROLES = ("user", "human", "")
_SYSTEM_ROLES = ("system", "developer")


class BadRow(Exception):
    """The message never quotes a cell, which may hold an answer."""


def cell_of(row: Any, name: str) -> Any:
    """The cell of that name, where a dot leads into an object or a list. Raises KeyError."""
    row = _decoded(row)
    fields = {str(n): item for n, item in enumerate(row)} if isinstance(row, list) else row
    if isinstance(fields, dict):
        if name in fields:
            return fields[name]
        for key in fields:
            if name.startswith(f"{key}."):
                with contextlib.suppress(KeyError):
                    return cell_of(fields[key], name.removeprefix(f"{key}."))
    raise KeyError(name)


def has_cell(row: Any, name: str) -> bool:
    with contextlib.suppress(KeyError):
        cell_of(row, name)
        return True
    return False


def names_in(row: Row) -> list[str]:
    """The names of a row's cells, the outermost first."""
    objects = {key: cell for key, cell in row.items() if isinstance(cell, dict)}
    return [*row, *(f"{key}.{name}" for key in objects for name in names_in(objects[key]))]


class Prompt:
    """A prompt's cell, which is text or a chat. What follows the user's last turn is hidden."""

    def __init__(self, cell: Any) -> None:
        turns = [_turn(message) for message in _messages(cell)]
        asking = [n for n, (role, _) in enumerate(turns) if role in _USER_ROLES]
        asking = asking or [n for n, (role, _) in enumerate(turns) if role in _SYSTEM_ROLES]
        if not asking:
            raise BadRow("its prompt has no message from the user")
        shown, hidden = turns[: asking[-1] + 1], turns[asking[-1] + 1 :]
        shown += [(role, text) for role, text in hidden if role in _SYSTEM_ROLES]
        if any(text is None for _, text in shown):
            raise BadRow("its prompt is neither text nor a list of messages with text")
        self.text = "\n\n".join(str(text) for _, text in shown)
        self.question = wording(" ".join(str(turns[n][1]) for n in asking))
        """What is asked, whatever its case, its spacing and the system's message."""
        replies = [text for role, text in hidden if text and role not in _SYSTEM_ROLES]
        self.reference = replies[-1] if replies else None


def answers_in(cell: Any) -> list[str]:
    """The texts that a reference may stand for: a list may hold answers, or be one."""
    decoded = _decoded(cell)
    parts = [_as_text(leaf) for leaf in _leaves(decoded)]
    if isinstance(cell, str):
        return list(dict.fromkeys(filter(None, [cell, *parts])))
    whole = [json.dumps(cell, ensure_ascii=False, default=str), str(cell)] if parts else []
    return list(dict.fromkeys(filter(None, [*parts, *whole])))


def _as_text(value: Any) -> str:
    """A tool that passes whole numbers through floats writes 7 as 7.0."""
    is_whole = isinstance(value, float) and value.is_integer()
    return "" if value is None else str(int(value) if is_whole else value)


def as_name(cell: Any) -> str:
    return _as_text(cell).strip()


def _leaves(cell: Any) -> Iterator[Any]:
    if isinstance(cell, dict | list):
        for item in cell.values() if isinstance(cell, dict) else cell:
            yield from _leaves(item)
    elif cell is not None:
        yield cell


def _messages(cell: Any) -> list[Any]:
    decoded = _decoded(cell)
    if isinstance(cell, str):
        # Text that only looks like JSON stays text.
        is_chat = isinstance(decoded, list) and decoded and all(_turn(m)[0] for m in decoded)
        return decoded if is_chat else [{"content": cell}]
    return cell if isinstance(cell, list) else [None]


def _turn(message: Any) -> tuple[str, str | None]:
    """The role and the text of a message, in OpenAI's forms or in ShareGPT's."""
    if not isinstance(message, dict):
        return "", None
    role = str(message.get("role") or message.get("from") or message.get("type") or "")
    content = message.get("content", message.get("value"))
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, dict) else None for part in content]
        content = "\n".join(map(str, texts)) if all(isinstance(t, str) for t in texts) else None
    return role.strip().lower(), content if isinstance(content, str) else None


def _decoded(cell: Any) -> Any:
    """A table's cell holds a list or an object as JSON, or as Python's text if pandas wrote it."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        for parse in (json.loads, _python_value):
            with contextlib.suppress(
                MemoryError, RecursionError, SyntaxError, TypeError, ValueError
            ):
                return parse(cell.strip())
    return cell


def _python_value(text: str) -> Any:
    """NumPy prints an array's objects on lines of their own, with no commas."""
    return ast.literal_eval(parse_expression(text.replace("}\n {", "}, {")))
