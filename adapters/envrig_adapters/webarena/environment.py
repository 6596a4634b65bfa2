"""The WebArena environment."""

import os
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
from envrig_adapters.webarena.navigation import NavigationTools
from envrig_server import tool

_LOGINS_FIX = "--option logins=DIR, the folder that WebArena's auto_login.py fills"


class WebArena(NavigationTools):
    """Carry out the task in a web browser.

    You see the page as an accessibility tree. Name an element by its ref: e5 for [ref=e5]. Only
    the listed sites can be reached. Finish with answer, on the page that shows your result. If the
    task asks no question, answer with empty text. If it cannot be done, answer N/A.
    """

    # The sites keep what an agent changes, so the same actions may give another result.
    replay = "never"
    answer_tool = "answer"

    _viewport: ClassVar[dict[str, int]] = {"width": 1280, "height": 720}
    _urls: ClassVar[dict[str, str]]
    _logins: ClassVar[Path | None]
    _evaluators: ClassVar[Evaluators]
    _answer = ""

    @classmethod
    def needs(
        cls, logins: Path | None = None, chromium: str | None = None, **options: object
    ) -> list[Need]:
        # No task is played on the home page, so it is not needed.
        given = {site: bool(options.get(site)) for site in SITES if site != "homepage"}
        # Each site is optional, but with no site at all no task can be played.
        optional = any(given.values())
        return [
            *_software(chromium),
            *(Need(f"the site {s}", given[s], f"--option {s}=URL", optional) for s in given),
            Need("logins", bool(logins and any(logins.glob("*_state.json"))), _LOGINS_FIX, True),
            Need("a judge", bool(options.get("judge")), JUDGE_FIX, optional=True),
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
    ) -> None:
        require(_software(chromium))
        urls = (shopping, shopping_admin, reddit, gitlab, map, wikipedia, homepage)
        cls._urls = {s: checked_url(s, url) for s, url in zip(SITES, urls, strict=True) if url}
        allowed = [*cls._urls.values(), *(checked_url("allow", url) for url in allow or ())]
        cls._reachable = frozenset(found for url in allowed if (found := address_of(url)))
        cls._chromium = Chromium(chromium, chromium_sandbox, cls._reachable)
        cls._logins = logins
        key = os.environ.get(judge_key_variable)
        model = Judge(checked_url("judge", judge), judge_model, key) if judge else None
        cls._evaluators = Evaluators(cls._urls, model)

    def tasks(self) -> list[Task]:
        # Tasks of one template differ only in their values, so they share a split.
        return [
            Task(
                id=str(config.raw["task_id"]),
                split=split_of(str(config.raw["intent_template_id"]), self._test_percent),
                data=config,
                tags=tuple(config.raw["sites"]),
            )
            for config in read_configs(self._urls)
        ]

    def reset(self, task: Task, seed: int) -> Observation:
        self._config: TaskConfig = task.data
        self._require_sites()
        login = self._login()
        self._evaluators.require_ready(self._config)
        self._open(storage_state=login, geolocation=self._config.raw["geolocation"])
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

    def _require_sites(self) -> None:
        for site in self._config.raw["sites"]:
            if site not in self._urls:
                raise SetupError(f"this task needs the site {site}: --option {site}=URL")
            require_alive(self._urls[site])

    def _login(self) -> Path | None:
        if not (name := self._config.login_file):
            return None
        if not (self._logins and (self._logins / name).is_file()):
            raise SetupError(f"this task needs the login {name}: {_LOGINS_FIX}")
        return self._logins / name


def _software(chromium: str | None) -> list[Need]:
    return [extra("webarena", "webarena", "playwright"), chromium_need(chromium)]
