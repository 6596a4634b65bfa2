"""Has the installed envrig write what the tests keep of a release. See scripts/record-release."""

import contextlib
import json
import lzma
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.error
from pathlib import Path

import grpc

import envrig
from envrig.v1 import admin_pb2, admin_pb2_grpc
from release import driving
from release.driving import (
    ENV,
    PORTS,
    act,
    call,
    finish,
    read,
    result_of,
    run,
    serving,
    signed,
    through,
)

ACTIONS = [
    "climb",
    "say hello",
    "climb",
    "look",
    "climb",
    "climb",
    "ring",
    "climb",
    "climb",
    "ring",
]
# Each harness with a task. The empty name plays bare.
TASKS = {"": "3", "staged": "5", "lucky": "3", "ruled": "3", "coded": "4"}
TASKS |= {"chained": "1", "branched": "3"}
SEEDS = [0, 7, 2**40]
GROUPS = [f"group-{number}" for number in range(8)]


def record(tree, folder):
    """Gives the JSON files to keep, by name. The commands leave their own files in `folder`."""
    listing = [sys.executable, "-m", "release.surface", tree]
    kept = {"surface": json.loads(subprocess.check_output(listing))}
    kept["harnesses"] = result_of(folder, "check", "harnesses")["harnesses"]
    with serving(folder, "up", ENV, "--harness", "harnesses", "--store", "rig.db", *PORTS) as proxy:
        kept["plays"] = list(plays(proxy))
        kept["metrics"] = driving.metrics(proxy)
        kept["doors"] = driving.doors(proxy)
        run(folder, "audit", *through(proxy), "--out", "audit.json")
        summary = result_of(folder, *driving.RIG, "--budget", "80", *through(proxy))
        assert any(entry["harness"] for entry in summary["accepted"]), summary["tasks"]
        assert summary["rollouts"] == summary["budget"], "a resumed run must have none to spend"
        kept["rigged-curriculum"] = result_of(
            folder, "curriculum", "rigged", "--admin", proxy.admin
        )
    kept["store"] = fill_store(folder)
    kept["steered"] = steer_and_label(folder)
    run(folder, *driving.SOLVE)
    chats = run(folder, "export", "--chat", "--solutions", "solutions.jsonl")
    (folder / "solution-chats.jsonl").write_text(chats)
    kept["experiment-results"] = stop_an_experiment_halfway(folder)
    return kept


def plays(proxy):
    with envrig.connect(proxy.listen) as client:
        for harness, task in TASKS.items():
            for seed in SEEDS if harness in ("lucky", "coded", "chained") else SEEDS[:1]:
                wanted = {"task": task, "seed": seed, "harness": harness or None}
                played = driving.play(client, ACTIONS, **wanted)
                yield {"reset": wanted, "actions": ACTIONS, "played": played}


def fill_store(folder):
    """Plays episodes of every kind, and kills the proxy while some are open."""
    with (
        serving(folder, "serve", ENV, "--listen", driving.ANY_PORT, "--grace", "0") as server,
        serving(
            folder, "proxy", "--backend", server.listen, "--store", "store.db", *PORTS
        ) as proxy,
        grpc.insecure_channel(proxy.admin) as channel,
    ):
        harnesses = admin_pb2_grpc.HarnessServiceStub(channel)
        digests = {}
        for file in sorted((folder / "harnesses").iterdir()):
            request = admin_pb2.PutHarnessRequest(text=file.read_text(), source=file.name)
            digests[file.stem] = harnesses.PutHarness(request, metadata=signed()).harness.digest
        run(folder, "curriculum", "rigged", "--admin", proxy.admin)
        draws = {group: play_draw(proxy, group) for group in GROUPS}
        # With another curriculum in force, only the store can tell what those groups drew.
        entry = admin_pb2.CurriculumEntry(task="2", seed=5, harness=digests["lucky"], weight=1)
        curriculum = admin_pb2.Curriculum(env="stairs", bare_share=0.01, entries=[entry])
        request = admin_pb2.PutCurriculumRequest(curriculum=curriculum)
        admin_pb2_grpc.CurriculumServiceStub(channel).PutCurriculum(request, metadata=signed())
        kept = {
            "digests": digests,
            "draws": draws,
            "curriculum": result_of(folder, "curriculum", "--admin", proxy.admin),
            "verified": dict(close_episodes(proxy)),
            "faulted": named("faulted"),
            "open": list(leave_episodes_open(proxy)),
        }
        proxy.kill()
    # Reading a store may fold its write-ahead log in, so the one to keep is never read.
    with tempfile.TemporaryDirectory() as copy:
        for file in folder.glob("store.db*"):
            shutil.copy(file, copy)
        (folder / "export.jsonl").write_text(run(copy, "export", "--store", "store.db"))
        (folder / "chats.jsonl").write_text(run(copy, "export", "--store", "store.db", "--chat"))
    return kept


def start(proxy, episode_id, actions, **wanted):
    """Opens an episode, and takes the actions until it ends."""
    opening = call(proxy, "Reset", episodeId=episode_id, **wanted)
    for words in actions:
        (reply,) = act(proxy, episode_id, [words])
        if reply.get("terminated") or reply.get("truncated"):
            break
    return opening


def play_draw(proxy, group):
    opening = start(proxy, episode_id := named(group), ["climb", "ring"], group=group)
    call(proxy, "Verify", episodeId=episode_id)
    return opening["draw"]


def close_episodes(proxy):
    """Ends episodes in every way that a caller can. Yields the verified ones' ids and verdicts."""
    start(proxy, named("closed"), ["look"], task="1")
    call(proxy, "Close", episodeId=named("closed"))
    with contextlib.suppress(urllib.error.HTTPError):
        start(proxy, named("faulted"), ["climb", "say collapse"], task="2")
    start(proxy, named("held-out"), ["climb", "fly", "climb", "ring"], task="tower-1")
    start(proxy, named("original"), ["climb", "climb"], task="4", harness="coded")
    call(proxy, "Fork", episodeId=named("original"), forkId=named("fork"))
    act(proxy, named("fork"), ["say <i>é</i>", "climb", "climb", "ring"])
    for harness, task in TASKS.items():
        start(proxy, named(harness or "bare"), ACTIONS, task=task, seed=7, harness=harness)
    for name in ["held-out", "original", "fork", *(harness or "bare" for harness in TASKS)]:
        yield named(name), call(proxy, "Verify", episodeId=named(name))


def leave_episodes_open(proxy):
    """Yields each open episode, with how a twin of it went on under a proxy that did not die."""
    wanted = {name or "bare": {"task": task, "harness": name} for name, task in TASKS.items()}
    wanted |= {"drawn": {"group": "late"}, "fork": wanted["coded"]}
    for name, request in wanted.items():
        # The branching Chain is left in its second leg.
        played = ACTIONS[: 7 if name == "branched" else 3]
        rest = ACTIONS[len(played) :][:3]
        twin, left = named(f"twin-{name}"), named(f"open-{name}")
        start(proxy, twin, played, **request)
        if name == "fork":
            call(proxy, "Fork", episodeId=twin, forkId=left)
        else:
            start(proxy, left, played, **request)
        yield {"episode_id": left, "actions": rest, "finished": finish(proxy, twin, rest)}


def steer_and_label(folder):
    """Fills a second store with a steering, draws under it, a shown Stage and labelled runs."""
    with serving(folder, "up", ENV, *driving.STEER, "--store", "steered.db", *PORTS) as proxy:
        draws = {group: play_draw(proxy, group) for group in GROUPS}
        assert any(draw.get("harness") == "shown" for draw in draws.values())
        for policy in ("random", "expert"):
            run(folder, "run", *through(proxy), "--policy", policy, "--label", policy)
    (folder / "steered.jsonl").write_text(run(folder, "export", "--store", "steered.db"))
    return {"draws": draws, "comparison": result_of(folder, *driving.COMPARE)}


def named(name):
    return f"episode-of-a-release-{name}"


def stop_an_experiment_halfway(folder):
    """Stops it in its last arm. Gives the results that the release reaches from there."""
    last = folder / "experiment" / "runs" / "static-0.json"
    argv = [*driving.ENVRIG, *driving.EXPERIMENT]
    with subprocess.Popen(argv, cwd=folder) as process:
        while process.poll() is None and not (last.exists() and read(last)["points"]):
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
    assert not read(last)["finished"], "the experiment ended before it was stopped; try again"
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(folder, copy, dirs_exist_ok=True)
        return result_of(copy, *driving.EXPERIMENT)


def keep(folder, out):
    """Copies what the commands wrote. Databases are compressed, and their lock files left out."""
    patterns = (
        "audit.json",
        "*.jsonl",
        "rollouts.txt",
        "store.db*",
        "steered.db*",
        "rigged/**/*",
        "experiment/**/*",
    )
    for file in [file for pattern in patterns for file in folder.glob(pattern) if file.is_file()]:
        if file.name.endswith(("lock", "-shm")):
            continue
        content, copy = file.read_bytes(), out / file.relative_to(folder)
        if file.suffix.startswith(".db"):
            content, copy = lzma.compress(content), copy.with_name(f"{copy.name}.xz")
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)


def one_entry_a_line(value):
    if isinstance(value, list):
        return "[\n" + ",\n".join(map(json.dumps, value)) + "\n]\n"
    lines = [f"{json.dumps(key)}: {json.dumps(value[key])}" for key in sorted(value)]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def main(tree, out):
    with tempfile.TemporaryDirectory() as scratch:
        folder = driving.lay_out(Path(scratch))
        results = record(tree, folder)
        keep(folder, out)
    for name, value in results.items():
        (out / f"{name}.json").write_text(one_entry_a_line(value))
    with tempfile.TemporaryDirectory() as unpacked:
        for file in driving.lay_out(Path(unpacked), out).rglob("*"):
            if file.is_file() and file.suffix != ".pyc":
                for path in (scratch, tree, sys.prefix, str(driving.HERE)):
                    assert path.encode() not in file.read_bytes(), f"{file.name} names {path}"


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
