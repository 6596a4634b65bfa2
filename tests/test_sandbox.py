"""What an agent's commands can and cannot do, under each runtime."""

import asyncio
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import envrig
import images
from envrig_adapters.sandbox import (
    Bubblewrap,
    CommandLimits,
    Container,
    PythonSandboxes,
    SandboxError,
    runtime_need,
)
from support import ROOT, eventually, need

SMALL = CommandLimits(seconds=30, memory_mib=128, processes=32, output_bytes=1000)


@pytest.fixture(scope="module")
def bubblewrap():
    need(runtime_need("bubblewrap").met, "needs bubblewrap: apt-get install bubblewrap")


@pytest.fixture(
    scope="module", params=["bubblewrap", pytest.param("podman", marks=pytest.mark.outside)]
)
def opener(request):
    if request.param == "bubblewrap":
        request.getfixturevalue("bubblewrap")
        yield functools.partial(Bubblewrap, limits=SMALL)
    else:
        with images.image() as image:
            yield functools.partial(Container, "podman", image, limits=SMALL)


@pytest.fixture
def box(opener):
    with opener() as sandbox:
        yield sandbox


def running(pattern):
    return subprocess.run(["pgrep", "-f", pattern], capture_output=True).stdout.split()


def test_the_folder_lasts_between_steps_and_is_private(opener, box):
    assert box.shell("echo a > kept; echo b > /tmp/kept; pwd").text == "/work"
    assert box.shell("cat kept /tmp/kept; ls missing").text.startswith("a\nb\nls: ")
    with opener() as other:
        assert other.shell("cat kept /tmp/kept 2>/dev/null").text == "[Exit status 1]"


def test_it_sees_no_network_secret_or_file_of_the_servers(opener, tmp_path, monkeypatch):
    monkeypatch.setenv("SERVER_KEY", "hush")
    monkeypatch.setenv("http_proxy", "http://hush@127.0.0.1:1")
    (tmp_path / "golden").write_text("hush")
    with socket.create_server(("127.0.0.1", 0)) as listener, opener() as box:
        port = listener.getsockname()[1]
        assert not box.shell(f"echo > /dev/tcp/127.0.0.1/{port}").ok
        peek = f"env; cat /proc/*/environ {tmp_path}/golden {ROOT}/LICENSE"
        seen = box.shell(peek, CommandLimits(output_bytes=100_000)).text
    assert "PATH=" in seen
    assert "hush" not in seen
    assert "Apache" not in seen


def test_mounts_are_read_only(opener, tmp_path):
    (tmp_path / "text").write_text("shown")
    tmp_path.chmod(0o777)
    with opener(mounts={"/deep/corpus": tmp_path}) as box:
        assert box.shell("cat /deep/corpus/text").text == "shown"
        assert "Read-only" in box.shell("touch /deep/corpus/new").text


def test_a_secret_within_a_mount_stays_hidden(bubblewrap, tmp_path):
    (tmp_path / "goldens").mkdir()
    secrets = [tmp_path / "goldens", tmp_path / "answers"]
    for file in (tmp_path / "goldens/one", tmp_path / "answers"):
        file.write_text("hush")
    tmp_path.chmod(0o755)
    with Bubblewrap(mounts={"/data": tmp_path}, hidden=secrets) as box:
        seen = box.shell("ls /data; cat /data/answers /data/goldens/*").text
    assert "goldens" in seen
    assert "hush" not in seen


def test_the_way_to_a_mount_within_the_folder_cannot_be_swapped_for_a_link(bubblewrap, tmp_path):
    (tmp_path / "shown").mkdir()
    with Bubblewrap(mounts={"/work/a/b/c": tmp_path / "shown"}) as box:
        for way in ("a/b", "a"):
            assert not box.shell(f"mv {way} moved && ln -s /oldroot{tmp_path} {way}").ok
        assert box.shell("ls a/b").text == "c"
    assert os.listdir(tmp_path) == ["shown"]


@pytest.mark.integration
def test_time_memory_processes_and_output_are_limited(box):
    slow = box.shell("echo begun; sleep 7654321 & sleep 7654321", CommandLimits(seconds=0.5))
    assert slow.text == "begun\n[Stopped: it ran for more than 0.5 s]"
    assert not box.shell("dd if=/dev/zero of=/dev/null bs=300M count=1").ok
    # A bounded try at a fork bomb. Unlike bash, sh gives up at the first refusal.
    forks = box.run(["sh", "-c", "for n in $(seq 100); do sleep 7654321 & done; echo all"])
    assert "fork" in forks.text
    assert "all" not in forks.text
    long = box.shell("seq 100000").text
    assert long.startswith("1\n2\n")
    assert long.endswith("99999\n100000")
    assert len(long) < 1100
    assert "printed too much" in box.shell("yes").text
    assert not running("^sleep 7654321")


def test_processes_share_one_allowance_of_memory(bubblewrap):
    hog = "python3 -c 'import time; x = b\"x\" * (70 << 20); time.sleep(20)'"
    with PythonSandboxes(limits=SMALL).open() as box:
        assert "more than 128 MiB" in box.shell(f"{hog} & {hog} & {hog}; wait").text


def test_nothing_that_an_agent_does_is_a_fault(box):
    for command in ["chmod 0 /work /tmp", "kill -9 -1", "\0", "exec >&-", f"#{'x' * 300_000}"]:
        box.shell(command)
    assert box.shell("echo fine > file; cat file").text == "fine"


def test_files_go_in_and_out_whole_and_no_link_is_followed(box):
    content = bytes(range(256)) * 5000
    assert box.write("new folder/-it's", content).ok
    assert box.read("new folder/-it's") == content
    box.shell("ln -s /bin/sh link; ln -s /bin folder; mkfifo pipe; touch empty")
    assert [box.read(path) for path in ("link", "folder/sh", "pipe", "missing")] == [None] * 4
    assert box.read("empty") == b""
    assert box.read("new folder/-it's", 100) is None


async def test_nothing_is_left_behind_even_after_a_kill(opener):
    def leftovers():
        found = [*Path(folder).iterdir(), *running("^sleep 7654322")]
        if opener.func is Container:
            for listing in (["ps", "-aq"], ["volume", "ls", "-q"]):
                found += subprocess.check_output(["podman", *listing]).split()
        return set(found)

    def is_clean():
        try:
            return leftovers() <= before
        except subprocess.CalledProcessError:  # Podman cannot list a volume as it is removed
            return False

    script = f"""if True:
        from envrig_adapters.sandbox import *
        box = {opener.func.__name__}(*{opener.args})
        box.shell("mkdir -p locked/in; chmod 0 locked; sleep 7654322")
    """
    with tempfile.TemporaryDirectory() as folder:
        before, variables = leftovers(), os.environ | {"TMPDIR": folder}
        server = await asyncio.create_subprocess_exec(sys.executable, "-c", script, env=variables)
        await eventually(lambda: running("^sleep 7654322"))
        server.kill()
        await server.wait()
        await eventually(is_clean)


def test_it_works_for_an_ordinary_user(bubblewrap):
    """Root takes another path, so under root this becomes nobody first."""
    script = """if True:
        import os
        from envrig_adapters.sandbox import Bubblewrap, CommandLimits
        if os.geteuid() == 0:
            os.setgroups([]), os.setgid(65534), os.setuid(65534)
        with Bubblewrap(limits=CommandLimits(processes=20)) as box:
            box.shell("echo works > file; mkdir -p locked/in; chmod 0 locked")
            forks = box.run(["sh", "-c", "for n in $(seq 60); do sleep 5 & done"]).text
            print(box.read("file"), "fork" in forks, box.outside.exists())
        print(box.outside.exists())
    """
    said = subprocess.check_output([sys.executable, "-c", script], text=True, cwd="/")
    assert said == "b'works\\n' True True\nFalse\n"


def test_without_a_runtime_nothing_runs_and_the_fix_is_named(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    with pytest.raises(envrig.SetupError, match="apt-get install bubblewrap"):
        PythonSandboxes().check()
    assert runtime_need("podman").fix == "apt-get install podman"


@pytest.mark.outside
def test_a_missing_image_is_the_runtimes_failure():
    with Container(images.podman(), "not/An/Image") as box, pytest.raises(SandboxError):
        box.shell("true")
