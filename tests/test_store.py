"""The store among other programs, on odd disks, and when it is full."""

import asyncio
import contextlib
import json
import os
import random
import shutil
import sqlite3
import sys
from collections import Counter

import pytest

import envrig
from envrig.protocol.limits import MIB, Limits
from envrig.v1 import admin_pb2 as admin
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.builtin import ScriptedPolicy
from envrig_rigger.records import Candidate
from envrig_server.store import commits, formats
from envrig_server.store.export import Selection, exported
from envrig_server.store.reader import open_reader
from envrig_server.store.steps import RecordPosition
from envrig_server.store.writer import open_writer
from support import contract, described, eventually, need, output_of, proxy

ALL = admin.ListTrajectoriesRequest()


@contextlib.contextmanager
def locked(path):
    with contextlib.closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.integration
async def test_calls_wait_for_a_lock_while_the_proxy_answers_others(tally, tmp_path, caplog):
    async with proxy(tally, store=str(tmp_path / "db")) as site:
        stepping, verifying, idle = [await site.client.reset(task="1") for _ in range(3)]
        with locked(tmp_path / "db"):
            work = stepping.step("add", {"n": 1}), verifying.verify(), site.client.reset(task="1")
            calls = asyncio.gather(*work)
            await eventually(lambda: "has locked the store" in caplog.text)
            await idle.observe()
            assert len((await site.admin.trajectory(stepping.id)).steps) == 1
            assert not calls.done()
        step, verdict, opened = await calls
        assert (step.terminated, verdict.success) == (True, False)
        assert len((await site.admin.trajectory(stepping.id)).steps) == 2
        assert not (await opened.verify()).success


async def test_a_lock_that_outlasts_the_limit_is_a_fault(tally, tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "_LOCK_SECONDS", 0.05)
    async with proxy(tally, store=str(tmp_path / "db")) as site:
        episode = await site.client.reset(task="1")
        with locked(tmp_path / "db"), pytest.raises(envrig.Fault, match="database is locked"):
            await episode.step("add", {"n": 1})
        assert not (await (await site.client.reset(task="1")).verify()).success


async def test_a_locked_store_opens_and_a_cancelled_write_stops_no_other(tmp_path):
    with open_writer(tmp_path / "db", 1 << 20):
        pass
    with contextlib.ExitStack() as lock:
        lock.enter_context(locked(tmp_path / "db"))
        with open_writer(tmp_path / "db", 1 << 20) as store:
            writes = [asyncio.create_task(store.withdraw_harness(name)) for name in "ab"]
            await asyncio.sleep(0.05)
            assert [write.done() for write in writes] == [False, False]
            writes[0].cancel()
            lock.close()
            await writes[1]


async def test_a_write_that_joins_a_cancelled_step_is_still_answered(tmp_path):
    with open_writer(tmp_path / "db", MIB) as store:
        store.commits.append(RecordPosition(), (b"", "")).cancel()
        await store.withdraw_harness("a")
    assert run_sql(tmp_path / "db", "SELECT count(*) FROM steps") == [(1,)]


TO_FORMAT_2 = "DROP TABLE step_parts; DROP TABLE parts; PRAGMA user_version = 2;"
TO_FORMAT_1 = f"""{TO_FORMAT_2} DROP TABLE held_out_tasks; PRAGMA user_version = 1;
    ALTER TABLE episodes DROP COLUMN fingerprint; ALTER TABLE episodes DROP COLUMN marks;
    ALTER TABLE episodes DROP COLUMN rigged;"""
TO_EARLY_FORMAT_1 = f"""{TO_FORMAT_1} ALTER TABLE episodes DROP COLUMN label;
    DROP TABLE notes; DROP TABLE decisions; DROP TABLE last_uses;"""


def run_script(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    ("older", "version"),
    [(TO_FORMAT_2, 2), (TO_FORMAT_1, 1), (TO_EARLY_FORMAT_1, 1)],
    ids=["2", "1", "early 1"],
)
async def test_an_older_store_is_read_as_it_is_and_migrated_by_a_proxy(
    tally, tmp_path, older, version
):
    def state():
        with open_reader(path) as reader:
            (version,) = reader.connection.execute("PRAGMA user_version").fetchone()
            return version, next(exported(reader, Selection(ALL), Counter()))

    async with proxy(tally, store=str(path := tmp_path / "db")) as site:
        first = await play(site)
    tables = "SELECT type, name FROM sqlite_master ORDER BY 1, 2"
    (_, episode), todays = state(), run_sql(path, tables)
    run_script(path, older)
    assert state() == (version, episode)
    async with proxy(tally, store=str(path)) as site:
        second = await play(site)
    assert (state(), run_sql(path, tables)) == ((formats.VERSION, episode), todays)
    assert stored_ids(path) == [first, second]


async def test_a_migration_that_fails_leaves_the_format_before_it(tally, tmp_path):
    async with proxy(tally, store=str(path := tmp_path / "db")) as site:
        played = await play(site)
    run_script(path, f"{TO_FORMAT_1} CREATE INDEX uses_of_parts ON steps (episode)")
    with pytest.raises(envrig.SetupError, match="already exists"), open_writer(path, MIB):
        pass
    assert run_sql(path, "PRAGMA user_version") == [(2,)]
    assert stored_ids(path) == [played]
    run_script(path, "DROP INDEX uses_of_parts")
    async with proxy(tally, store=str(path)) as site:
        assert stored_ids(path) == [played]


async def play(site, size=0, **where):
    async with await site.client.reset(**where or {"task": "9"}) as episode:
        await episode.step("say", {"text": "x"}, note="n" * size)
        await episode.verify()
    return episode.id


def stored_ids(path):
    with open_reader(path) as reader:
        return [line["episode_id"] for line in exported(reader, Selection(ALL))]


def run_sql(path, query):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchall()


LOSSES = {
    "deleted": lambda db, other: db.unlink(),
    "its log deleted": lambda db, other: os.remove(f"{db}-wal"),
    "its folder deleted": lambda db, other: shutil.rmtree(db.parent),
    "replaced": lambda db, other: other.replace(db),
    "overwritten": lambda db, other: db.write_bytes(other.read_bytes() + bytes(MIB)),
    "emptied": lambda db, other: os.truncate(db, 0),
    "halved": lambda db, other: os.truncate(db, db.stat().st_size // 2),
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_lost_store_is_logged_and_no_call_passes_for_recorded(
    tally, tmp_path, caplog, loss
):
    path, other = tmp_path / "folder" / "db", tmp_path / "other"
    with open_writer(other, MIB):
        pass
    async with proxy(tally, store=str(path)) as site:
        first, still_open = await play(site), await site.client.reset(task="1")
        await eventually(lambda: len(set(run_sql(path, "PRAGMA wal_checkpoint")[0][1:])) == 1)
        LOSSES[loss](path, other)
        await eventually(lambda: "is lost" in caplog.text)
        for call in (still_open.verify, lambda: play(site)):
            with pytest.raises(envrig.Fault, match="restart the proxy"):
                await call()
    if loss in ("replaced", "its log deleted"):
        assert stored_ids(path) == ([] if loss == "replaced" else [first, still_open.id])


async def test_a_vacuum_is_no_loss(tally, tmp_path, caplog):
    path = tmp_path / "db"
    async with proxy(tally, store=str(path)) as site:
        with contextlib.closing(sqlite3.connect(path)) as db:
            db.executescript("CREATE TABLE junk AS SELECT zeroblob(1000000)")
            await eventually(lambda: path.stat().st_size > 1_000_000)
            await asyncio.sleep(0.15)
            db.executescript("DROP TABLE junk; VACUUM")
        await eventually(lambda: path.stat().st_size < 1_000_000)
        await asyncio.sleep(0.25)
        await play(site)
    assert "lost" not in caplog.text


@pytest.mark.integration
async def test_a_paused_export_lets_the_log_rewind_and_skips_what_is_dropped(tally, tmp_path):
    path = tmp_path / "db"
    async with proxy(tally, store=str(path), limits=Limits(store_bytes=MIB)) as site:
        first, _, still_open = await play(site), await play(site), await site.client.reset(task="1")
        with open_reader(path) as reader:
            lines = exported(reader, Selection(ALL))
            assert next(lines)["episode_id"] == first
            for _ in range(30):
                await play(site, 400_000)
            assert (tmp_path / "db-wal").stat().st_size < 6 * MIB
            assert [line["episode_id"] for line in lines] == [still_open.id]


@pytest.mark.integration
async def test_a_log_that_another_reader_holds_is_warned_of_and_shrinks(tally, tmp_path, caplog):
    path = tmp_path / "db"

    async def has_shrunk():
        await play(site)
        return (tmp_path / "db-wal").stat().st_size < 6 * MIB

    async with proxy(tally, store=str(path), limits=Limits(store_bytes=MIB)) as site:
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.executescript("BEGIN; SELECT * FROM episodes")
            await play(site, 20 * MIB)
            await eventually(lambda: "keeps a transaction open" in caplog.text)
        await eventually(has_shrunk)


def bulky(number):
    return contract({"when": {"tool": "add"}, "block": f"{number} {'No. ' * 5000}"})


async def put_unlisted(site, number):
    text = json.dumps({"name": "bulky", "layers": [bulky(number)]})
    return (await site.admin.put_harness(text, unlisted=True)).digest


async def put_curriculum(site, *digests):
    notes = json.dumps({"description": random.randbytes(20_000).hex()})
    entries = [admin.CurriculumEntry(task="9", harness=d, notes_json=notes) for d in digests]
    await site.admin.put_curriculum(admin.Curriculum(env="tally", entries=entries))


@pytest.mark.integration
@pytest.mark.parametrize("crowd", ["curricula", "harnesses", "groups"])
async def test_old_records_of_any_kind_make_room_for_episodes(tally, tmp_path, crowd):
    path = tmp_path / "db"
    async with proxy(tally, store=str(path), limits=Limits(store_bytes=MIB)) as site:
        for number in range(70):
            if crowd == "curricula":
                await put_curriculum(site, "")
            elif crowd == "harnesses":
                await put_unlisted(site, number)
            else:
                await play(site, group=f"{number} {'g' * 9000}")
        latest = [await play(site, 20_000) for _ in range(20)]
    assert stored_ids(path)[-20:] == latest
    assert path.stat().st_size < 1.2 * MIB


@pytest.mark.integration
async def test_a_full_store_keeps_what_is_in_use_and_the_rigger_reinstalls(tally, tmp_path):
    path, file = tmp_path / "db", tmp_path / "filed.json"
    file.write_text(json.dumps({"name": "filed", "layers": [bulky(0)]}))
    settings = {"store": str(path), "limits": Limits(store_bytes=MIB), "harnesses": [str(file)]}
    async with proxy(tally, **settings) as site:
        drawn, playing, reused, unused = [await put_unlisted(site, n) for n in range(1, 5)]
        offered, filed = await site.put(bulky(5)), (await site.admin.harness("filed")).digest
        runner = EpisodeRunner(site.client, site.admin, await described(site, "tally"), 1)
        candidate = Candidate(remedy="bulky", layers=[bulky(6)], description="", weakness="")
        installed = await runner.install(candidate)
        await play(site, task="9", harness=unused)
        grouped = await site.client.reset(group="open")
        await put_curriculum(site, drawn)
        await site.client.reset(task="9", harness=playing)
        for _ in range(20):
            await play(site, 100_000, task="9", harness=reused)
        kept = {digest for (digest,) in run_sql(path, "SELECT digest FROM harnesses")}
        assert kept == {drawn, playing, reused, offered, filed}
        assert (await site.client.reset(group="open")).draw == grouped.draw
        assert (await site.admin.curriculum("tally")).entries[0].harness == drawn
        with pytest.raises(envrig.RequestError, match="no harness"):
            await play(site, task="9", harness=unused)
        rollout = await runner.play(ScriptedPolicy([]), "9", 0, candidate)
        assert (rollout.assignment.harness, rollout.success) == (installed, False)


async def test_a_store_from_before_uses_were_kept_makes_room_too(tally, tmp_path):
    path = tmp_path / "db"
    async with proxy(tally, store=str(path)) as site:
        for number in range(30):
            await put_curriculum(site, await put_unlisted(site, number))
    run_script(path, TO_EARLY_FORMAT_1)
    async with proxy(tally, store=str(path), limits=Limits(store_bytes=MIB)) as site:
        latest = [await play(site, 20_000, group=f"g{number}") for number in range(10)]
    assert stored_ids(path) == latest


READ_EACH = """
import sys
from pathlib import Path
from envrig_server.store.reader import open_reader
for path in sys.argv[1:]:
    with open_reader(Path(path)) as reader:
        print(reader.numbered(1).episode_id)
"""


async def test_a_store_is_read_where_nothing_can_be_written(tally, tmp_path):
    def copy(*ends):
        (folder := tmp_path / f"copy{len(ends)}").mkdir()
        for end in ends:
            os.chmod(shutil.copy(tmp_path / f"db{end}", folder), 0o444)
        folder.chmod(0o555)
        return folder / "db"

    async with proxy(tally, store=str(tmp_path / "db")) as site:
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as other:
            other.executescript("BEGIN; SELECT * FROM episodes")  # This keeps it in the log.
            played = await play(site)
            copies = [copy("", "-wal"), copy("", "-wal", "-shm")]
    copies.append(copy(""))
    argv = [sys.executable, "-c", READ_EACH, *copies]
    if os.geteuid() == 0:  # Root may write anywhere, unless it gives that up.
        setpriv = need(shutil.which("setpriv"), "apt-get install util-linux")
        argv = [setpriv, "--bounding-set=-dac_override", "--inh-caps=-dac_override", *argv]
    assert (await output_of(*argv)).split() == [played] * 3
    assert [len(list(path.parent.iterdir())) for path in copies] == [2, 3, 1]
