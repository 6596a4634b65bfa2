"""A command that cannot write stops, says why, and leaves files that it can go on with."""

import contextlib
import json
import resource
import sqlite3
import subprocess

import pytest

import ledger
from envrig import Fault, SetupError
from envrig_common.files import append_whole
from envrig_rigger.play.evaluation import evaluate
from envrig_rigger.play.rollouts import Assignment
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.support.journal import Journal
from envrig_server.store.commits import Commits
from rigger_support import rig_vault
from support import ENVRIG, described, proxy, server

ENV, READER = f"{ledger.__file__}:Ledger", f"{ledger.__file__}:Reader"


@contextlib.contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.integration
def test_run_stops_with_the_cause_and_what_it_had_measured(tmp_path):
    argv = [*ENVRIG, "run", ENV, "--policy", READER, "--rollouts", "2000", "--json"]

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, preexec_fn=limit)
    result = json.loads(done.stdout)
    assert done.returncode == 1
    assert "the run stopped: the store cannot be written" in done.stderr
    assert result["scored"] > 0 < result["not_started"]
    assert 0 < result["faults"]["capacity"] <= 16


@pytest.mark.parametrize(
    ("kind", "every", "played"),
    [("transport", 1, 33), ("transport", 2, 80), ("policy", 1, 80)],
)
async def test_only_an_outage_that_lasts_stops_a_run(tally, kind, every, played):
    class Failing(RolloutPolicy):
        started = 0

        async def start(self, episode, info, seed):
            self.started += 1
            if self.started % every == 0:
                raise Fault(kind, "it is gone")
            return stop

    async def stop():
        return None

    where = tally.client, await described(tally, "tally")
    done = await evaluate(*where, Failing(), [Assignment("1")] * 80, 1, None, lambda _: None)
    assert (done.rollouts, "it is gone" in (done.stopped or "")) == (played, played < 80)


@pytest.mark.integration
async def test_rig_stops_on_a_full_store_and_resumes_with_no_fault_counted(tmp_path, monkeypatch):
    commit = Commits._commit

    def fills_up(self, *args):
        if self.count > 12:
            raise sqlite3.OperationalError("database or disk is full")
        commit(self, *args)

    async with server(ENV) as backend, proxy(backend) as site:
        job = site, READER, tmp_path, "ledger"
        monkeypatch.setattr(Commits, "_commit", fills_up)
        with pytest.raises(Fault, match="disk is full\nThe same command resumes"):
            await rig_vault(*job)
        monkeypatch.undo()
        assert (await rig_vault(*job)).faults == {}


def test_a_line_that_does_not_fit_leaves_no_part_of_itself(tmp_path):
    with (file := tmp_path / "lines").open("a+b", buffering=0) as lines:
        append_whole(lines, b"first\n")
        with files_of_at_most(5_000_000), pytest.raises(SetupError, match=f"cannot write {file}"):
            append_whole(lines, b"x" * 5_000_000)
        append_whole(lines, b"second\n")
    assert file.read_text() == "first\nsecond\n"


def test_a_journal_on_a_full_disk_closes_and_opens_again(tmp_path):
    with Journal(file := tmp_path / "journal", {}) as journal:
        journal.put("kept", 1, scored=1)
        with files_of_at_most(5_000_000), pytest.raises(SetupError, match="File too large"):
            journal.put("lost", "x" * 5_000_000)
        journal.put("later", 2)
    with Journal(file, {}) as journal:
        assert journal.values == {"kept": 1, "later": 2}
