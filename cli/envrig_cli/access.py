"""The flags for tokens, TLS and confinement. A token is no argument, which `ps` would show."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from envrig import TLS, SetupError
from envrig.transport.credentials import Credentials, read_token, usable_token
from envrig_cli.flags import Group, flag
from envrig_common import private_paths

if TYPE_CHECKING:
    from envrig_rigger.policies.confinement import Confinement

_PUBLIC_AUTHORITIES = "public"


def _file(name: str, help_text: str) -> Any:
    return flag(name, help_text, "FILE")


@dataclass(frozen=True)
class Listening(Group):
    """The flags that guard an address of our own."""

    token_file: Annotated[
        str | None, _file("token-file", "The token that callers need; or set ENVRIG_TOKEN.")
    ] = None
    tls_cert: Annotated[str | None, _file("tls-cert", "Serve TLS with this certificate.")] = None
    tls_key: Annotated[str | None, _file("tls-key", "The key of --tls-cert.")] = None
    tls_client_ca: Annotated[
        str | None, _file("tls-client-ca", "Callers need a certificate from this authority.")
    ] = None
    insecure: Annotated[bool, flag("insecure", "Listen beyond loopback unguarded.")] = False

    def credentials(self) -> Credentials:
        tls = _tls(self.tls_client_ca, self.tls_cert, self.tls_key)
        return _credentials("ENVRIG_TOKEN", self.token_file, tls)


@dataclass(frozen=True)
class Proxying(Group):
    """The flags for a proxy's admin token, and for what it shows to its backends."""

    admin_token_file: Annotated[
        str | None, _file("admin-token-file", "The token for --admin; or set ENVRIG_ADMIN_TOKEN.")
    ] = None
    backend_token_file: Annotated[
        str | None, _file("backend-token-file", "The backends' token; or set ENVRIG_BACKEND_TOKEN.")
    ] = None
    backend_tls_ca: Annotated[
        str | None, _file("backend-tls-ca", "Use TLS to backends, trusting this, or `public`.")
    ] = None
    backend_tls_cert: Annotated[
        str | None, _file("backend-tls-cert", "The certificate to show to backends.")
    ] = None
    backend_tls_key: Annotated[
        str | None, _file("backend-tls-key", "The key of --backend-tls-cert.")
    ] = None

    def admin_token(self) -> str | None:
        return _credentials("ENVRIG_ADMIN_TOKEN", self.admin_token_file, None).token

    def backend_credentials(self) -> Credentials:
        tls = _callers_tls(self.backend_tls_ca, self.backend_tls_cert, self.backend_tls_key)
        return _credentials("ENVRIG_BACKEND_TOKEN", self.backend_token_file, tls)


@dataclass(frozen=True)
class Calling(Group):
    """The flags with which a command calls a running server."""

    token_file: Annotated[
        str | None, _file("token-file", "The running server's token; or set ENVRIG_TOKEN.")
    ] = None
    admin_token_file: Annotated[
        str | None, _file("admin-token-file", "Its admin token; or set ENVRIG_ADMIN_TOKEN.")
    ] = None
    tls_ca: Annotated[str | None, _file("tls-ca", "Use TLS, trusting this, or `public`.")] = None
    tls_cert: Annotated[str | None, _file("tls-cert", "The certificate for mutual TLS.")] = None
    tls_key: Annotated[str | None, _file("tls-key", "The key of --tls-cert.")] = None

    def credentials(self) -> tuple[Credentials, Credentials]:
        """As an agent, and as an admin."""
        tls = _callers_tls(self.tls_ca, self.tls_cert, self.tls_key)
        agents = _credentials("ENVRIG_TOKEN", self.token_file, tls)
        admins = _credentials("ENVRIG_ADMIN_TOKEN", self.admin_token_file, tls)
        return agents, admins


@dataclass(frozen=True)
class Confining(Group):
    """The flags that say what an `--agent` command can see."""

    agent_hide: Annotated[
        list[Path] | None, flag("agent-hide", "Hide this from the agent too.", "PATH", exists=True)
    ] = None
    agent_show: Annotated[
        list[Path] | None,
        flag("agent-show", "Let the agent see this after all.", "PATH", exists=True),
    ] = None
    unconfined: Annotated[
        bool, flag("agent-unconfined", "Let the agent reach all that you can, answers too.")
    ] = False

    def confinement(self, *answers: str | Path | None) -> "Confinement":
        """`answers` are the command's own files, which later agents may not see either."""
        from envrig_rigger.policies.confinement import Confinement

        if self.unconfined and self.agent_hide:
            raise SetupError("pass either --agent-hide or --agent-unconfined")
        private_paths.remember(filter(None, answers))
        hide, show = self.agent_hide or (), self.agent_show or ()
        return Confinement(enabled=not self.unconfined, hide=hide, show=show)


def keep_output_private() -> None:
    """A server's log has the dashboard's link, episodes' ids and verifiers' errors."""
    private_paths.of_this_process().add(filter(os.path.isfile, ["/dev/stdout", "/dev/stderr"]))


def _tls(ca: str | None, cert: str | None, key: str | None) -> TLS | None:
    return TLS(ca=ca, cert=cert, key=key) if ca or cert or key else None


def _callers_tls(ca: str | None, cert: str | None, key: str | None) -> TLS | None:
    return TLS(cert=cert, key=key) if ca == _PUBLIC_AUTHORITIES else _tls(ca, cert, key)


def _credentials(variable: str, file: str | None, tls: TLS | None) -> Credentials:
    # Taken out, so that no process that an environment starts inherits it.
    given = os.environ.pop(variable, None)
    if file:
        private_paths.of_this_process().add([file])
        return Credentials(read_token(file), tls)
    return Credentials(None if given is None else usable_token(given, variable), tls)
