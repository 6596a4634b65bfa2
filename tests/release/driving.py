"""Drives whichever envrig is installed, by its commands, its Python client and its HTTP routes."""

import contextlib
import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("recorded/*/"))
ENVRIG = [sys.executable, "-m", "envrig_cli"]
ENV = "stairs.py:Stairs"
ANY_PORT = "127.0.0.1:0"
PORTS = ["--listen", ANY_PORT, "--admin", ANY_PORT, "--http", ANY_PORT, "--grace", "0"]
RIG = ["rig", "--policy", "hasty.py:Hasty", "--audit", "audit.json", "--out", "rigged"]
EXPERIMENT = ["experiment", "experiment.yaml", "--out", "experiment"]
STEER = ["--steer", "steered/steering.yaml"]
COMPARE = ["compare", "random", "expert", "--store", "steered.db"]
SOLVE = ["solve", ENV, "--out", "solutions.jsonl"]


def lay_out(folder, release=None):
    """Fills a working folder with the inputs, and with what a release recorded."""
    shutil.copytree(HERE / "inputs", folder, dirs_exist_ok=True)
    if release:
        shutil.copytree(release, folder, dirs_exist_ok=True)
    for packed in list(folder.rglob("*.xz")):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()
    return folder


def read(file):
    return json.loads(file.read_text())


def lines(text):
    return list(map(json.loads, text.splitlines()))


def episodes(text):
    """An export's lines, less the format's version, which may rise."""
    return [{key: line[key] for key in line.keys() - {"version"}} for line in lines(text)]


def run(folder, *args):
    """Runs a command that must succeed, and gives its output."""
    done = subprocess.run([*ENVRIG, *args], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def result_of(folder, *args):
    return json.loads(run(folder, *args, "--json"))


@contextlib.contextmanager
def serving(folder, *args):
    """Runs a command that serves. Gives its process, with the addresses as attributes."""
    argv = [*ENVRIG, *args, "--json"]
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        try:
            vars(process).update(json.loads(process.stdout.readline()))
            yield process
        finally:
            process.send_signal(signal.SIGINT)


def through(proxy):
    return ["--proxy", proxy.listen, "--admin", proxy.admin]


def signed():
    """Metadata with the user's own token. A release that had none wrote no file."""
    files = Path(os.environ["XDG_STATE_HOME"]).glob("envrig/token")
    return [("authorization", f"Bearer {file.read_text().strip()}") for file in files]


def get(server, path):
    with urllib.request.urlopen(server.http + path) as response:
        return response.read().decode()


def call(proxy, method, **request):
    """Calls over HTTP, where an episode belongs to no client that would close it."""
    url = f"{proxy.http}/envrig.v1.EnvironmentService/{method}"
    headers = {"Content-Type": "application/json"}
    posted = urllib.request.Request(url, json.dumps(request).encode(), headers)
    with urllib.request.urlopen(posted) as response:
        return json.load(response)


def act(proxy, episode_id, actions):
    """Takes actions such as "say hello" over HTTP, each with a note, and gives the replies."""
    replies = []
    for words in actions:
        tool, args = action(words)
        sent = {"tool": tool, "argsJson": json.dumps(args)}
        replies.append(call(proxy, "Step", episodeId=episode_id, action=sent, note=f"I {words}."))
    return replies


def finish(proxy, episode_id, actions):
    """What an open episode shows now, its replies to these actions, and its verdict."""
    return {
        "observed": call(proxy, "Observe", episodeId=episode_id),
        "replies": act(proxy, episode_id, actions),
        "verified": call(proxy, "Verify", episodeId=episode_id),
    }


def action(words):
    tool, _, text = words.partition(" ")
    return tool, {"text": text} if text else {}


def play(client, actions, **wanted):
    """Plays with the Python client, and gives all that the agent and the trainer saw."""

    def seen():
        observation = episode.observation
        return {
            "text": observation.text,
            "data": dict(observation.data),
            "choices": [[choice.tool, dict(choice.args)] for choice in observation.choices],
            "parts": [[part.media_type, part.data.hex()] for part in observation.parts],
            "tools": [tool.name for tool in episode.tools],
        }

    def judged(verdict):
        return verdict and {
            "success": verdict.success,
            "score": verdict.score,
            "details": dict(verdict.details),
            "legs": [[leg.env, leg.task, judged(leg.verdict)] for leg in verdict.legs],
        }

    with client.reset(**wanted) as episode:
        steps = [seen()]
        for words in actions:
            if not episode.done:
                step = episode.step(*action(words))
                flags = "reward", "terminated", "truncated", "invalid", "blocked"
                steps.append(seen() | {flag: getattr(step, flag) for flag in flags})
        return {"steps": steps, "verdict": judged(episode.verify())}


def metrics(proxy):
    """The type of each metric of envrig's, and the labels of its samples."""
    return {
        family.name: {
            "type": family.type,
            "labels": sorted({label for sample in family.samples for label in sample.labels}),
        }
        for family in text_string_to_metric_families(get(proxy, "/metrics"))
        if family.name.startswith("envrig_")
    }


def doors(proxy):
    """What the routes other than the protocol's own answer."""
    found = {path: json.loads(get(proxy, path)) for path in ("/health", "/schema")}
    with connect(proxy.http.replace("http", "ws", 1) + "/ws") as socket:
        socket.send(json.dumps({"type": "reset", "data": {"task": "1"}}))
        opening = json.loads(socket.recv())["data"]["observation"]["text"]
        socket.send(json.dumps({"type": "step", "data": {"tool_name": "ring", "arguments": {}}}))
        found["/ws"] = [opening, json.loads(socket.recv())["data"]["reward"]]
    # A GET shows that the route is there, and spares the proxy the loading of the MCP library.
    path = urllib.parse.urlsplit(call(proxy, "Reset", task="1")["mcpUrl"]).path
    try:
        get(proxy, path)
    except urllib.error.HTTPError as refusal:
        found[path.rpartition("/")[0]] = refusal.code
    return found
