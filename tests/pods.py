"""Runs a deployment's exact commands for `test_deploy.py`, which starts it in new namespaces.

Each pod has a network namespace on one bridge, and /etc/hosts stands in for the cluster's DNS. The
first server is replaced by a second while the trainers run. It prints what it saw.
"""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

FOLDER = Path(sys.argv[1])
PLAN = json.loads((FOLDER / "plan.json").read_text())
SCRIPTS = Path(__file__).parent.parent / "deploy" / "kubernetes"
numbers, records, started = itertools.count(2), [], contextlib.ExitStack()


def run(line):
    subprocess.run(line, shell=True, check=True)


def until(holds):
    give_up = time.monotonic() + 240
    while not holds():
        assert time.monotonic() < give_up, "it never came to hold"
        time.sleep(0.1)


def new_pod():
    n = next(numbers)
    run(f"""set -e; ip netns add pod{n}; ip link add to{n} type veth peer name eth0 netns pod{n}
        ip link set to{n} master bridge up; ip -n pod{n} addr add 10.9.0.{n}/24 dev eth0
        ip -n pod{n} link set eth0 up; ip -n pod{n} link set lo up; mkdir {FOLDER}/pod{n}""")
    return n


def start(role, pod):
    """Its volumes are the only words of a command that change."""
    spec, home = PLAN[role], FOLDER / f"pod{pod}"
    argv = [
        w.replace("/var/lib/envrig", str(home)).replace("/trainer/", f"{SCRIPTS}/")
        for w in spec["argv"]
    ]
    process = subprocess.Popen(
        ["ip", "netns", "exec", f"pod{pod}", *argv],
        env=os.environ | spec["env"],
        cwd=home,
        stdout=started.enter_context((home / role).open("w")),
    )
    started.callback(process.wait)
    started.callback(process.terminate)
    if spec["probe"]:
        until(lambda: process.poll() is not None or is_serving(f"10.9.0.{pod}:{spec['probe']}"))
        assert process.poll() is None, f"the {role} has exited"
        publish(records.append, role, pod)
    return process


def is_serving(address):
    with (
        contextlib.suppress(grpc.RpcError),
        grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        health = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(), timeout=5
        )
        return health.status == health.SERVING


def publish(change, role, pod):
    change(f"10.9.0.{pod} {PLAN['hosts'][role]}\n")
    (FOLDER / "hosts").write_text("".join(["127.0.0.1 localhost\n", *records]))


def metric(pod, pattern):
    token = PLAN["proxy"]["env"]["ENVRIG_ADMIN_TOKEN"].strip()
    request = urllib.request.Request(
        f"http://10.9.0.{pod}:7072/metrics", None, {"Authorization": f"Bearer {token}"}
    )
    text = (
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read().decode()
    )
    return int(sum(map(float, re.findall(rf"^envrig_{pattern}.* (\S+)$", text, re.MULTILINE))))


def main():
    run(f"""set -e; mount --bind {FOLDER}/hosts /etc/hosts; mount -t tmpfs none /run
        ip link set lo up; ip link add bridge type bridge
        ip addr add 10.9.0.1/24 dev bridge; ip link set bridge up""")
    start("rigger", new_pod())
    old_server = start("environment", old := new_pod())
    proxies = [new_pod() for _ in range(1 + PLAN["sidecars"])]
    for pod in proxies:
        start("proxy", pod)
    servers = []

    def expect_servers(count):
        until(lambda: all(metric(pod, 'replicas.*"up"') == count for pod in proxies))
        servers.append(metric(proxies[0], 'replicas.*"up"'))

    expect_servers(1)
    start("environment", new_pod())
    expect_servers(2)
    homes = proxies if PLAN["sidecars"] else [new_pod()]
    trainers = [start("trainer", pod) for pod in homes]
    until(lambda: metric(proxies[0], "steps_total"))
    publish(records.remove, "environment", old)
    old_server.kill()
    expect_servers(1)
    assert [trainer.wait() for trainer in trainers] == [0] * len(trainers)

    def versions():
        return {metric(pod, "curriculum_version") for pod in proxies}

    until(lambda: len(versions()) == 1 and min(versions()) > 0)
    scores = "".join((FOLDER / f"pod{pod}" / "trainer").read_text() for pod in homes)
    return {"groups": scores.count("\n"), "dropped": scores.count("None"), "servers": servers}


with started:
    print(json.dumps(main()))
