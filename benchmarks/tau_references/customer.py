"""Stands in for the model of tau2's customer: it reads out its scenario, and leaves when told."""

import contextlib
import http.server
import json
import threading
from collections.abc import Iterator


class _Customer(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, *turns = request["messages"]
        text = "###STOP###" if turns[1:] else prompt["content"].rpartition("<scenario>")[2]
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        reply = {"choices": [{"message": {"role": "assistant", "content": text}}]}
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args: object) -> None:
        pass


@contextlib.contextmanager
def scripted_customer() -> Iterator[list[str]]:
    """Gives the options with which tau2 reaches it."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Customer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield ["customer_model=scripted", f"customer_url=http://127.0.0.1:{server.server_port}/v1"]
        server.shutdown()
