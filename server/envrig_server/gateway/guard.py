"""Who may use an HTTP address: those with its token, and no web page from elsewhere."""

import base64
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from envrig import RequestError


def require_token(headers: Headers, *tokens: str | None) -> None:
    """Any of the tokens will do; if the first is None, none is needed.

    It may also come as the password of Basic authentication, which is all that a browser, or a
    client that takes only a URL, can send.
    """
    if tokens[0] is None:
        return
    scheme, _, text = headers.get("authorization", "").partition(" ")
    shown = text.encode() if scheme.lower() == "bearer" else _password(text)
    if not any(token and hmac.compare_digest(shown, token.encode()) for token in tokens):
        cause = "the bearer token is wrong" if scheme else "a bearer token is needed"
        raise RequestError("UNAUTHENTICATED", cause)


def refuse_other_origins(headers: Headers) -> None:
    """A browser names the page's origin in every POST and WebSocket; other clients seldom do."""
    origin = headers.get("origin")
    if origin and not (origin.partition("://")[2] == headers.get("host") and is_direct(headers)):
        raise RequestError("PERMISSION_DENIED", "a web page from another origin may not call this")


def is_direct(headers: Headers) -> bool:
    """Whether the host was named in a way that no other site can point here through DNS."""
    try:
        host = urlsplit(f"//{headers.get('host', '')}").hostname or ""
        return host == "localhost" or bool(ipaddress.ip_address(host))
    except ValueError:
        return False


def _password(credentials: str) -> bytes:
    try:
        return base64.b64decode(credentials).partition(b":")[2]
    except ValueError:
        return b""
