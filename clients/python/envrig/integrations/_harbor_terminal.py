"""Stands in for the tmux that Harbor's Terminus types into, so that only commands are steps."""

import base64
import re
import shlex
from collections.abc import Awaitable, Callable

from envrig import Observation, SetupError
from envrig.text.hints import joined

_BANNER = (
    "This terminal runs each command to its end, with no input. Editors, pagers and prompts do "
    "not work, and nor does Ctrl+C. Start a server or a long job with &."
)
_PROMPT = "$ "
_PROBES = ("tmux -V", "asciinema --version")
_NEW_SESSION = re.compile(r"export TERM=.* && tmux new-session (?P<variables>-e )?.*-y (\d+)", re.S)
# Keys that are too long for `send-keys` come in pieces, by way of a file.
_PIECE = re.compile(r"printf %s (\S+) \| base64 -d >>? /tmp/\.runtime-tmux-paste-")
_UPKEEP = re.compile(r"tmux set-option |timeout \S+ tmux wait |rm -f /tmp/\.runtime-tmux-paste-")
_SKIPPED = re.compile(r"|clear|asciinema rec --stdin \S+")
_KEYS = dict.fromkeys(["Enter", "KPEnter", "C-m", "C-j", "^M", "^J"], "\n") | {
    "Space": " ",
    "Tab": "\t",
    "; tmux wait -S done": "",
}
_OTHER_KEY = re.compile(
    r"([CM]-)+\w+|[CM]-.|F\d+|Escape|Up|Down|Left|Right|Home|End|BSpace|Page(Up|Down)|[NP]Page"
)
_LITERAL = re.compile(
    r"""\\. | (?<!\S)\#[^\n]* | '[^']*' | "(?:\\.|[^"\\])*" | <<<
    | <<-?[ \t]*['"\\]?(\w+)\b[^\n]*\n (?:[^\n]*\n)*? \t*\1(?=\n)""",
    re.S | re.X,
)
_LEFT_OPEN = re.compile(r"""['"]|<<|(\||&&)\s*$""")
_KEYWORD = r"(?:^|[\n;&|({{]|\bdo |\bthen |\belse )\s*(?:{})(?![^\s;)])"
_PAIRS = [
    (_KEYWORD.format("if|for|while|until|case"), _KEYWORD.format("fi|done|esac")),
    (r"\(", r"\)"),
    (r"\{", r"\}"),
]


class Terminal:
    """A screen that only grows. What is typed on it is run as soon as it is a whole command.

    Args:
        opening: What the first screen says besides the banner.
        run: Takes a command's step.
        has_ended: Whether the episode can take no more steps.
    """

    def __init__(
        self,
        opening: str,
        run: Callable[[str], Awaitable[Observation]],
        has_ended: Callable[[], bool],
    ) -> None:
        self._run, self._has_ended = run, has_ended
        self._opening = self._shown = joined(_BANNER, opening) + "\n"
        self._typed = self._pasted = ""
        self._height = 0

    async def answer(self, request: str) -> tuple[int, str] | None:
        """The exit status and output of one of Terminus's requests, or None for any other."""
        if request in _PROBES:
            return 0, ""
        if session := _NEW_SESSION.match(request):
            if session["variables"]:
                raise SetupError(
                    "envrig cannot give --agent-env to the terminal. Set the model's variables "
                    "in Harbor's own environment, and the task's in its task.toml"
                )
            self._height = int(session[2])
        elif not self._height:
            return None
        elif request.startswith("tmux has-session "):
            return int(self._has_ended()), ""
        elif request.startswith("tmux capture-pane "):
            return 0, await self._screen(whole=" -S - " in request)
        elif request.startswith("tmux send-keys "):
            words = shlex.split(request)
            await self._type(words[words.index("--") + 1 :])
        elif piece := _PIECE.match(request):
            self._pasted += piece[1]
        elif request.startswith("tmux load-buffer "):
            pasted, self._pasted = self._pasted, ""
            await self._type([base64.b64decode(pasted).decode()])
        elif not _UPKEEP.match(request):
            return None
        return 0, ""

    async def _type(self, keys: list[str]) -> None:
        for key in keys:
            if key == "C-c":
                self._shown += f"{_PROMPT}{self._typed}^C\n"
                self._typed = ""
            elif key not in _KEYS and _OTHER_KEY.fullmatch(key):
                self._shown += f"{_PROMPT}[The key {key} does nothing here.]\n"
            else:
                self._typed += _KEYS.get(key, key).replace("\r\n", "\n").replace("\r", "\n")
            if not is_unfinished(self._typed[: self._typed.rfind("\n") + 1]):
                await self._enter()

    async def _enter(self) -> None:
        """Runs the lines that have been ended, as one command."""
        lines, newline, self._typed = self._typed.rpartition("\n")
        if not newline or _SKIPPED.fullmatch(lines.strip()) or self._has_ended():
            return
        result = await self._run(lines)
        self._shown += joined(_PROMPT + lines, result.text.rstrip("\n"), result.hint) + "\n"

    async def _screen(self, whole: bool) -> str:
        # If a command only looks unfinished, it must not wait for ever. Bash is the judge of it.
        await self._enter()
        screen = self._shown + _PROMPT + self._typed
        if whole or self._shown == self._opening:
            return screen
        return "\n".join(screen.split("\n")[-self._height :])


def is_unfinished(lines: str) -> bool:
    """Whether Bash would seem to ask for another line, as within a here-document or a loop."""
    code = _LITERAL.sub("_", lines)
    return bool(lines.endswith("\\\n") or _LEFT_OPEN.search(code)) or any(
        len(re.findall(opener, code)) > len(re.findall(closer, code)) for opener, closer in _PAIRS
    )
