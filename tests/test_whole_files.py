"""A file is written whole or not at all."""

import os
import resource
import stat
from pathlib import Path

import pytest

from envrig import SetupError
from envrig_common.files import replace_file, replacing
from envrig_server.store import database


@pytest.fixture
def old(tmp_path):
    (file := tmp_path / "out.jsonl").write_text("old\n")
    return file


def test_the_old_file_stays_until_the_new_one_is_whole(old):
    with replacing(old) as file:
        print("new é", file=file, flush=True)
        assert old.read_text() == "old\n"
    assert old.read_text("utf-8") == "new é\n"
    assert list(old.parent.iterdir()) == [old]


@pytest.mark.parametrize("error", [SetupError, KeyboardInterrupt])
def test_an_error_leaves_the_old_file_and_nothing_else(old, error):
    def write_half():
        with replacing(old) as file:
            file.write("half")
            raise error

    with pytest.raises(error):
        write_half()
    assert old.read_text() == "old\n"
    assert list(old.parent.iterdir()) == [old]


def test_a_full_disk_is_named_and_costs_nothing(old):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, limits[1]))
    try:
        with pytest.raises(SetupError, match=f"cannot write {old}: File too large"):
            replace_file(old, "x" * 5_000_001)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert old.read_text() == "old\n"
    assert list(old.parent.iterdir()) == [old]


def test_a_link_stays_a_link_and_permissions_are_kept(old):
    old.chmod(0o640)
    (link := old.with_name("latest")).symlink_to(old.name)
    replace_file(link, "new\n")
    assert link.is_symlink()
    assert (old.read_text(), stat.S_IMODE(old.stat().st_mode)) == ("new\n", 0o640)


def test_two_writers_at_once_leave_one_whole_file(old):
    with replacing(old) as first:
        first.write("first\n")
        replace_file(old, "the second\n")
    assert old.read_text() == "first\n"


def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        replace_file(pipe, "text\n")
        assert reader.read() == "text\n"
    assert pipe.is_fifo()


def test_a_descriptor_that_leads_to_a_file_is_appended_to(old):
    with old.open("a") as redirected:
        (stdout := old.with_name("stdout")).symlink_to(f"/dev/fd/{redirected.fileno()}")
        replace_file(stdout, "new\n")
    assert old.read_text() == "old\nnew\n"


@pytest.mark.parametrize("name", ["a.db", "a.db-wal", "a.db-shm", "a.db-lock", "link"])
def test_no_part_of_a_store_is_replaced(tmp_path, name):
    database.connect(store := tmp_path / "a.db", write=True).close()
    (tmp_path / "link").symlink_to(store)
    before = store.read_bytes()
    with pytest.raises(SetupError, match="is a store"):
        replace_file(tmp_path / name, "text")
    assert store.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "cause"),
    [(".", "it is a folder"), ("no/out", "there is no folder"), ("loop", "symbolic links")],
)
def test_a_bad_path_is_refused_with_its_cause(tmp_path: Path, name, cause):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(SetupError, match=f"cannot write .*{cause}"):
        replace_file(tmp_path / name, "text")
