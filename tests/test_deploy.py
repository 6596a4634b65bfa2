"""The files in deploy/. No container engine runs them here: their commands run as processes."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from support import ROOT, need, output_of

pytestmark = pytest.mark.outside
TOKENS = {name: f"{name}-secret" for name in ("agent", "admin", "backend")}


def program(name):
    return need(shutil.which(name), f"put {name} on the PATH")


@pytest.fixture(scope="module")
def manifests(tmp_path_factory):
    folder = shutil.copytree(
        ROOT / "deploy" / "kubernetes", tmp_path_factory.mktemp("k8s") / "base"
    )
    for name, token in TOKENS.items():
        (folder / f"{name}.token").write_text(f"{token}\n")
    rendered = subprocess.check_output([program("kubectl"), "kustomize", folder], text=True)
    return list(YAML(typ="safe").load_all(rendered))


def pods_of(manifests):
    return {
        m["metadata"]["name"]: m["spec"]["template"]
        for m in manifests
        if "template" in m.get("spec", {})
    }


def test_the_manifests_are_valid_and_their_selectors_select(manifests):
    need(shutil.which("kubernetes-validate", path=os.path.dirname(sys.executable)), "make test-all")
    import kubernetes_validate

    for manifest in manifests:
        kubernetes_validate.validate(manifest, "1.33", strict=True)
    labels = [pod["metadata"]["labels"] for pod in pods_of(manifests).values()]
    for manifest in manifests:
        if manifest["kind"] == "Service":
            assert (manifest["spec"]["clusterIP"], manifest["spec"]["selector"] in labels) == (
                "None",
                True,
            )
        if manifest["kind"] == "NetworkPolicy":
            assert manifest["spec"]["podSelector"]["matchLabels"] in labels


async def run_apart(folder, hosts, plan):
    """Each pod gets a network of its own, within a network that reaches nothing else."""
    (folder / "hosts").write_text("127.0.0.1 localhost\n")
    (folder / "plan.json").write_text(json.dumps({"hosts": hosts, **plan}))
    program("ip")
    inside = sys.executable, ROOT / "tests" / "pods.py", folder
    return json.loads(
        await output_of(program("unshare"), "--net", "--mount", "--map-root-user", *inside)
    )


@pytest.mark.slow
async def test_the_manifests_commands_train_under_one_rigger_as_servers_come_and_go(
    manifests, tmp_path
):
    def container(spec):
        def value(variable):
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            return f"{TOKENS[secret['key']]}\n" if secret else variable["value"]

        return {
            "argv": spec.get("command") or ["envrig", *spec["args"]],
            "env": {variable["name"]: value(variable) for variable in spec["env"]},
            "probe": spec.get("startupProbe", {}).get("grpc", {}).get("port"),
        }

    pods = {name: pod["spec"] for name, pod in pods_of(manifests).items()}
    (sidecar,), (trainer,) = pods["trainer"]["initContainers"], pods["trainer"]["containers"]
    assert sidecar["restartPolicy"] == "Always"
    plan = {
        "environment": container(*pods["envrig-environments"]["containers"]),
        "proxy": container(sidecar),
        "trainer": container(trainer),
        "rigger": container(*pods["envrig-rigger"]["containers"]),
        "sidecars": True,
    }
    hosts = {"environment": "envrig-environments", "proxy": "envrig-proxies"}
    seen = await run_apart(tmp_path, hosts, plan)
    assert seen == {"groups": 60, "dropped": 0, "servers": [1, 2, 1]}


@pytest.mark.slow
async def test_the_compose_file_is_valid_and_its_commands_train(tmp_path):
    tokens = {f"{name.upper()}_TOKEN": token for name, token in TOKENS.items()}
    render = (
        program("docker-compose"),
        "-f",
        ROOT / "deploy" / "compose.yaml",
        "config",
        "--format",
        "json",
    )
    services = json.loads(await output_of(*render, env=tokens))["services"]
    plan = {
        name.removesuffix("s"): {
            "argv": [*(service.get("entrypoint") or ["envrig"]), *service["command"]],
            "env": service["environment"],
            "probe": {"environments": 7080, "proxy": 7071}.get(name),
        }
        for name, service in services.items()
    }
    hosts = {"environment": "environments", "proxy": "proxy"}
    seen = await run_apart(tmp_path, hosts, plan | {"sidecars": False})
    assert seen == {"groups": 30, "dropped": 0, "servers": [1, 2, 1]}
