"""Takes a designer's calls, whoever sends them: checks their arguments, and pages the answers."""

import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from envrig import Fault, RequestError, Tool
from envrig.errors import suggest
from envrig.harness.legs import spell_location
from envrig.protocol import wire
from envrig.text.actions import parse_args
from envrig_common.wording import count
from envrig_rigger.certify.play_code import PlayError
from envrig_rigger.observe.band import Band
from envrig_rigger.workbench import tools
from envrig_rigger.workbench.bench import Mistake, Workbench
from envrig_rigger.workbench.pages import PAGE_CHARACTERS, data, pages_of

_TOOLS: tuple[type[tools.DesignerTool], ...] = (
    *(tools.ReadGuide, tools.Overview, tools.ListWeaknesses, tools.ListEpisodes, tools.ReadEpisode),
    *(tools.CallEnvironment, tools.WriteDraft, tools.ReadDraft, tools.Replay, tools.RollOut),
    *(tools.Submit, tools.ReadPage),
)
_PAGES = "workbench pages "


class Answer(NamedTuple):
    """One page, and a last line on what is left of the budget."""

    text: str
    is_error: bool


class Toolbox:
    """The workbench is opened by the first call that needs it, since that may cost rollouts."""

    def __init__(
        self,
        open_bench: Callable[[], Awaitable[Workbench]],
        band: Band,
        can_roll_out: bool,
        page_characters: int = PAGE_CHARACTERS,
    ) -> None:
        self._open_bench = open_bench
        self._bench: Workbench | None = None
        self._page_characters = page_characters
        kinds = [kind for kind in _TOOLS if can_roll_out or kind is not tools.RollOut]
        self.guide = tools.guide(band)
        self.tools: list[Tool] = [kind.listed() for kind in kinds]
        self._kinds = {tool.name: kind for tool, kind in zip(self.tools, kinds, strict=True)}

    async def call(self, name: str, arguments: str | Mapping[str, Any]) -> Answer:
        """Raises what is not the designer's doing: an outage, or a SetupError."""
        try:
            text, is_error = await self._answer(self._parse(name, arguments)), False
        except Mistake as mistake:
            text, is_error = self._first_page(str(mistake)), True
        if bench := self._bench:
            left = f"{count(bench.rollouts_left, 'rollout')} left"
            text += f"\n[{left if bench.budget else 'The agent cannot be rolled out here'}.]"
        return Answer(wire.encode_text(text), is_error)

    def _parse(self, name: str, arguments: str | Mapping[str, Any]) -> tools.DesignerTool:
        if not (kind := self._kinds.get(name)):
            raise Mistake(f"There is no tool {name[:80]!r}; {suggest(name, self._kinds)}")
        try:
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            return kind.model_validate(parse_args(text))
        except ValidationError as error:
            problems = [f"{spell_location(e['loc'])}: {e['msg']}" for e in error.errors()]
        except ValueError as error:
            problems = [f"they are {error}"]
        takes = ", ".join(kind.model_fields) or "nothing"
        raise Mistake(f"Mend the arguments: {'; '.join(problems)}. `{name}` takes {takes}.")

    async def _answer(self, call: tools.DesignerTool) -> str:
        if isinstance(call, tools.ReadGuide):
            return self.guide
        bench = self._bench = self._bench or await self._open_bench()
        if isinstance(call, tools.ReadPage):
            return self._page(bench, call.answer, call.page)
        try:
            return self._first_page("\n".join([part async for part in call.run(bench)]))
        except PlayError as error:
            raise Mistake(f"Mend `plays`, and write the draft again:\n{data(str(error))}") from None
        except (Fault, RequestError) as error:
            is_ours = error.kind == "harness" if isinstance(error, Fault) else _is_invalid(error)
            if not is_ours:
                raise
            raise Mistake(f"That could not be played:\n{data(error.message)}") from None

    def _first_page(self, text: str) -> str:
        pages = pages_of(text, self._page_characters)
        if not (pages[1:] and self._bench):
            return "\n".join(pages)
        answer = hashlib.sha256(json.dumps(pages).encode()).hexdigest()[:8]
        if _PAGES + answer not in self._bench.journal.values:
            self._bench.journal.put(_PAGES + answer, pages)
        return self._page(self._bench, answer, 1)

    def _page(self, bench: Workbench, answer: str, number: int) -> str:
        if not (pages := bench.journal.values.get(_PAGES + answer)):
            raise Mistake(f"There is no answer {answer[:40]!r}; take the id from a page's end.")
        if number > len(pages):
            raise Mistake(f"That answer has {len(pages)} pages.")
        more = (
            f' For the next, call `read_page` with {{"answer": "{answer}", "page": {number + 1}}}.'
        )
        return (
            f"{pages[number - 1]}\n[Page {number} of {len(pages)}.{more * (number < len(pages))}]"
        )


def _is_invalid(error: RequestError) -> bool:
    return error.code == "INVALID_ARGUMENT"
