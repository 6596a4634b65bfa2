"""The MiniWoB++ environment."""

import contextlib
import importlib.metadata
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar
from urllib.parse import unquote, urlsplit

from envrig import Observation, Outcome, Task, Verdict
from envrig_adapters.browser.chromium import Chromium, chromium_need
from envrig_adapters.browser.environment import BrowserEnvironment
from envrig_adapters.miniwob import scripts
from envrig_adapters.shared.needs import Need, extra, require
from envrig_adapters.shared.splits import split_of

if TYPE_CHECKING:
    from playwright.sync_api import Route

_SITE = "http://miniwob.invalid"
_START_TIME = "2017-01-01T12:00:00Z"
_STEP_MS = 500
_TEXT_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript"}


class MiniWoB(BrowserEnvironment):
    """Carry out the task on a small web page.

    You see the page as an accessibility tree. Name an element by its ref: e5 for [ref=e5]. The
    episode ends when the page has judged your attempt, often at a click on its last button.
    """

    # Styles animate in real time, so the same actions may show other trees and pictures.
    replay = "outcome"

    _viewport: ClassVar[dict[str, int]] = {"width": 332, "height": 214}
    _pages: ClassVar[Path]
    _version: ClassVar[str]
    _raw_reward: float | None = None

    @classmethod
    def needs(cls, chromium: str | None = None) -> list[Need]:
        return [extra("miniwob", "miniwob", "playwright"), chromium_need(chromium)]

    @classmethod
    def setup(cls, chromium: str | None = None, chromium_sandbox: bool = True) -> None:
        """Takes the options that all episodes share.

        Args:
            chromium: The browser's program. By default it is taken from PATH, or else from
                Playwright's own download.
            chromium_sandbox: Turn it off where Chromium's sandbox cannot start. It is always off
                for root.
        """
        require(cls.needs(chromium))
        package = importlib.metadata.distribution("miniwob")
        cls._pages = Path(str(package.locate_file("miniwob/html"))).resolve()
        cls._version = package.version
        cls._chromium = Chromium(chromium, chromium_sandbox, reachable=())

    def tasks(self) -> list[Task]:
        names = sorted(page.stem for page in self._pages.glob("miniwob/*.html"))
        return [Task(id=name, split=split_of(_family(name), self._test_percent)) for name in names]

    def reset(self, task: Task, seed: int) -> Observation:
        self._open()
        self._page = page = self._window.page
        page.route(f"{_SITE}/**", self._serve)
        page.clock.pause_at(_START_TIME)
        page.goto(f"{_SITE}/miniwob/{task.id}.html")
        page.add_style_tag(content=scripts.HIDE_SCOREBOARD)
        page.evaluate(scripts.START, str(seed))
        self._settle()
        self.statement = page.evaluate(scripts.STATEMENT)
        return self._observation(self.statement or "")

    def verify(self) -> Verdict:
        raw = self._raw_reward
        details = {"grader": "miniwob", "version": self._version, "raw_reward": raw}
        return Verdict(raw == 1, score=self._score, details=details)

    @property
    def _score(self) -> float:
        # If a wrong attempt scored below 0, giving up would pay better than trying.
        return max(0.0, self._raw_reward or 0.0)

    def _serve(self, route: "Route") -> None:
        from playwright.sync_api import Error

        request = route.request
        file = (self._pages / unquote(urlsplit(request.url).path).lstrip("/")).resolve()
        with contextlib.suppress(Error):  # the episode has closed
            if request.is_navigation_request() and self._page.url.startswith(_SITE):
                # Status 204 makes the browser stay on the page. A reload would lose the task.
                route.fulfill(status=204)
            elif file.is_relative_to(self._pages) and file.is_file():
                kind = _TEXT_TYPES.get(file.suffix)
                route.fulfill(path=file, content_type=kind and f"{kind}; charset=utf-8")
            else:
                route.fulfill(status=404)

    def _settle(self) -> None:
        from playwright.sync_api import Error

        for tab in self._window.context.pages:
            if tab is not self._page:
                tab.close()
        try:
            self._page.clock.run_for(_STEP_MS)
        except Error:  # one of the page's own timers threw
            self._window.require_alive()
        if self._page.url.startswith(_SITE):
            self._page.evaluate(scripts.NAME_CONTROLS)
            self._raw_reward = self._page.evaluate(scripts.REWARD)
        else:
            self._raw_reward = 0.0

    def _outcome(self, observation: Observation, invalid: bool) -> Outcome:
        over = self._raw_reward is not None
        return Outcome(observation, reward=self._score, terminated=over, invalid=invalid)


def _family(page: str) -> str:
    """A page's variants, such as `choose-date-easy`, pose its problems, and so share its split."""
    return "-".join(page.split("-")[:2])
