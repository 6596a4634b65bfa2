"""Opens gRPC channels with envrig's settings and a caller's credentials."""

from collections.abc import Sequence
from typing import Any

import grpc

from envrig.transport import forks
from envrig.transport.addresses import split_address
from envrig.transport.credentials import NONE, Credentials, read_pems
from envrig.transport.local_token import for_calling

_OPTIONS = [
    # The server's limit is the only one, so the two ends cannot disagree.
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_send_message_length", -1),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
    # A cluster's http_proxy variable is meant for the internet, not for a sidecar.
    ("grpc.enable_http_proxy", 0),
]


class Dialer:
    """Opens channels to one address, whose form and credentials it checks at once.

    Each call on such a channel must be given `metadata`.
    """

    def __init__(self, address: str, credentials: Credentials) -> None:
        split_address(address)
        self.metadata = for_calling(address, credentials).metadata
        self._address = address
        tls, name = credentials.tls, credentials.server_name
        self._options = [*_OPTIONS, ("grpc.ssl_target_name_override", name)] if name else _OPTIONS
        self._tls = grpc.ssl_channel_credentials(*read_pems(tls)) if tls else None

    def aio(self, interceptors: Sequence[Any] = ()) -> grpc.aio.Channel:
        forks.note_aio()
        if self._tls:
            return grpc.aio.secure_channel(
                self._address, self._tls, self._options, None, interceptors
            )
        return grpc.aio.insecure_channel(self._address, _OPTIONS, None, interceptors)

    def blocking(self) -> grpc.Channel:
        forks.note_blocking()
        if self._tls:
            return grpc.secure_channel(self._address, self._tls, self._options)
        return grpc.insecure_channel(self._address, _OPTIONS)


def aio_channel(address: str, credentials: Credentials = NONE) -> grpc.aio.Channel:
    """A channel for generated stubs, which adds the token to each call itself."""
    dialer = Dialer(address, credentials)
    return dialer.aio([_Unary(dialer), _Streaming(dialer)] if dialer.metadata else [])


def no_answer(address: str, details: str, waited: str = "") -> str:
    """Says that a server did not answer, and why, as far as gRPC's own words tell."""
    message = f"no envrig server answered at {address}{waited}"
    cause = details.partition("last error: ")[2].lower()
    if "certificate_verify_failed" in cause:
        return f"{message}: its certificate is not vouched for by the CA given"
    if "verification" in cause or "peer name" in cause:
        return f"{message}: its certificate is for another host name"
    if "wrong_version_number" in cause:
        return f"{message}: it does not speak TLS"
    if any(sign in cause for sign in ("handshake", "socket closed", "reset by peer", "ssl", "eof")):
        return f"{message}: it hung up, as one does that wants TLS or a client certificate"
    return message


class _Signer:
    """Adds the token to each call. gRPC's own call credentials would travel only over TLS."""

    def __init__(self, dialer: Dialer) -> None:
        self._metadata = grpc.aio.Metadata(*dialer.metadata)

    async def _sign(self, continuation: Any, details: Any, request: Any) -> Any:
        return await continuation(details._replace(metadata=self._metadata), request)


# gRPC takes each interceptor for one kind of call only.
class _Unary(_Signer, grpc.aio.UnaryUnaryClientInterceptor):
    """Signs unary calls."""

    intercept_unary_unary = _Signer._sign  # type: ignore[assignment]


class _Streaming(_Signer, grpc.aio.StreamStreamClientInterceptor):
    """Signs streaming calls."""

    intercept_stream_stream = _Signer._sign  # type: ignore[assignment]
