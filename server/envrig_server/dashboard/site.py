"""The dashboard's routes, the frame around each page, and who may see them."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Mapping
from importlib import resources
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from envrig import RequestError
from envrig_common.pages.analysis import Analyst
from envrig_common.pages.markup import Content, document, policy, tag
from envrig_server.dashboard import (
    episode,
    episodes,
    group,
    harness,
    overview,
    rigger,
    task,
    weaknesses,
)
from envrig_server.dashboard.parts import link, name
from envrig_server.dashboard.request import NoSuchPage, PageRequest
from envrig_server.gateway import guard
from envrig_server.store.reader import open_reader

Page = Callable[[PageRequest], Content]
_STOPPED = "The proxy is stopped. This is its store as it was left."
_UNREACHED = "This page's server is stopped, or does not answer. This is the last that it showed."


class Dashboard:
    """A store's pages. They are made one at a time on a thread, so that no step waits for them."""

    def __init__(self, store: Path, analyst: Analyst | None) -> None:
        self._store = store
        self._analyst = analyst
        self._lock = asyncio.Lock()
        self._script = (resources.files(__package__) / "refresh.js").read_text("utf-8")

    def routes(self, admin_token: str | None, on_loopback: bool) -> list[Route]:
        def endpoint(page: Page) -> Callable[[Request], Awaitable[Response]]:
            async def respond(request: Request) -> Response:
                if not (admin_token or (on_loopback and guard.is_direct(request.headers))):
                    message = "the dashboard is for 127.0.0.1 alone, unless there is an admin token"
                    raise RequestError("PERMISSION_DENIED", message)
                guard.require_token(request.headers, admin_token)
                async with self._lock:
                    return await asyncio.to_thread(self._render, page, request.query_params)

            return respond

        diagnoses = weaknesses.Diagnoses()
        pages: dict[str, Page] = {
            "/": functools.partial(overview.page, diagnoses=diagnoses),
            "/weakness": functools.partial(weaknesses.page, diagnoses=diagnoses),
            "/decisions": rigger.decisions_page,
            "/episodes": episodes.page,
            "/episode": episode.page,
            "/group": group.page,
            "/harness": harness.page,
            "/task": task.page,
        }
        return [Route(path, endpoint(page)) for path, page in pages.items()]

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
