"""Lists, searches and reads the documents. The same request always gives the same text."""

import fnmatch
import itertools
import subprocess
from collections.abc import Sequence
from pathlib import Path

from envrig.errors import suggest
from envrig_adapters.shared.errors import InvalidAction
from envrig_common.file_names import glob_any_case

_MOST_MATCHES = 40
_MOST_IN_A_DOCUMENT = 5
_MATCH_CHARS = 400
_PAGE_CHARS = 16_000
_SEARCH_SECONDS = 30
_DOCUMENTS_IN_A_SEARCH = 500


class Corpus:
    """A folder of text documents. Each method returns text for the agent."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names = [file.name for file in glob_any_case(folder, "*.txt") if file.is_file()]

    def listing(self, pattern: str) -> str:
        names = self._matching(pattern)
        shown = "\n".join(names)
        if len(shown) <= _PAGE_CHARS:
            return shown
        advice = f"[{len(names)} documents, up to {names[-1]}. Narrow the pattern.]"
        return shown[: shown.rindex("\n", 0, _PAGE_CHARS) + 1] + advice

    def search(self, expression: str, pattern: str) -> str:
        """Finds the matching documents in parallel, and then the lines of the first few."""
        names = self._matching(pattern)
        found = []
        for first in range(0, len(names), _DOCUMENTS_IN_A_SEARCH):
            some = names[first : first + _DOCUMENTS_IN_A_SEARCH]
            found += self._ripgrep(expression, some, "--files-with-matches")
        if not (found := sorted(found)):
            return "No match."
        each = _MOST_MATCHES if len(found) == 1 else _MOST_IN_A_DOCUMENT
        flags = "--threads=1", "--with-filename", "--line-number", f"--max-count={each}"
        columns = f"--max-columns={_MATCH_CHARS}", "--max-columns-preview"
        lines = self._ripgrep(expression, found[:_MOST_MATCHES], *flags, *columns)
        summary = f"[Documents that match: {len(found)}. At most {each} lines of each are shown.]"
        return "\n".join([*lines[:_MOST_MATCHES], summary])

    def read(self, name: str, start: int, count: int) -> str:
        if name not in self._names:
            raise InvalidAction(f"There is no document {name[:80]!r}; {suggest(name, self._names)}")
        shown, size = list[str](), 0
        with (self._folder / name).open(encoding="utf-8", errors="replace", newline="\n") as file:
            lines = itertools.islice(enumerate(file, start=1), start - 1, None)
            for number, line in lines:
                if len(shown) == count or size > _PAGE_CHARS:
                    return "\n".join([*shown, f"[It goes on at line {number}.]"])
                shown.append(f"{number}: {line.rstrip()[:_PAGE_CHARS]}")
                size += len(shown[-1])
        return "\n".join([*shown, "[End of the document.]"])

    def _matching(self, pattern: str) -> list[str]:
        wanted = f"*{pattern.lower()}*"
        if not (names := [name for name in self._names if fnmatch.fnmatch(name.lower(), wanted)]):
            raise InvalidAction(f"No document's name matches. They look like {self._names[0]}.")
        return names

    def _ripgrep(self, expression: str, names: Sequence[str], *flags: str) -> list[str]:
        if "\0" in expression or "\n" in expression:
            raise InvalidAction("A search looks within one line at a time.")
        command = ["rg", "--no-config", "--text", "--ignore-case", *flags]
        try:
            done = subprocess.run(
                [*command, f"--regexp={expression}", "--", *names],
                cwd=self._folder,
                capture_output=True,
                timeout=_SEARCH_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InvalidAction("That search takes too long. Use plainer words.") from None
        complaint = done.stderr.decode(errors="replace").strip()
        if done.returncode not in (0, 1):
            if "regex" not in complaint.partition("\n")[0]:
                raise OSError(f"ripgrep failed: {complaint}")
            raise InvalidAction(f"That is no regular expression: {complaint[:500]}")
        return done.stdout.decode(errors="replace").split("\n")[:-1]
