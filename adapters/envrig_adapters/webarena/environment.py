"""The WebArena environment."""

import contextlib
import shlex
import shutil
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import Field

from envrig import Observation, Outcome, SetupError, Task, Verdict
from envrig_adapters.browser.chromium import Chromium, chromium_need
from envrig_adapters.browser.sites import address_of, require_alive
from envrig_adapters.shared.needs import Need, extra, require
from envrig_adapters.shared.splits import split_of
from envrig_adapters.webarena.configs import SITES, TaskConfig, checked_url, read_configs
from envrig_adapters.webarena.evaluators import JUDGE_FIX, Evaluators, tokenizer_need
from envrig_adapters.webarena.judge import Judge
from envrig_adapters.webarena.logins import LOGINS_FIX, find_login, require_signed_in
from envrig_adapters.webarena.navigation import NavigationTools
from envrig_adapters.webarena.restoring import RESTORE_FIX, restored
from envrig_common.file_names import glob_any_case
from envrig_server import tool


class WebArena(NavigationTools):
    """Carry out the task in a web browser.

    You see the page as an accessibility tree. Name an element by its ref: e5 for [ref=e5]. Only
    the listed sites can be reached. Finish with answer, on the page that shows your result. If the
    task asks no question, answer with empty text. If it cannot be done, answer N/A.
    """

    # The sites change, so the same actions may give another result.
    replay = "never"
    answer_tool = "answer"

    _viewport: ClassVar[dict[str, int]] = {"width": 1280, "height": 720}
    _urls: ClassVar[dict[str, str]]
    _logins: ClassVar[Path | None]
    _evaluators: ClassVar[Evaluators]
    _restore: ClassVar[list[str]]
    _held_sites: contextlib.ExitStack | None = None
    _answer = ""

    @classmethod
    def needs(
        cls, logins: Path | None = None, chromium: str | None = None, **options: object
    ) -> list[Need]:
        # No task is played on the home page, so it is not needed.
        given = {site: bool(options.get(site)) for site in SITES if site != "homepage"}
        # Each site is optional, but with no site at all no task can be played.
        optional = any(given.values())
        has_logins = bool(logins and glob_any_case(logins, "*_state.json"))
        return [
            *_software(chromium),
            *(Need(f"the site {s}", given[s], f"--option {s}=URL", optional) for s in given),
            Need("logins", has_logins, LOGINS_FIX, optional=True),
            Need("a judge", bool(options.get("judge")), JUDGE_FIX, optional=True),
            Need("a way to restore the sites", bool(options.get("restore")), RESTORE_FIX, True),
            tokenizer_need(),
        ]

    @classmethod
    def setup(
        cls,
        shopping: str | None = None,
        shopping_admin: str | None = None,
        reddit: str | None = None,
        gitlab: str | None = None,
        map: str | None = None,  # noqa: A002
        wikipedia: str | None = None,
        homepage: str | None = None,
        allow: list[str] | None = None,
        logins: Path | None = None,
        judge: str | None = None,
        judge_model: str = "gpt-5.6-terra",
        judge_key_variable: str = "OPENAI_API_KEY",
        chromium: str | None = None,
        chromium_sandbox: bool = True,
        restore: str = "",
    ) -> None:
        """Takes the options that all episodes share.

        Args:
            shopping: The URL of your copy of the shop. A task needs only its own sites.
            shopping_admin: The URL of the shop's administration site.
            reddit: The URL of the forum.
            gitlab: The URL of GitLab.
            map: The URL of the map.
            wikipedia: The URL of the wiki.
            homepage: The URL of WebArena's home page.
            allow: More URLs whose host and port the browser may reach, such as the map's tile and
                routing servers.
            logins: The folder of storage states, such as `gitlab_state.json`, that WebArena's
                `auto_login.py` writes.
            judge: An OpenAI-compatible base URL, for the tasks whose answer a model judges.
            judge_model: WebArena names `gpt-4-1106-preview`, which OpenAI has retired. Another
                judge may rule differently, so each verdict names its own.
            judge_key_variable: The environment variable that holds the judge's key.
            chromium: The browser's program. By default it is taken from PATH, or else from
                Playwright's own download.
            chromium_sandbox: Turn it off where Chromium's sandbox cannot start. It is always off
                for root.
            restore: A command that puts sites back as they were. It runs before each episode, with
                the task's sites as arguments, such as `gitlab reddit`. The server then plays one
                episode at a time. Without it, tasks that log in are in the held-out split
                `needs_restore`, and those that are judged by a change to a site are refused.
        """
        require(_software(chromium))
        urls = (shopping, shopping_admin, reddit, gitlab, map, wikipedia, homepage)
        cls._urls = {s: checked_url(s, url) for s, url in zip(SITES, urls, strict=True) if url}
        allowed = [*cls._urls.values(), *(checked_url("allow", url) for url in allow or ())]
        cls._reachable = frozenset(found for url in allowed if (found := address_of(url)))
        cls._chromium = Chromium(chromium, chromium_sandbox, cls._reachable)
        cls._logins, cls._restore = logins, shlex.split(restore)
        if cls._restore:
            if not shutil.which(cls._restore[0]):
                raise SetupError(f"the option restore names {cls._restore[0]}, which is no program")
            cls.max_episodes = 1
        model = (
            Judge(checked_url("judge", judge), judge_model, judge_key_variable) if judge else None
        )
        cls._evaluators = Evaluators(cls._urls, model)

    def tasks(self) -> list[Task]:
        def split(config: TaskConfig) -> str:
            # Tasks of one template differ only in their values, so they share a split.
            own = split_of(config.template, self._test_percent)
            # An agent that is logged in can change a site, whatever its task asks for.
            is_unsafe = config.login_file and not self._restore
            return "needs_restore" if own == "train" and is_unsafe else own

        return [
            Task(str(config.raw["task_id"]), split(config), config, tuple(config.raw["sites"]))
            for config in read_configs(self._urls)
        ]

    def reset(self, task: Task, seed: int) -> Observation:
        self._config: TaskConfig = task.data
        self._require_urls()
        self._evaluators.require_ready(self._config)
        self._take_sites()
        self._require_sites()
        login = find_login(self._logins, self._config)
        self._open(storage_state=login, geolocation=self._config.raw["geolocation"])
        require_signed_in(self._window.context, self._config)
        first = self._window.page
        for number, url in enumerate(self._config.start_urls):
            response = (self._window.context.new_page() if number else first).goto(url)
            if response and response.status >= 500:
                raise ConnectionError(f"the page {url} answers with status {response.status}")
        self._window.switch_to(first)
        self._settle()
        sites = ", ".join(f"{site} at {url}" for site, url in self._urls.items())
        self.statement = f"{self._config.raw['intent']}\nSites: {sites}"
        return self._observation(self.statement)

    @tool
    def answer(self, text: Annotated[str, Field(max_length=4_000)] = "") -> Outcome:
        """Finish the task, with your answer if it asks for one. This ends the episode."""
        self._answer = text
        return Outcome("Your answer is recorded.", terminated=True)

    def verify(self) -> Verdict:
        verdict = self._evaluators.grade(self._config, self._answer, self._window.page)
        if not verdict.success:
            # The evaluators score a dead site or browser as a failure, but it is a fault.
            self._window.require_alive()
            self._require_sites()
        return verdict

    def close(self) -> None:
        with self._held_sites or contextlib.nullcontext():
            super().close()

    def _take_sites(self) -> None:
        if self._restore:
            sites = restored(self._restore, self._config.raw["sites"], self._urls)
            self._held_sites = contextlib.ExitStack()
            self._held_sites.enter_context(sites)
        elif self._config.is_judged_by_a_change:
            raise SetupError(f"an earlier episode's changes could pass this task: {RESTORE_FIX}")

    def _require_urls(self) -> None:
        for site in self._config.raw["sites"]:
            if site not in self._urls:
                raise SetupError(f"this task needs the site {site}: --option {site}=URL")

    def _require_sites(self) -> None:
        for site in self._config.raw["sites"]:
            require_alive(self._urls[site])


def _software(chromium: str | None) -> list[Need]:
    return [extra("webarena", "webarena", "playwright"), chromium_need(chromium)]
