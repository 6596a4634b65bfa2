"""With no setting at all, whatever gives answers away asks for a token that envrig finds."""

import asyncio
import os
import stat
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx2
import pytest

import envrig
from envrig.transport.addresses import ANY_PORT
from envrig.transport.credentials import NONE, Credentials
from envrig.transport.local_token import for_calling, local_token
from envrig.v1 import admin_pb2 as admin
from envrig.v1 import admin_pb2_grpc
from support import FREE_PORTS, command, fake, proxy, serving, signed


@pytest.fixture
def token_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state" / "envrig" / "token"


async def test_the_expert_is_refused_to_a_caller_without_the_token(rig, tally):
    for running in (rig, tally):
        async with (
            await running.client.reset("tally", "3") as episode,
            grpc.aio.insecure_channel(running.admin.address) as channel,
        ):
            ask = admin_pb2_grpc.InspectionServiceStub(channel).GetExpertAction
            request = admin.GetExpertActionRequest(episode_id=episode.id)
            with pytest.raises(grpc.RpcError, match=r"(?s)UNAUTHENTICATED.*envrig/token"):
                await ask(request)
            assert (await ask(request, metadata=signed())).action.tool == "add"


async def test_connect_admin_finds_the_token_of_its_own_user_alone(rig, request):
    def harnesses():
        with envrig.connect_admin(rig.admin.address) as client:
            return client.harnesses()

    await rig.put(name="offered")
    assert "offered" in await asyncio.to_thread(harnesses)
    request.getfixturevalue("token_file")
    with pytest.raises(envrig.RequestError, match="missing or wrong"):
        await asyncio.to_thread(harnesses)


@pytest.mark.integration
async def test_the_dashboard_opens_by_its_link_which_outlives_a_restart(rig, tally, tmp_path):
    async with httpx2.AsyncClient(trust_env=False, follow_redirects=True) as http:
        for page in ("", "/", "/episodes"):
            assert (await http.get(rig.dashboard + page)).status_code == 200
            for guess in ("", "/dashboard/0", "/dashboard/é"):
                refused = await http.get(rig.http + guess + page)
                assert (refused.status_code, "link" in refused.text) == (401, True)
        assert (await http.get(rig.http, auth=("", local_token()))).status_code == 200
    keys = []
    for _ in range(2):
        async with proxy(tally, http=ANY_PORT, store=str(tmp_path / "db")) as front:
            keys.append(front.dashboard.rpartition("/")[2])
    assert keys[0] == keys[1] not in rig.dashboard
    assert local_token() not in rig.dashboard


async def test_a_token_that_was_given_is_the_only_way_into_the_dashboard(tally):
    async with (
        proxy(tally, http=ANY_PORT, admin_token="word") as front,
        httpx2.AsyncClient(trust_env=False) as http,
    ):
        assert front.dashboard == front.http
        for page in ("/", "/dashboard/None/"):
            assert (await http.get(front.http + page, auth=("", local_token()))).status_code == 401
        assert "No episode yet" in (await http.get(front.http, auth=("", "word"))).text


@pytest.mark.integration
def test_the_commands_find_the_token_and_print_links_that_sign_in(tmp_path):
    (tmp_path / "agents").write_text("word")
    token = "--token-file", tmp_path / "agents"
    with (
        serving("up", fake("Tally"), *token, *FREE_PORTS, cwd=tmp_path, forked=True) as up,
        serving("view", cwd=tmp_path, forked=True) as view,
    ):
        where = "--proxy", up.listen, "--admin", up.admin
        played = command("run", "--policy", "expert", "--task", 2, *where, *token)
        assert "100.0%" in played.stdout, played.stderr
        for link in (up.dashboard, view.http):
            assert "tally" in httpx2.get(f"{link}/episodes", trust_env=False).text
            assert httpx2.get(link.partition("/dashboard")[0], trust_env=False).status_code == 401
    assert "--admin-token-file" in command("view", "--http", "0.0.0.0:0", cwd=tmp_path).stderr
    assert "there is no store" in command("view", "nothing.db", cwd=tmp_path).stderr


async def test_the_agents_token_may_not_be_the_default_one(tally):
    with pytest.raises(envrig.SetupError, match="must differ"):
        async with proxy(tally, credentials=Credentials(local_token())):
            pass


def test_all_who_start_together_get_one_token_which_only_its_user_can_read(token_file):
    with ThreadPoolExecutor(16) as pool:
        (token,) = set(pool.map(lambda _: local_token(), range(16)))
    assert os.listdir(token_file.parent) == ["token"]
    assert stat.S_IMODE(token_file.stat().st_mode) == 0o600
    token_file.write_bytes(b"\xef\xbb\xbf" + token.encode() + b"\r\n")
    assert local_token() == token


def test_it_is_shown_to_this_machine_alone_and_never_in_place_of_a_given_one():
    for host in ("127.0.0.1", "localhost", "[::1]"):
        assert for_calling(f"{host}:1", NONE).token == local_token()
    for host in ("192.0.2.1", "localhost.test", "127.0.0.1.test"):
        assert for_calling(f"{host}:1", NONE).token is None
    assert for_calling("127.0.0.1:1", Credentials("given")).token == "given"


async def test_without_a_usable_file_a_proxy_refuses_to_start_and_a_client_goes_on(
    rig, tally, token_file, monkeypatch
):
    local_token()
    token_file.write_text("")
    for cause in ("holds no usable token", "set XDG_STATE_HOME"):
        with pytest.raises(envrig.SetupError, match=cause):
            async with proxy(tally):
                pass
        async with envrig.connect_async(rig.listen) as client:
            assert await client.describe()
        monkeypatch.setenv("XDG_STATE_HOME", str(token_file))
