"""Starts real servers, in this process or as commands."""

import asyncio
import contextlib
import dataclasses
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

import envrig
import forking
from envrig.transport.addresses import ANY_PORT
from envrig.transport.admin import AdminConnection
from envrig.transport.credentials import NONE, Credentials
from envrig.transport.local_token import local_token
from envrig_common.config import ProxyConfig, ServerConfig
from envrig_common.launching import ChildServer, launch_children
from envrig_server.host.run import run_server
from envrig_server.proxy.run import run_proxy

ROOT = Path(__file__).parent.parent
FAKES = str(ROOT / "tests" / "fakes.py")
ENVRIG = [sys.executable, "-m", "envrig_cli"]
FREE_PORTS = ["--listen", ANY_PORT, "--admin", ANY_PORT, "--http", ANY_PORT]


def fake(name):
    return f"{FAKES}:{name}"


def vault(name):
    return f"{ROOT}/tests/vault.py:{name}"


def add(n):
    return {"tool": "add", "args": {"n": n}}


def say(text):
    return {"tool": "say", "args": {"text": text}}


def stage(*actions):
    return {"stage": {"actions": list(actions)}}


def contract(*rules, **more):
    return {"contract": {"rules": list(rules), **more}}


def chain(*legs, **more):
    return {"chain": {"then": list(legs), **more}}


def signed():
    """The metadata with which a generated stub shows the default token."""
    return Credentials(local_token()).metadata


@dataclass
class Site:
    """A running server or proxy, with clients of it."""

    listen: str
    client: envrig.AsyncClient
    admin: AdminConnection
    http: str | None
    dashboard: str | None

    async def put(self, *layers, name="test", **more):
        text = json.dumps({"name": name, "layers": layers, **more})
        return (await self.admin.put_harness(text)).digest

    async def under(self, *layers, env="tally", task="9", **more):
        """Opens an episode under a harness of these layers."""
        return await self.client.reset(env, task, harness=await self.put(*layers), **more)


@contextlib.asynccontextmanager
async def site(listen, admin, agents=NONE, admins=NONE, http=None, dashboard=None):
    client = envrig.connect_async(listen, token=agents.token, tls=agents.tls)
    async with client, AdminConnection(admin, admins) as privileged:
        yield Site(listen, client, privileged, http, dashboard)


@contextlib.asynccontextmanager
async def server(env, **settings):
    config = ServerConfig(
        env=env if ":" in env or env.islower() else fake(env), **{"listen": ANY_PORT} | settings
    )
    async with run_server(config) as served, site(served.listen, served.admin) as running:
        yield running


@contextlib.asynccontextmanager
async def proxy(*backends, **settings):
    addresses = [getattr(backend, "listen", backend) for backend in backends]
    with tempfile.TemporaryDirectory() as folder:
        usual = {"listen": ANY_PORT, "admin": ANY_PORT, "store": f"{folder}/store.db"}
        config = ProxyConfig(backends=addresses, **usual | settings)
        async with (
            run_proxy(config) as served,
            site(
                served.listen, served.admin, http=served.http, dashboard=served.dashboard
            ) as running,
        ):
            yield running


@dataclass
class MortalProxy(Site):
    """A proxy in a process of its own, which can die and come back at the same addresses."""

    config: ProxyConfig
    child: ChildServer
    resources: contextlib.AsyncExitStack

    async def kill(self):
        await self.child.process.kill()

    async def start(self, **changes):
        config = dataclasses.replace(self.config, **changes)
        (self.child,) = await self.resources.enter_async_context(launch_children([config]))


@contextlib.asynccontextmanager
async def mortal_proxy(folder, *backends, **settings):
    addresses = [getattr(backend, "listen", backend) for backend in backends]
    usual = {"listen": ANY_PORT, "admin": ANY_PORT, "store": f"{folder}/store.db"}
    config = ProxyConfig(backends=addresses, **usual | settings)
    async with contextlib.AsyncExitStack() as resources:
        (child,) = await resources.enter_async_context(launch_children([config]))
        config = dataclasses.replace(config, listen=child.listen, admin=child.admin)
        if child.http:
            config = dataclasses.replace(config, http=child.http.partition("//")[2])
        web = {"http": child.http, "dashboard": child.dashboard}
        async with site(child.listen, child.admin, **web) as running:
            yield MortalProxy(**vars(running), config=config, child=child, resources=resources)


async def described(running, env):
    return next(info for info in await running.client.describe() if info.name == env)


def command(*args, timeout=100, env=None, **settings):
    """Runs `envrig` to its end. `settings` may give its `input` and `cwd`."""
    argv = [*ENVRIG, *map(str, args)]
    return forking.run(argv, env=os.environ | (env or {}), timeout=timeout, **settings)


@contextlib.contextmanager
def serving(*args, forked=False, **settings):
    """Runs `envrig serve`, `proxy` or `up`; gives the process, with its addresses.

    It starts sooner if `forked`, but then `ps` shows neither its arguments nor what it starts.
    """
    argv = [*ENVRIG, *map(str, args), "--json"]
    start = forking.popen if forked else subprocess.Popen
    with start(argv, stdout=subprocess.PIPE, text=True, **settings) as process:
        try:
            ready = json.loads(process.stdout.readline())
            vars(process).update(ready)
            yield process
        finally:
            process.send_signal(signal.SIGINT)


async def eventually(holds, patience=30):
    give_up = time.monotonic() + patience
    while not (result := holds()) or (asyncio.iscoroutine(result) and not await result):
        assert time.monotonic() < give_up, "it never came to hold"
        await asyncio.sleep(0.02)


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(state.stdout.strip()) and not state.stdout.strip().startswith("Z")


def python_of(venv):
    """One of the Makefile's further venvs, for packages that cannot share ours."""
    python = ROOT / ".venv" / venv / "bin" / "python"
    return need(python.exists() and python, f"make .venv/{venv}/.done")


async def output_of(*argv, stdin=None, env=None, **settings):
    """Runs a program beside the servers on this event loop, and expects it to succeed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path} | (env or {})
    given = {"input": stdin or "", "capture_output": True, "text": True, "env": variables}
    result = await asyncio.to_thread(subprocess.run, list(map(str, argv)), **given, **settings)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


def slow(*values):
    """Cases of a parametrized test that CI has no time for."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def need_namespaces():
    """For a confined `--agent`. It asks util-linux, so that a fault of ours is no skip."""
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "true"]
    allowed = (
        shutil.which("unshare") and not subprocess.run(unshare, capture_output=True).returncode
    )
    need(allowed, "it takes Linux, with user namespaces")


def need(found, how):
    """Skips for want of something from outside; with ENVRIG_TEST_ALL, fails instead."""
    if not found:
        (pytest.fail if os.environ.get("ENVRIG_TEST_ALL") else pytest.skip)(how)
    return found
