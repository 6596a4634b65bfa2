"""Tokens and TLS, on both hops."""

import asyncio
import contextlib
import json
import sqlite3
import subprocess

import pytest

import envrig
from envrig import TLS
from envrig.transport.addresses import ANY_PORT
from envrig.transport.admin import AdminConnection
from envrig.transport.credentials import Credentials
from envrig_common.config import ServerConfig
from envrig_server.service.listener import main_site
from support import FREE_PORTS, command, fake, proxy, server, serving


async def refusal(address, sync=False, **credentials):
    """Why a client cannot use the address, or None if it can."""
    try:
        if sync:
            with envrig.connect(address, connect_timeout=1, **credentials) as client:
                await asyncio.to_thread(client.describe)
        else:
            async with envrig.connect_async(address, connect_timeout=1, **credentials) as client:
                await client.describe()
    except envrig.Error as error:
        return str(error)


@pytest.mark.parametrize("sync", [False, True])
async def test_each_address_takes_its_own_token_alone_and_health_needs_none(sync):
    backends, agents = Credentials("for-proxies"), Credentials("for-agents")
    async with (
        server("Tally", credentials=backends) as backend,
        proxy(backend, backend_credentials=backends, credentials=agents, admin_token="a") as front,
    ):
        tokens = {backend.listen: "for-proxies", front.listen: "for-agents"}
        tokens[front.admin.address] = "a"
        for address, right in tokens.items():
            for token in (None, *tokens.values()):
                said = await refusal(address, sync, token=token)
                cause = f"{address} refuses: the bearer token is missing or wrong"
                assert said is None if token == right else cause in said
        assert await front.admin.is_serving()
        with pytest.raises(envrig.RequestError, match="token is missing"):
            await front.put()
        with pytest.raises(envrig.SetupError, match="token is missing"):
            async with proxy(backend):
                pass


@pytest.mark.integration
async def test_tls_refuses_with_the_cause_whichever_end_is_wrong(pem, tally):
    mutual = Credentials(tls=TLS(ca=pem.ca, cert=pem.server, key=pem.server_key))
    misnamed = Credentials(tls=TLS(cert=pem.client, key=pem.client_key))
    own = {"cert": pem.client, "key": pem.client_key}
    async with (
        server("Tally", credentials=mutual) as strict,
        server("Tally", credentials=misnamed) as other,
    ):
        cases = [
            (strict, None, "wants TLS"),
            (strict, TLS(ca=pem.ca), "client certificate"),
            (strict, TLS(ca=pem.ca, cert=pem.stranger, key=pem.stranger_key), "client certificate"),
            (strict, TLS(ca=pem.other_ca, **own), "not vouched for"),
            (strict, TLS(**own), "not vouched for"),
            (other, TLS(ca=pem.ca), "another host name"),
            (tally, TLS(ca=pem.ca), "TLS"),
        ]
        said = await asyncio.gather(*(refusal(site.listen, tls=tls) for site, tls, _ in cases))
        for (*_, cause), message in zip(cases, said, strict=True):
            assert cause in message
        for sync in (False, True):
            assert await refusal(strict.listen, sync, tls=TLS(ca=pem.ca, **own)) is None


@pytest.mark.integration
def test_the_commands_work_through_both_hops_and_print_no_token(pem, tmp_path, monkeypatch):
    (tmp_path / "admin").write_bytes(b"\xef\xbb\xbfsecret-of-admins\r\n")
    identity = ["--tls-cert", pem.server, "--tls-key", pem.server_key, "--tls-client-ca", pem.ca]
    tls = {"tls-ca": pem.ca, "tls-cert": pem.client, "tls-key": pem.client_key}
    calling = [f"--{flag}={file}" for flag, file in tls.items()]
    quiet = {"cwd": tmp_path, "stderr": subprocess.PIPE}
    monkeypatch.setenv("ENVRIG_TOKEN", "secret-of-proxies")
    with serving(
        "serve", fake("Tally"), "--listen", ANY_PORT, *identity, **quiet, forked=True
    ) as backend:
        checked = command("check", backend.listen, *calling)
        monkeypatch.setenv("ENVRIG_BACKEND_TOKEN", "secret-of-proxies")
        monkeypatch.setenv("ENVRIG_TOKEN", "secret-of-agents")
        monkeypatch.setenv("ENVRIG_ADMIN_TOKEN_FILE", str(tmp_path / "admin"))
        behind = ["--backend", backend.listen, *(f"--backend-{k}={v}" for k, v in tls.items())]
        with serving("proxy", *behind, *FREE_PORTS, *identity, **quiet, forked=True) as front:
            where = ["--proxy", front.listen, "--admin", front.admin, *calling]
            played = command("run", "--policy", "expert", "--task", 2, "--json", *where)
            front.terminate()
            backend.terminate()
            logs = front.stderr.read() + backend.stderr.read()
    assert (checked.returncode, played.returncode) == (0, 0), checked.stdout + played.stderr
    assert json.loads(played.stdout)["successes"] == 1
    assert "secret" not in logs + checked.stdout + checked.stderr + played.stdout + played.stderr
    assert b"secret" not in (tmp_path / "envrig.db").read_bytes()


async def test_the_servers_that_up_starts_answer_its_proxy_alone(tmp_path):
    with serving("up", fake("Tally"), *FREE_PORTS, cwd=tmp_path, forked=True) as running:
        async with envrig.connect_async(running.listen) as client:
            await client.reset(task="1")
            query = "SELECT address FROM backend_episodes"
            with contextlib.closing(sqlite3.connect(tmp_path / "envrig.db")) as db:
                ((address,),) = db.execute(query)
        async with AdminConnection(address) as admin:
            with pytest.raises(envrig.RequestError, match="token is missing"):
                await admin.expert("any")


async def test_beyond_loopback_needs_a_guard_or_the_flag(tally, pem):
    public, tls = "0.0.0.0:0", TLS(cert=pem.server, key=pem.server_key)
    with pytest.raises(envrig.SetupError, match="--insecure"):
        main_site(ServerConfig(env="", listen=public))
    for guard in ({"insecure": True}, {"credentials": Credentials("t")}):
        assert main_site(ServerConfig(env="", listen=public, **guard)).address == public
    for cause, settings in [
        ("--token-file", {"listen": public, "admin_token": "t"}),
        ("--admin-token-file", {"admin": public, "credentials": Credentials("t", tls)}),
        ("must differ", {"credentials": Credentials("t"), "admin_token": "t"}),
    ]:
        with pytest.raises(envrig.SetupError, match=cause):
            async with proxy(tally, **settings):
                pass


def test_bad_credentials_are_named_and_never_shown(pem):
    for cause, credentials in [
        ("one word", {"token": "sec\nret"}),
        ("one word", {"token": ""}),
        ("cannot read", {"tls": TLS(ca="missing.pem")}),
        ("holds no certificate", {"tls": TLS(ca=pem.server_key)}),
        ("give both", {"tls": TLS(cert=pem.client)}),
        ("its own key", {"tls": TLS(cert=pem.client, key=pem.server_key)}),
        ("PEM files", {"tls": TLS(cert=pem.client_key, key=pem.client)}),
    ]:
        with pytest.raises(envrig.SetupError, match=cause):
            envrig.connect(**credentials)
    assert "secret" not in repr(ServerConfig(env="", credentials=Credentials("secret")))
