"""Serves the dashboard of a store, with no proxy."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from envrig.protocol.limits import MIB
from envrig_common.pages.analysis import Analyst
from envrig_server.dashboard.site import Dashboard
from envrig_server.gateway.web import WebSite
from envrig_server.service.guard import require_loopback
from envrig_server.store.reader import open_reader


@contextlib.asynccontextmanager
async def viewing(
    store: Path, address: str, analyst: Analyst | None, admin_token: str | None = None
) -> AsyncIterator[str]:
    """Serves the dashboard for as long as the context lasts, and gives its URL."""
    with open_reader(store) as reader:
        reader.environments()
    if not admin_token:
        require_loopback(address, "--admin-token-file")
    with contextlib.closing(WebSite(address)) as web:
        dashboard = Dashboard(store, analyst, admin_token)
        async with web.serving(dashboard.routes(), MIB):
            yield web.url + dashboard.path
