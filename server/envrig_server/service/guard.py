"""Who may call an address: those with its token, and over its TLS."""

import hmac
import ipaddress
import socket
from collections.abc import Iterable
from typing import Any

import grpc

from envrig import SetupError
from envrig.transport.addresses import split_address
from envrig.transport.credentials import TLS, read_pems

# Probes, such as Kubernetes' own, cannot send a token.
_HEALTH = "grpc.health.v1.Health"
_REFUSAL = (
    "the bearer token is missing or wrong; unless the server was given one,"
    " it is in its user's ~/.local/state/envrig/token"
)


class TokenCheck(grpc.aio.ServerInterceptor):
    """Refuses a call without the bearer token, before any of its messages is read."""

    def __init__(self, token: str, open_services: Iterable[str] = ()) -> None:
        self._token = token.encode()
        self._open = tuple(f"/{service}/" for service in (_HEALTH, *open_services))

    async def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        details = handler_call_details
        header = dict(details.invocation_metadata).get("authorization", "")
        scheme, _, token = header.partition(" ")
        right = scheme.lower() == "bearer" and hmac.compare_digest(token.encode(), self._token)
        if right or details.method.startswith(self._open):
            return await continuation(details)

        async def refuse(requests: object, context: Any) -> None:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, _REFUSAL)

        return grpc.stream_stream_rpc_method_handler(refuse)


def server_credentials(tls: TLS) -> grpc.ServerCredentials:
    """With a `ca`, every caller needs a certificate that it vouches for."""
    ca, key, cert = read_pems(tls)
    if not (key and cert):
        raise SetupError("TLS needs --tls-cert and --tls-key")
    return grpc.ssl_server_credentials([(key, cert)], ca, require_client_auth=ca is not None)


def is_loopback(address: str) -> bool:
    host, port = split_address(address)
    try:
        found = socket.getaddrinfo(host.strip("[]"), port)
    except (OSError, UnicodeError):
        raise SetupError(f"cannot listen on {address}: the host is not known") from None
    return all(ipaddress.ip_address(where[0]).is_loopback for *_, where in found)


def require_loopback(address: str, remedies: str) -> None:
    """Raises SetupError, which names the `remedies`, unless the address is on loopback."""
    if not is_loopback(address):
        raise SetupError(f"{address} would be open to the whole network; pass {remedies}")
