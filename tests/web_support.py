"""Stand-in web sites on loopback, and ways to read a browser's observations."""

import contextlib
import http.server
import importlib.util
import re
import threading
from urllib.parse import parse_qs, urlsplit

from envrig_adapters.browser.chromium import find_chromium
from support import need


def need_browser(extra):
    found = all(map(importlib.util.find_spec, (extra, "playwright")))
    need(found, f"needs the extra: pip install '.[{extra}]'")
    need(find_chromium(None), "needs Chromium: apt-get install chromium")


def refs(seen, pattern):
    """The refs on the lines of the tree that match."""
    text = getattr(seen, "observation", seen).text
    return re.findall(rf"- {pattern}.*?\[ref=(\w+)\]", text)


async def click(episode, pattern):
    return await episode.step("click", {"element": refs(episode, pattern)[0]})


@contextlib.contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    server.url = f"http://127.0.0.1:{server.server_port}"
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class WebSite(http.server.ThreadingHTTPServer):
    """Serves `pages`, or `home`, and keeps a biography that a form changes."""

    def __init__(self, home="<h1>Home</h1>"):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.home, self.pages, self.redirects = home, {}, {}
        self.status, self.biography = 200, ""
        self.connections, self.requests = 0, []

    def verify_request(self, request, client_address):
        self.connections += 1
        return True

    def handle_error(self, request, client_address):
        """A browser drops connections as it likes."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site, url = self.server, urlsplit(self.path)
        site.requests.append((url.path, self.headers["Cookie"]))
        if url.path == "/save":
            (site.biography,) = parse_qs(url.query)["biography"]
        self.send_response(302 if url.path in site.redirects else site.status)
        if url.path in site.redirects:
            self.send_header("Location", site.redirects[url.path])
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        page = site.pages.get(url.path, site.home)
        self.wfile.write(page.replace("{biography}", site.biography).encode())

    def log_message(self, *args):
        pass
