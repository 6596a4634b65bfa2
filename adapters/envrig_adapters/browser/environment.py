"""The tools and observations that browser benchmarks share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field, PositiveInt

from envrig import Observation, Outcome, Part
from envrig_adapters.browser.chromium import Chromium
from envrig_adapters.shared.errors import InvalidAction
from envrig_adapters.shared.splits import TEST_PERCENT, Percent
from envrig_server import Environment, tool

if TYPE_CHECKING:
    from envrig_adapters.browser.window import Window

Ref = Annotated[str, Field(description="An element's ref in the tree, such as e5")]
Pixel = Annotated[int, Field(ge=0, le=10_000)]
Text = Annotated[str, Field(max_length=20_000)]

_SCROLLED_SHARE = 0.8


class BrowserEnvironment(Environment):
    """The base of the browser benchmarks: tools that act on a page, which is seen as a tree."""

    # Playwright's blocking API belongs to one thread, and a stuck page can only be killed.
    isolation = "process"
    max_episodes = 8

    _chromium: ClassVar[Chromium]
    _viewport: ClassVar[dict[str, int]]

    def __init__(
        self,
        max_steps: PositiveInt = 30,
        screenshots: bool = False,
        max_chars: PositiveInt = 20_000,
        test_percent: Percent = TEST_PERCENT,
    ) -> None:
        """Takes the options of an episode.

        Args:
            max_steps: The step limit of an episode.
            screenshots: Adds a PNG part to each observation of a page.
            max_chars: A longer accessibility tree comes in parts, which the tool `read` shows.
            test_percent: The share of the tasks that is held out. A MiniWoB page's variants share a
                split, as do the tasks of one WebArena template.
        """
        self.max_steps = max_steps
        self._screenshots = screenshots
        self._max_chars = max_chars
        self._test_percent = test_percent
        self._opened: Window | None = None

    @tool
    def click(self, element: Ref) -> Outcome:
        """Click an element."""
        return self._act(lambda: self._window.click(element))

    @tool
    def click_at(self, x: Pixel, y: Pixel) -> Outcome:
        """Click a point, in pixels from the top left corner of the window."""
        return self._act(lambda: self._window.page.mouse.click(x, y))

    @tool(name="type")
    def type_text(self, element: Ref, text: Text) -> Outcome:
        """Replace the text in a field. It does not press Enter."""
        return self._act(lambda: self._window.type(element, text))

    @tool
    def select(self, element: Ref, options: list[Text]) -> Outcome:
        """Choose options in a drop-down or a list, by their labels."""
        return self._act(lambda: self._window.element(element).select_option(label=options))

    @tool
    def press(self, keys: Annotated[str, Field(max_length=50)]) -> Outcome:
        """Press a key or a combination, such as Enter, ArrowDown or Control+a."""
        return self._act(lambda: self._window.press(keys))

    @tool
    def hover(self, element: Ref) -> Outcome:
        """Move the pointer onto an element."""
        return self._act(lambda: self._window.element(element).hover())

    @tool
    def drag(self, element: Ref, onto: Ref) -> Outcome:
        """Drag an element, and drop it on another."""
        find = self._window.element
        return self._act(lambda: find(element).drag_to(find(onto), steps=5))

    @tool
    def scroll(self, direction: Literal["up", "down"], element: Ref | None = None) -> Outcome:
        """Scroll the page, or one element, by most of the window's height."""
        pixels = self._viewport["height"] * _SCROLLED_SHARE * (1 if direction == "down" else -1)

        def move() -> None:
            if element is None:
                self._window.page.evaluate("pixels => scrollBy(0, pixels)", pixels)
            else:
                box = self._window.element(element)
                box.evaluate("(box, pixels) => box.scrollBy(0, pixels)", pixels)

        return self._act(move)

    @tool(read_only=True)
    def read(self, part: PositiveInt = 1) -> Outcome:
        """Wait a moment and look again. A long page comes in parts: name the one to show."""
        return self._act(lambda: None, part)

    def observe(self) -> Observation:
        return self._observation()

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    @abstractmethod
    def _settle(self) -> None:
        """Lets the page react to an action."""

    def _heading(self) -> list[str]:
        """The lines above the tree."""
        return []

    def _outcome(self, observation: Observation, invalid: bool) -> Outcome:
        return Outcome(observation, invalid=invalid)

    @property
    def _window(self) -> "Window":
        assert self._opened
        return self._opened

    def _open(self, **settings: Any) -> None:
        from envrig_adapters.browser.window import Window

        self._opened = Window(self._chromium.new_context(viewport=self._viewport, **settings))

    def _act(self, action: Callable[[], object], part: int = 1) -> Outcome:
        from playwright.sync_api import Error

        problem = ""
        try:
            action()
        except InvalidAction as mistake:
            problem = str(mistake)
        except Error as error:
            self._window.require_alive()
            problem = _explain(error.message)
        self._settle()
        return self._outcome(self._observation(problem, part), invalid=bool(problem))

    def _observation(self, opening: str = "", part: int = 1) -> Observation:
        window = self._window
        parts = _split(window.tree(), self._max_chars)
        part = min(part, len(parts))
        lines = [opening, *(f"A dialog was accepted: {text[:500]}" for text in window.dialogs[-3:])]
        lines += [*self._heading(), parts[part - 1]]
        if len(parts) > 1:
            lines.append(f"This is part {part} of {len(parts)}. Use read for another.")
        window.dialogs.clear()
        picture = window.screenshot() if self._screenshots else None
        pictures = [Part("image/png", picture)] if picture else []
        return Observation("\n".join(filter(None, lines)), parts=pictures)


def _explain(message: str) -> str:
    reason = message.partition("\n")[0].split(": ", 1)[-1][:300]
    if reason.startswith("Timeout"):
        reason = "it timed out. The target may be covered, disabled, read-only or missing."
    elif "ERR_PROXY_CONNECTION_FAILED" in reason:
        reason = "it leads outside the sites."
    return f"That did not work: {reason}"


def _split(tree: str, max_chars: int) -> list[str]:
    """Cuts the tree into parts, between lines unless one line is too long for a part."""
    parts, start = [], 0
    while len(tree) - start > max_chars:
        end = tree.rfind("\n", start, start + max_chars) + 1 or start + max_chars
        parts.append(tree[start:end].rstrip("\n"))
        start = end
    return [*parts, tree[start:]]
