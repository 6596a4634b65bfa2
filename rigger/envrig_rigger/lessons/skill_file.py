"""Reads and writes a SKILL.md, in the format of agentskills.io."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

NAME = "SKILL.md"
VERSION = 1
_FENCE = re.compile(r"^---[ \t]*$", re.MULTILINE)
_LONGEST_NAME = 64


def listed(lessons: Iterable[str]) -> str:
    """The lessons as an agent is given them."""
    return "\n".join(f"- {lesson}" for lesson in lessons)


def body_of(text: str) -> str:
    """What follows the front matter, if there is any. Raises ValueError."""
    if not _FENCE.match(text):
        return text.strip()
    _, _, *body = _FENCE.split(text, maxsplit=2)
    if not body:
        raise ValueError("its front matter has no closing line of ---")
    return body[0].strip()


def name_for(file: Path, env: str) -> str:
    """A skill has its folder's name. If that is not valid, it is named for its environment."""
    folder = file.resolve().parent.name
    return folder if folder and folder == _as_name(folder) else _as_name(f"{env} lessons")


def render(name: str, env: str, body: str) -> str:
    description = f"Lessons for an agent that works in {env}. Use them for every task there."
    front = [f"name: {json.dumps(name)}", f"description: {json.dumps(description)}"]
    front += ["metadata:", f'  envrig-version: "{VERSION}"']
    return "\n".join(["---", *front, "---", *(["", body] if body else []), ""])


def _as_name(text: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", text.lower()))[:_LONGEST_NAME].rstrip("-")
