"""Serves routes on an HTTP address, on the running event loop."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.routing import BaseRoute

from envrig import TLS, Fault, RequestError, SetupError
from envrig.transport.addresses import split_address
from envrig_server.gateway.connect import error_response
from envrig_server.service.listener import take

# Longer than a model is likely to think, so that no client meets a connection as it closes.
_KEEP_ALIVE_SECONDS = 620


class WebSite:
    """An address that has been taken, so that its URL is known before anything is served."""

    def __init__(self, address: str, tls: TLS | None = None, *, may_move: bool = False) -> None:
        host = split_address(address)[0]
        try:
            self._socket = take(address)
        except SetupError:
            if not may_move:
                raise
            self._socket = take(f"{host}:0")
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._tls = tls
        bound, port = self._socket.getsockname()[:2]
        if ipaddress.ip_address(bound).is_unspecified:
            host = socket.gethostname()
        self.url = f"{'https' if tls else 'http'}://{host}:{port}"

    def close(self) -> None:
        self._socket.close()

    @contextlib.asynccontextmanager
    async def serving(self, routes: Sequence[BaseRoute], message_bytes: int) -> AsyncIterator[None]:
        async def refuse(request: object, error: Any) -> Any:
            return error_response(error)

        config = uvicorn.Config(
            Starlette(routes=routes, exception_handlers={Fault: refuse, RequestError: refuse}),
            lifespan="off",
            log_config=None,
            access_log=False,  # an MCP URL is a secret
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=1,
            ws="websockets-sansio",
            ws_max_size=message_bytes,
            # A client whose model is thinking may answer no ping. Leases free what a dead one held.
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            **self._tls_settings(),
        )
        server = _Server(config)
        task = asyncio.create_task(server.serve([self._socket]))
        try:
            yield
        finally:
            server.should_exit = True
            await task

    def _tls_settings(self) -> dict[str, Any]:
        if not (tls := self._tls):
            return {}
        mutual = {"ssl_ca_certs": str(tls.ca), "ssl_cert_reqs": ssl.CERT_REQUIRED} if tls.ca else {}
        return {"ssl_certfile": tls.cert, "ssl_keyfile": tls.key, **mutual}


class _Server(uvicorn.Server):
    """A uvicorn server that leaves the process's signal handlers alone."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process has its own handlers, which drain first."""
        yield
