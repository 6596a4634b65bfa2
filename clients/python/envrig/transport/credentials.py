"""What a caller shows, or a listener asks for: a bearer token, and TLS."""

import secrets
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from envrig.errors import SetupError


@dataclass(frozen=True, kw_only=True)
class TLS:
    """The PEM files with which a client speaks TLS.

    Attributes:
        ca: The authority that vouches for the server. Without it, the public authorities do.
        cert: The client's own certificate, which only mutual TLS needs.
        key: The key of `cert`.
    """

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None


@dataclass(frozen=True)
class Credentials:
    """The token and the TLS files of one end of a connection. Both are optional."""

    token: str | None = field(default=None, repr=False)
    tls: TLS | None = None
    server_name: str | None = None
    """The name on the server's certificate, where its address came from a DNS lookup."""

    def __post_init__(self) -> None:
        token = self.token
        if token is not None and not (token and all("!" <= char <= "~" for char in token)):
            raise SetupError("a token is one word of printable ASCII")

    @classmethod
    def random(cls) -> "Credentials":
        return cls(secrets.token_hex(16))

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()


NONE = Credentials()


def read_token(file: str | Path) -> str:
    try:
        text = Path(file).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise SetupError(f"cannot read the token in {file}: {error.strerror}") from None
    return usable_token(text, str(file))


def usable_token(text: str, source: str) -> str:
    """An empty token is a secret that failed to arrive, and must not leave an address open."""
    try:
        Credentials(token := text.strip())
    except SetupError as error:
        raise SetupError(f"{source} holds no usable token: {error}") from None
    return token


def read_pems(tls: TLS) -> tuple[bytes | None, bytes | None, bytes | None]:
    """The authority, key and certificate. gRPC would take bad ones, and then fail with no cause."""
    if bool(tls.cert) != bool(tls.key):
        raise SetupError("a TLS certificate and its key go together; give both")
    try:
        ca, key, cert = (Path(p).read_bytes() if p else None for p in (tls.ca, tls.key, tls.cert))
    except OSError as error:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}") from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if tls.ca:
            context.load_verify_locations(tls.ca)
    except ssl.SSLError:
        raise SetupError(f"{tls.ca} holds no certificate in PEM form") from None
    try:
        if tls.cert:
            context.load_cert_chain(tls.cert, tls.key, password="")
    except ssl.SSLError as error:
        mismatch = error.reason == "KEY_VALUES_MISMATCH"
        wanted = "a certificate and its own key" if mismatch else "PEM files with no password"
        raise SetupError(f"{tls.cert} and {tls.key} must be {wanted}") from None
    return ca, key, cert
