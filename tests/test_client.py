"""The clients, against server and proxy processes."""

import asyncio
import concurrent.futures
import pickle
import subprocess
import sys

import pytest

import envrig
from relay import relay
from support import FREE_PORTS, eventually, fake, serving


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with serving(
        "up", fake("Unruly"), *FREE_PORTS, cwd=tmp_path_factory.mktemp("up"), forked=True
    ) as process:
        yield process.listen


def win(client, goal):
    with client.reset(task=str(goal)) as episode:
        while not episode.done:
            episode.step("add", {"n": 1})
        return episode.verify().details["trail"]


def test_the_sync_client_does_all_that_the_async_one_does(address):
    with envrig.connect(address) as client:
        assert client.describe()[0].name == "unruly"
        task = client.tasks(env="unruly", split="train")[2]
        with client.reset(env="unruly", task=task, seed=1) as episode:
            assert (episode.task, episode.seed, episode.max_steps) == (task, 1, 12)
            step = episode.step(envrig.Action("add", {"n": 2}))
            assert step.observation == episode.observation == episode.observe()
            twin = episode.fork()
            assert twin.step("add", {"n": 1}).terminated
            assert (twin.steps, episode.steps) == (2, 1)
            assert (twin.verify().success, episode.verify().success) == (True, False)
            with pytest.raises(envrig.RequestError) as raised:
                episode.step("add", {"n": 1})
            assert raised.value.code == "FAILED_PRECONDITION"
    twin.close()
    with pytest.raises(envrig.Error, match="closed"):
        client.describe()


def test_many_threads_share_one_sync_client(address):
    goals = [n % 9 + 1 for n in range(128)]
    with envrig.connect(address) as client, concurrent.futures.ThreadPoolExecutor(32) as threads:
        assert list(threads.map(lambda goal: win(client, goal), goals)) == [[1] * n for n in goals]


async def test_the_sync_client_works_inside_a_running_loop_beside_an_async_one(address):
    async with envrig.connect_async(address) as other:
        episode = await other.reset(task="1")
        with envrig.connect(address) as client:
            assert win(client, 2) == [1, 1]
        assert (await episode.step("add", {"n": 1})).terminated


async def test_steps_sent_at_once_happen_in_order(address):
    async with envrig.connect_async(address) as client, await client.reset(task="9") as episode:
        await asyncio.gather(*(episode.step("say", {"text": text}) for text in "abcde"))
        assert (await episode.verify()).details["trail"] == list("abcde")


@pytest.mark.parametrize("sync", [False, True])
async def test_a_lost_reply_is_fetched_again_and_nothing_happens_twice(address, sync):
    def call(function, *args, **kwargs):
        return asyncio.to_thread(function, *args, **kwargs) if sync else function(*args, **kwargs)

    async with relay(address) as wire:
        client = (envrig.connect if sync else envrig.connect_async)(wire.listen)
        wire.cut_at = b"Reach 9"
        episode = await call(client.reset, task="9")
        assert wire.cut_at is None
        wire.cut_at = b"Total: 2"
        assert (await call(episode.step, "add", {"n": 2})).observation.text == "Total: 2."
        assert wire.cut_at is None
        assert (await call(episode.verify)).details["trail"] == [2]
        await call(client.close)


@pytest.mark.integration
async def test_a_client_outlasts_an_outage_longer_than_its_patience():
    with serving("serve", fake("Tally"), "--listen", "127.0.0.1:0", forked=True) as first:
        client = envrig.connect(first.listen, reconnect_timeout=3)
        assert win(client, 1) == [1]
    with client:
        with pytest.raises(envrig.Fault, match=first.listen) as raised:
            client.describe()
        assert (raised.value.kind, raised.value.retryable) == ("transport", True)
        with serving("serve", fake("Tally"), "--listen", first.listen, forked=True):
            assert win(client, 1) == [1]


def test_bad_arguments_are_refused_before_they_are_sent(address):
    with pytest.raises(envrig.SetupError, match="HOST:PORT"):
        envrig.connect("http://127.0.0.1:7070")
    with envrig.connect(address) as client, client.reset(task="1") as episode:
        with pytest.raises(envrig.RequestError, match="not JSON"):
            episode.step("add", {"n": float("nan")})
        with pytest.raises(envrig.RequestError, match="64 bits"):
            client.reset(task="1", seed=2**63)
        for task in ("", envrig.Task("")):
            with pytest.raises(envrig.RequestError, match="to draw one, pass None"):
                client.reset(task=task)
        with pytest.raises(envrig.RequestError, match="not valid Unicode"):
            client.reset(task="1", group="\udce9")
        assert episode.step("add", {"n": 1}).terminated


@pytest.mark.integration
def test_importing_envrig_loads_nothing_heavy_and_an_unclosed_client_exits_quietly(address):
    program = f"""
import sys, envrig
envrig.connect({address!r}).reset(task="1")
heavy = "numpy openai rich typer ruamel re2 jsonschema uvloop pydantic_monty envrig_server"
print([name for name in heavy.split() if name in sys.modules])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[]\n", "")


@pytest.mark.parametrize(("then", "trail"), [("another", [1, 2]), ("again", [1]), ("fork", [1])])
async def test_an_episode_goes_on_after_a_cancelled_step(address, tmp_path, then, trail):
    slow = envrig.Action("wait_for", {"path": str(tmp_path / "go")})
    async with envrig.connect_async(address) as client, await client.reset(task="9") as episode:
        cancelled = asyncio.create_task(episode.step(slow))
        await eventually((tmp_path / "go.waiting").exists)
        cancelled.cancel()
        (tmp_path / "go").touch()
        if then == "fork":
            await episode.fork()
        else:
            await episode.step(slow if then == "again" else envrig.Action("add", {"n": 2}))
        assert (episode.steps, episode.observation.data["total"]) == (len(trail), sum(trail))
        assert (await episode.verify()).details["trail"] == trail


async def test_clients_and_episodes_say_what_to_do_instead_of_being_pickled(address):
    async with envrig.connect_async(address) as other:
        with envrig.connect(address) as client:
            for held in (client, other, client.reset(task="1"), await other.reset(task="1")):
                with pytest.raises(TypeError, match="connect in the other process"):
                    pickle.dumps(held)


async def test_another_event_loop_is_refused_and_harms_nothing(address):
    async def from_another_loop():
        calls = client.tasks(), episode.step("add", {"n": 1}), episode.fork(), episode.verify()
        for call in calls:
            with pytest.raises(envrig.RequestError, match="event loop that first used it"):
                await call
        await episode.close()
        await client.close()

    async with envrig.connect_async(address) as client, await client.reset(task="1") as episode:
        await asyncio.to_thread(asyncio.run, from_another_loop())
        assert (await episode.step("add", {"n": 1})).terminated


@pytest.mark.integration
def test_a_fork_is_refused_wherever_it_would_hang(address):
    program = f"""
import asyncio, os, signal, envrig

def in_a_fork(call):
    if not os.fork():
        signal.alarm(20)
        try:
            call()
            print("works", flush=True)
        except envrig.RequestError as refusal:
            print("spawn" in str(refusal) and "refused", flush=True)
        os._exit(0)
    os.wait()

def new_client():
    envrig.connect({address!r}).tasks()

envrig.connect({address!r}).close()
in_a_fork(new_client)
with envrig.connect({address!r}) as client:
    client.tasks()
    for call in (client.tasks, client.close, new_client):
        in_a_fork(call)
in_a_fork(new_client)
loop, used, unused = asyncio.new_event_loop(), *map(envrig.connect_async, [{address!r}] * 2)
loop.run_until_complete(used.tasks())
in_a_fork(lambda: loop.run_until_complete(used.tasks()))
in_a_fork(lambda: asyncio.run(unused.tasks()))
loop.run_until_complete(used.close())
"""
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.split() == ["works", "refused", "works", "refused", "refused", "refused", "refused"]


@pytest.mark.integration
def test_async_clients_of_one_loop_after_another_are_silent(address):
    program = f"""
import asyncio, envrig, uvloop
clients = []
async def play(closes):
    clients.append(client := envrig.connect_async({address!r}))
    await client.describe()
    if closes:
        await client.close()
for number in range(24):
    (uvloop.run if number % 3 else asyncio.run)(play(number % 2))
async def fail():
    asyncio.get_running_loop().set_exception_handler(lambda _, seen: print(seen["exception"]))
    await play(True)
    asyncio.get_running_loop().call_soon(lambda: 1 / 0)
    await asyncio.sleep(0)
asyncio.run(fail())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "division by zero\n", "")
