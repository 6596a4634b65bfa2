"""The dashboard's routes, the frame around each page, and who may see them."""

import asyncio
import functools
import hmac
import os
from collections.abc import Awaitable, Callable, Mapping
from importlib import resources
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from envrig import RequestError
from envrig.transport.local_token import local_token
from envrig_common.pages.analysis import Analyst
from envrig_common.pages.markup import Content, document, policy, tag
from envrig_server.dashboard import (
    episode,
    episodes,
    group,
    harness,
    ladders,
    overview,
    rigger,
    task,
    weaknesses,
)
from envrig_server.dashboard.diagnoses import Diagnoses
from envrig_server.dashboard.parts import link, name
from envrig_server.dashboard.request import NoSuchPage, PageRequest
from envrig_server.gateway import guard
from envrig_server.store.reader import open_reader

Page = Callable[[PageRequest], Content]
_STOPPED = "The proxy is stopped. This is its store as it was left."
_UNREACHED = "This page's server is stopped, or does not answer. This is the last that it showed."
_NOT_SIGNED_IN = (
    "open the link that envrig printed as it started, or give the token as the password"
)


class Dashboard:
    """A store's pages. They are made one at a time on a thread, so that no step waits for them."""

    def __init__(self, store: Path, analyst: Analyst | None, admin_token: str | None) -> None:
        self._token = admin_token or local_token()
        # A link stays in a browser's history, so its key opens this store's pages and no more.
        key = hmac.new(self._token.encode(), os.fsencode(store.resolve()), "sha256").hexdigest()
        self.path = "" if admin_token else f"/dashboard/{key[:32]}"
        """Needs no password. A token that the user gave has no such path, which logs would keep."""
        self._store = store
        self._analyst = analyst
        self._lock = asyncio.Lock()
        self._script = (resources.files(__package__) / "refresh.js").read_text("utf-8")

    def routes(self) -> list[Route]:
        def endpoint(page: Page) -> Callable[[Request], Awaitable[Response]]:
            async def respond(request: Request) -> Response:
                self._require_sign_in(request)
                async with self._lock:
                    return await asyncio.to_thread(self._render, page, request.query_params)

            return respond

        diagnoses = Diagnoses()
        pages: dict[str, Page] = {
            "/": functools.partial(overview.page, diagnoses=diagnoses),
            "/weakness": functools.partial(weaknesses.page, diagnoses=diagnoses),
            "/decisions": rigger.decisions_page,
            "/episodes": episodes.page,
            "/episode": episode.page,
            "/group": group.page,
            "/harness": harness.page,
            "/ladder": ladders.page,
            "/task": task.page,
        }
        bases = "", "/dashboard/{key}"
        return [
            Route(base + path, endpoint(page)) for base in bases for path, page in pages.items()
        ]

    def _require_sign_in(self, request: Request) -> None:
        path = f"/dashboard/{request.path_params.get('key')}"
        if not hmac.compare_digest(path.encode(), self.path.encode()):
            try:
                guard.require_token(request.headers, self._token)
            except RequestError as error:
                raise RequestError(error.code, _NOT_SIGNED_IN) from None

    def _render(self, page: Page, query: Mapping[str, str]) -> Response:
        with open_reader(self._store) as reader:
            request = PageRequest(self._store, reader, query, self._analyst)
            try:
                content, status = page(request), 200
            except NoSuchPage as problem:
                content, status = [tag("h1", "Not here"), tag("p", str(problem))], problem.status
            html = document(f"envrig {request.env}", _frame(request), content, script=self._script)
        headers = {
            "Content-Security-Policy": f"{policy(self._script)}; frame-ancestors 'none'",
            "Cache-Control": "no-store",
            "Referrer-Policy": "no-referrer",
        }
        return HTMLResponse(html, status, headers)


def _frame(request: PageRequest) -> Content:
    env, problem = request.env, request.steering.problem
    own = {"Overview": "./", "Episodes": "episodes", "Decisions": "decisions"}
    others = [
        link(name(other), env=other) for other in request.reader.environments() if other != env
    ]
    mistake = "The steering file has a mistake, so its last good content is in force."
    return [
        tag(
            "nav",
            tag("b", "envrig"),
            (link(text, page, env=env) for text, page in own.items()),
            tag("span", "Other environments:", others) if others else None,
        ),
        tag("p.warning.unreached", _UNREACHED),
        None if request.proxy_runs else tag("p.warning", _STOPPED),
        tag("div.warning", mistake, tag("pre", problem)) if problem else None,
    ]
