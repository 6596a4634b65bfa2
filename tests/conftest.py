import atexit
import os
import shutil
import tempfile
import threading
from types import SimpleNamespace

import pytest
import trustme

import forking
import hypothesis_profiles  # noqa: F401
import in_memory
from envrig.transport.addresses import ANY_PORT
from envrig_common.process import GRPC_SETTINGS, collect_garbage_seldom
from scripted_model import Endpoint
from support import ROOT, proxy, server, vault

os.environ.update(GRPC_SETTINGS)
# These keep Ray on loopback, and from reporting its use.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
# Else NumPy starts a pool of threads in each interpreter, and they spin while they wait for work.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Else pydantic reads the metadata of every installed package in each interpreter.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
# The tests have a token of their own, and leave the user's alone.
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="envrig-state-")
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)
# The outside tests start every child as users do, in a new interpreter.
if not os.environ.get("ENVRIG_TEST_ALL"):
    forking.install()

# Some of these count the containers on the whole machine, so no two may run at once.
WITH_PODMAN = (
    "test_coding_agents",
    "test_harbor_containers",
    "test_harbor_run",
    "test_harbor_verifier",
    "test_officeqa",
    "test_sandbox",
    "test_swebench",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        # The limit is there to end a hang. On a busy machine, one of these can take minutes.
        if marks & {"integration", "outside"}:
            item.add_marker(pytest.mark.timeout(900))
        if "outside" in marks and not os.environ.get("ENVRIG_TEST_ALL"):
            item.add_marker(pytest.mark.skip("it needs more than .venv; see CONTRIBUTING.md"))
    # Under `--dist loadgroup`, one worker runs a whole file, and one all that use Podman.
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            if not item.get_closest_marker("xdist_group"):
                group = "podman" if item.path.stem in WITH_PODMAN else item.path.stem
                item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    # Servers run in this process too.
    collect_garbage_seldom()


@pytest.fixture(scope="session")
async def tally():
    async with server("Tally") as running:
        yield running


@pytest.fixture(scope="session")
async def rig(tally):
    """A proxy in front of several environments."""
    async with (
        server("Unruly", isolation="thread") as unruly,
        server("Viewing") as viewing,
        server("Doors") as doors,
        server("Lasting") as lasting,
        server("Quitter") as quitter,
        proxy(tally, unruly, viewing, doors, lasting, quitter, http=ANY_PORT) as running,
    ):
        yield running


@pytest.fixture(scope="session")
async def vaults():
    """A proxy in front of the environments that the rigger is tested on."""
    async with (
        in_memory.server(vault("Vault")) as plain,
        in_memory.server(vault("Vault"), options={"hostile": "true"}) as hostile,
        in_memory.server(vault("Expertless")) as expertless,
        in_memory.server(vault("Irreversible")) as irreversible,
        in_memory.server(vault("Flaky")) as flaky,
        in_memory.proxy(
            plain, f"hostile={hostile.listen}", expertless, irreversible, flaky
        ) as running,
    ):
        yield running


@pytest.fixture(scope="session")
async def refunds():
    """A proxy in front of the environment that designers are tested on."""
    env = f"{ROOT}/tests/refunds.py:Refunds"
    async with (
        in_memory.server(env) as plain,
        in_memory.server(env, options={"chatty": "true"}) as chatty,
        in_memory.proxy(plain, f"chatty={chatty.listen}") as running,
    ):
        yield running


@pytest.fixture
def model():
    with Endpoint() as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=(0.01,)).start()
        yield endpoint
        endpoint.shutdown()


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("pem"), {}
    ours, theirs = trustme.CA(), trustme.CA()
    blobs = {"ca": ours.cert_pem, "other_ca": theirs.cert_pem}
    for name, authority, host in [
        ("server", ours, "127.0.0.1"),
        ("client", ours, "trainer.test"),
        ("stranger", theirs, "trainer.test"),
    ]:
        issued = authority.issue_cert(host)
        blobs |= {name: issued.cert_chain_pems[0], f"{name}_key": issued.private_key_pem}
    for name, blob in blobs.items():
        blob.write_to_path(files.setdefault(name, str(folder / name)))
    return SimpleNamespace(**files)
