"""An endpoint that asks a model for each reply only once, and keeps the replies in a file.

At temperature 0 the same request has the same reply. Many rollouts begin alike, so this halves the
model's work, and it lets a run go on after a stop.
"""

import contextlib
import hashlib
import json
import threading
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextlib.contextmanager
def remembering(url: str, file: Path) -> Iterator[str]:
    """Gives the base URL to use in place of `url`."""
    file.touch()
    replies: dict[str, str] = dict(map(json.loads, file.read_text().splitlines()))
    locks = defaultdict[str, threading.Lock](threading.Lock)

    def reply_to(body: bytes) -> str:
        with locks[key := hashlib.sha256(body).hexdigest()]:
            if key not in replies:
                headers = {"Content-Type": "application/json"}
                request = urllib.request.Request(f"{url}/chat/completions", body, headers)
                with urllib.request.urlopen(request) as response:
                    replies[key] = response.read().decode()
                with file.open("a") as kept:
                    kept.write(json.dumps([key, replies[key]]) + "\n")
        return replies[key]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            reply = reply_to(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(reply.encode())

        def log_message(self, *_: object) -> None:
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
