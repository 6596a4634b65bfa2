"""Finds a user's files whatever the case of their names, as Windows and macOS would."""

import re
from pathlib import Path


def glob_any_case(folder: Path, pattern: str) -> list[Path]:
    """The sorted matches, less hidden ones. The pattern's only wildcards are `*` and `**`."""
    either = re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", pattern)
    return sorted(
        path
        for path in folder.glob(either)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
