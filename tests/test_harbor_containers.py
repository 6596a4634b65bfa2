"""An episode of `harbor:DIR`, under real Podman: its shell, steps, services and tools."""

import json
import shutil
import subprocess

import pytest

import envrig
import images
from envrig_common.conformance import suite
from harbor_support import passes_if, ready_task, run, verdict_after, write_task
from support import ROOT, contract, proxy, server, stage

pytestmark = pytest.mark.outside
EXAMPLES = ROOT / "examples/harbor"
INTERFACES = "$(echo $(tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' ' | sort))"
# It speaks MCP's older handshake, on standard input or else over HTTP.
MCP_SERVER = """
import http.server, json, os, sys

def answer(request):
    params, reply = request.get("params", {}), {"jsonrpc": "2.0", "id": request.get("id")}
    if request["method"] == "initialize":
        about = {"serverInfo": {"name": "a", "version": "1"}, "capabilities": {"tools": {}}}
        return reply | {"result": about | {"protocolVersion": "2025-06-18"}}
    if request["method"] == "tools/list":
        return reply | {"result": {"tools": [{"name": "greet", "inputSchema": {"type": "object"}}]}}
    if request["method"] == "tools/call" and params["name"] == "greet":
        text = f"{params['arguments']['word']} from {os.uname().nodename}"
        return reply | {"result": {"content": [{"type": "text", "text": text}]}}
    code = -32602 if request["method"] == "tools/call" else -32601
    return "id" in request and reply | {"error": {"code": code, "message": "Unknown."}}

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        reply = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200 if reply else 202)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode() * bool(reply))

if sys.argv[1:]:
    http.server.HTTPServer(("", 8000), Handler).serve_forever()
for line in sys.stdin:
    if reply := answer(json.loads(line)):
        print(json.dumps(reply), flush=True)
"""


def leftovers(image):
    containers = ["ps", "--all", "--quiet", f"--filter=ancestor={image}"]
    networks = ["network", "ls", "--quiet", "--filter=name=envrig-"]
    return {name for what in (containers, networks) for name in podman(*what).split()}


def podman(*words):
    return subprocess.check_output(["podman", *words], text=True)


@pytest.fixture(scope="module")
def base():
    with images.with_python() as name:
        yield name


@pytest.fixture(scope="module")
def examples(base, tmp_path_factory):
    """The examples, on an image that needs no registry."""
    folder = shutil.copytree(EXAMPLES, tmp_path_factory.mktemp("harbor") / "examples")
    for file in [*folder.rglob("Dockerfile"), *folder.rglob("task.toml")]:
        file.write_text(file.read_text().replace("python:3.12-slim", base))
    return folder


@pytest.fixture
def serve(base, tmp_path):
    def start(toml="", settings="", options=None, **files):
        ready_task(tmp_path / "one", base, toml, settings, **files)
        return server(f"harbor:{tmp_path}/one", options=options or {})

    return start


@pytest.mark.slow
async def test_each_example_passes_when_its_solution_is_staged(examples):
    rule = {"when": {"tool": "shell"}, "times": 1, "block": "Busy. Try again."}
    async with server(f"harbor:{examples}") as backend, proxy(backend) as front:
        for name in sorted(folder.name for folder in examples.iterdir()):
            command, _submit = (await front.admin.solution("examples", name, 0)).actions
            staged = stage({"tool": "shell", "args": json.loads(command.args_json)})
            harness = await front.put(staged, contract(rule))
            async with await front.client.reset(task=name, harness=harness) as episode:
                assert await run(episode, "echo hello") == "Busy. Try again."
                assert await run(episode, "ls -d /tests /solution 2>/dev/null | wc -l") == "0"
                assert (await episode.step("submit", {})).terminated
                assert (await episode.verify()).success, name


@pytest.mark.slow
async def test_a_task_conforms_and_its_reference_passes(serve):
    settings = 'network_mode = "no-network"'
    async with serve("", settings, **{"solution__solve.sh": "touch done"}) as backend:
        results = [rule async for rule in suite.check(backend.listen, None, 300)]
        assert [rule for rule in results if rule.result == "failed"] == []
        async with proxy(backend) as front:
            assert (await front.admin.verify_reference("one", "one", 0)).success


async def test_the_shell_keeps_its_state_and_gives_each_commands_own_exit_code(serve):
    rule = {"when": {"tool": "shell", "args": {"command": "^closed"}}, "block": "No."}
    async with serve(settings="env = {GIVEN = 'a'}") as backend, proxy(backend) as front:
        harness = await front.put(contract(rule))
        async with await front.client.reset(task="one", harness=harness) as episode:

            async def said(command):
                seen = (await episode.step("shell", {"command": command})).observation
                return seen.text, seen.data.get("exit_code")

            first = "mkdir 'a b'; cd 'a b'; export A=$'1\\n2'; b=(x 'y z'); f() { echo $b; }"
            assert await said(f"{first}; unset GIVEN; umask 077") == ("[No output]", 0)
            assert await said("echo one; echo 2 > /dev/stderr; rm -r /tmp/.[a-z]*") == ("one\n2", 0)
            assert await said("shopt -s extglob\ng() { ls +(a); }") == ("[No output]", 0)
            assert await said("closed") == ("No.", None)
            assert await said("set -eu; c=3; false; c=4") == ("[Exit status 1]", 1)
            assert await said("trap 'echo bye' EXIT; d=5; PATH=/none") == ("bye", 0)
            assert await said("\nls") == (
                "bash: line 2: ls: command not found\n[Exit status 127]",
                127,
            )
            shown = 'pwd; f; echo ${b[1]} $c $d ${GIVEN-gone} $(umask); /bin/sh -c "echo \\$A"'
            assert await said(shown) == ("/app/a b\nx\ny z 3 5 gone 0077\n1 2", 0)
            assert (await episode.step("shell", {})).observation.data == {}


async def test_processes_last_and_a_stopped_command_takes_all_of_its_own_along(serve, base):
    earlier = leftovers(base)
    beat = "sh -c 'echo $$ >> pids; exec sleep 100'"
    apart = "python3 -c 'import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=1)'"
    async with (
        serve(options={"command_seconds": "3"}) as running,
        await running.client.reset(task="one") as episode,
    ):
        chatter = "while echo tick; do sleep 0.1; done > /dev/stderr & kept=$!"
        assert "Stopped" not in await run(episode, chatter)
        command = f"cd /tmp; echo waiting; cd /app; {beat} & (set -m; {beat} &); {apart} {beat}"
        stopped = (await episode.step("shell", {"command": command})).observation
        assert stopped.text == "waiting\n[Stopped: it ran for more than 3 s]"
        assert stopped.data == {"exit_code": 124}
        probe = "wc -l < pids; for pid in $(cat pids); do cat /proc/$pid/cmdline; done 2>/dev/null"
        assert await run(episode, f"{probe}; kill -0 $kept") == "3"
    assert leftovers(base) <= earlier


@pytest.mark.parametrize(
    ("options", "settings", "agents", "tests"),
    [
        ({}, "", "lo", "eth0 lo"),
        ({"network": "true", "task_network": "false"}, "", "eth0 lo", "lo"),
        ({"network": "true"}, 'network_mode = "no-network"', "lo", "lo"),
    ],
)
async def test_the_agents_network_and_the_tests_are_apart(serve, options, settings, agents, tests):
    test = passes_if(f'[ "{INTERFACES}" = "{tests}" ]')
    async with (
        serve("", settings, options, test=test) as running,
        await running.client.reset(task="one") as episode,
    ):
        assert await run(episode, f"echo {INTERFACES}") == agents
        assert (await episode.verify()).success


@pytest.mark.slow
async def test_steps_come_in_turn_and_stopping_early_does_not_pay(serve):
    toml = """verifier.env.SHARED = "x"
    [[steps]]
    name = "a"
    min_reward = 1
    [[steps]]
    name = "b"
    verifier.env.OWN = "y"
    healthcheck.command = "test -e prepared"
    """
    files = {
        "tests__helper": "",
        "steps__a__instruction.md": "First.",
        "steps__b__instruction.md": "Second.",
        "steps__b__workdir__setup.sh": "touch prepared; rm setup.sh",
        "steps__b__tests__test.sh": passes_if("[ -e /tests/helper -a -e $SHARED$OWN ]"),
    }
    async with serve(toml, **files) as running:
        async with await running.client.reset(task="one") as episode:
            assert episode.observation.text == "First."
            await run(episode, "touch done")
            step = await episode.step("submit", {})
            assert step.observation.text.endswith("\nSecond.")
            looking = "ls /app /logs/verifier; ls /tests 2>/dev/null; touch xy"
            assert (await run(episode, looking)).split() == [
                "/app:",
                "done",
                "prepared",
                "/logs/verifier:",
            ]
            assert (await episode.step("submit", {})).terminated
            assert (await episode.verify()).success
        early = await verdict_after(running, "one", "touch done")
        assert (early.score, early.details["steps"]) == (0.5, [{"reward": 1}, {"reward": 0}])
        async with await running.client.reset(task="one") as episode:
            assert (await episode.step("submit", {})).terminated
            assert (await episode.verify()).details == {"rewards": {"reward": 0}}


@pytest.mark.slow
async def test_a_task_has_its_services_mcp_servers_and_skills(serve, base):
    settings = """skills_dir = "/app/skills"
    mcp_servers = [
      {name = "near", transport = "stdio", command = "python3", args = ["tools/server.py"]},
      {name = "far", transport = "streamable-http", url = "http://tools:8000/mcp"},
    ]
    """
    files = {
        "environment__skills__greet__SKILL.md": "Say hello.",
        "environment__tools__server.py": MCP_SERVER,
        "environment__tools__Dockerfile": f"FROM {base}\nCOPY server.py /\n",
        "environment__docker-compose.yaml": """services:
          tools:
            build: tools
            command: python3 /server.py http
            healthcheck:
              test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/8000"]
              interval: 200ms
              retries: 300
        """,
    }
    earlier, reaches = leftovers(base), ": </dev/tcp/tools/8000"
    async with (
        serve("", settings, test=passes_if(reaches), **files) as running,
        await running.client.reset(task="one") as episode,
    ):
        opening = episode.observation.text.splitlines()
        assert "/app/skills/greet/SKILL.md" in opening
        assert [json.loads(line)["server"] for line in opening[-2:]] == ["near", "far"]

        async def call(name, tool="greet"):
            arguments = {"server": name, "tool": tool, "arguments": {"word": "Grüß"}}
            step = await episode.step("call_mcp", arguments)
            return step.observation.text, step.invalid

        assert await call("near") == ("Grüß from sandbox", False)
        assert await call("far") == ("Grüß from tools", False)
        assert await call("far", "other") == ("Unknown.", True)
        assert (await call("other"))[1]
        await run(episode, "kill $(grep -l tools/serve[r] /proc/[0-9]*/cmdline | cut -d/ -f3)")
        assert "Grüß" not in (await call("near"))[0]
        assert await call("near") == ("Grüß from sandbox", False)
        routes = "cut -f2 /proc/net/route | grep -c ^00000000"
        assert await run(episode, f"{reaches} && {routes}; true") == "0"
        assert (await episode.verify()).success
    assert leftovers(base) <= earlier


async def test_the_tasks_limits_variables_entry_point_and_health_check_hold(base, tmp_path):
    toml = """
    agent.timeout_sec = 3
    [environment]
    memory = "64M"
    env = {GIVEN = "a b", WITHHELD = "${PATH:-nothing}"}
    healthcheck = {command = "test -e ready", interval_sec = 0.2, retries = 100}
    """
    entry = 'ENTRYPOINT ["bash", "-c", "sleep 1; touch ready; exec \\"$@\\"", "entry"]'
    write_task(
        tmp_path / "one", toml, environment__Dockerfile=f"FROM {base}\nWORKDIR /app\n{entry}"
    )
    write_task(tmp_path / "unbuilt", environment__Dockerfile=f"FROM {base}\nCOPY absent.txt /\n")
    async with server(f"harbor:{tmp_path}") as running:
        async with await running.client.reset(task="one") as episode:
            limit = "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"
            said = await run(episode, f"ls; echo $GIVEN $WITHHELD; {limit} 2>/dev/null; touch done")
            assert said.splitlines() == ["ready", "a b nothing", str(64 << 20)]
            assert (await episode.step("shell", {"command": "sleep 100"})).truncated
            assert (await episode.verify()).success
        with pytest.raises(envrig.Fault, match=r"absent\.txt"):
            await running.client.reset(task="unbuilt")
