"""How a folder of Harbor tasks is read, and which of them are served."""

import json
import subprocess

import pytest

from envrig import SetupError
from envrig_adapters.harbor import compose, config
from envrig_adapters.harbor.environment import servable_tasks
from envrig_adapters.harbor.permissions import Permissions
from envrig_adapters.harbor.solutions import solution_commands
from envrig_adapters.harbor.tasks import HarborTask
from harbor_support import write_task
from support import ROOT, python_of

OFFLINE, ONLINE = Permissions(task_network=False), Permissions(network=True)
# The keys that Terminal-Bench 2 uses.
OLDER = """\
version = "1.0"
[metadata]
difficulty = "hard"
tags = ["git", "hard"]
[verifier]
timeout_sec = 900.0
restart_environment = false
[environment]
docker_image = "someone/task:1"
cpus = 1
memory = "2G"
storage = "10G"
allow_internet = false
"""
COMPOSE, ITS_FILE = "environment__docker-compose.yaml", "its docker-compose.yaml"
SEPARATE = "environment_mode = 'separate'"
DUMP = """
import json, sys
from harbor.models.task.config import TaskConfig
from harbor.models.task.task import Task
from harbor.models.task.verifier_mode import resolve_verifier_environment_definition as verifier
tasks = []
for task in map(Task, sys.argv[1:]):
    own = verifier(task.config, task.paths)
    own = own and [own.directory.name, own.config.docker_image]
    tasks.append([task.instruction, task.config.model_dump(mode="json"), own])
print(json.dumps({"schema": TaskConfig.model_json_schema(), "tasks": tasks}))
"""


def test_a_task_as_windows_saves_it_reads_as_a_clean_one(tmp_path):
    def saved(text):
        return text.replace("\n", "\r\n").encode("utf-8-sig")

    text = "<!-- a canary -->\n\nSay grüß.\n# canary stays here\n"
    folder = write_task(tmp_path, saved(OLDER), **{"instruction.md": saved(text)})
    task = HarborTask.read(folder)
    assert (task.instruction, task.tags) == ("Say grüß.\n# canary stays here\n", ["hard", "git"])
    settings = task.config.environment
    assert (settings.memory_mb, settings.network_mode) == (2048, "no-network")
    assert not ONLINE.has_network(settings, task.config.agent)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"toml": "[[steps]]\nname = 'a'"}, "cannot read instruction.md"),
        ({"toml": "[[steps]]\nname = '../fine'"}, "task.toml has a wrong steps.0.name"),
        ({COMPOSE: "services: {a: {image: b, volumes: [/:/host]}}"}, f"{ITS_FILE} uses volumes"),
        ({COMPOSE: "services: {main: {command: sh}}"}, f"{ITS_FILE} sets command of main"),
        ({COMPOSE: "services: {a: {build: ../../fine/environment}}"}, "the service a has no image"),
        ({COMPOSE: "services: {a: {image: b, depends_on: [a]}}"}, "the services of its docker"),
        ({COMPOSE: "services: {a: {image: b$HOME}}"}, "it needs the variable HOME"),
        ({COMPOSE: "services: ["}, "docker-compose.yaml is not YAML"),
        ({"toml": "environment.gpus = 1"}, "it needs a GPU"),
        ({"toml": "environment.os = 'Windows'"}, "it needs a container of windows"),
        ({"toml": "environment.mcp_servers = [{name = 'a'}]"}, "task.toml has a wrong environment"),
        ({"toml": "environment.network_mode = 'allowlist'"}, "it needs a list of allowed hosts"),
        ({"toml": "verifier.network_mode = 'public'"}, "its tests need the network"),
        ({"toml": "agent.network_mode = 'public'"}, "its agent needs the network; pass --option"),
        ({"toml": "verifier.env.KEY = '${HOME}'"}, "it needs the variable HOME; pass --option"),
        ({"toml": "schema_version = '1.10'\nagent.fuel = 1"}, "it sets fuel, of a later schema"),
        ({"toml": "environment.memory = 'lots'"}, "task.toml has a wrong environment"),
        ({"toml": "[agent"}, "task.toml is not TOML"),
        ({"test": None}, "it has no tests/test.sh"),
        ({"environment__Dockerfile": None}, "it has neither a docker_image nor environment/"),
        ({"instruction.md": None}, "cannot read instruction.md"),
    ],
)
def test_a_task_that_needs_more_is_listed_with_the_reason(tmp_path, caplog, files, reason):
    write_task(tmp_path / "set/fine", test="apt-get install curl")
    write_task(tmp_path / "set/needy", **files)
    assert list(servable_tasks(tmp_path, OFFLINE)) == ["set/fine"]
    assert f"set/needy: {reason}" in caplog.text
    with pytest.raises(SetupError, match=f"no task to serve:\n  needy: {reason}"):
        servable_tasks(tmp_path / "set/needy", OFFLINE)


def test_the_operator_can_allow_the_network_and_a_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "secret")
    write_task(tmp_path, "verifier.env.KEY = '${JUDGE_KEY}'", test="uvx pytest")
    allowed = Permissions(network=True, variables=["JUDGE_KEY"])
    (task,) = servable_tasks(tmp_path, allowed).values()
    assert allowed.resolve(task.config.verifier.env) == {"KEY": "secret"}
    assert allowed.has_network(task.config.environment, task.config.agent)


def test_services_start_in_order_with_only_the_variables_that_are_allowed(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    text = """services:
      last: {image: a, depends_on: [late]}
      late: {image: a, depends_on: [main], command: "echo '$$HOME' ${NONE:-b}"}
      main: {environment: [KEY, HOME, "URL=//$KEY/x"]}
      early: {image: a, environment: {PORT: 1, ON: true}, healthcheck: {test: up, interval: 1m2s}}
    """
    (tmp_path / compose.FILE).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    services = compose.read_services(tmp_path, Permissions(variables=["KEY"]).fill_in)
    assert list(services) == ["early", "main", "late", "last"]
    assert services["late"].command == ["echo", "$HOME", "b"]
    assert services["main"].environment == {"KEY": "secret", "HOME": "", "URL": "//secret/x"}
    assert services["early"].environment == {"PORT": "1", "ON": "true"}
    health = services["early"].health
    assert (health.command, health.interval_sec) == ("sh -c up", 62)


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"solution__solve.sh": "#!/bin/bash\r\n# canary\r\n\r\nls\r\n# Why.\r\n"}, ["ls\n# Why."]),
        ({"solution__solve.sh": "cp /solution/a .", "solution__a": ""}, []),
        ({"solution__solve.sh": "#!/usr/bin/env python3\nprint(1)"}, []),
        ({}, []),
    ],
)
def test_a_solution_is_a_command_if_an_agent_could_have_given_it(tmp_path, files, commands):
    assert solution_commands(HarborTask.read(write_task(tmp_path, **files))) == commands


@pytest.mark.parametrize(
    ("strategy", "last", "rewards"),
    [
        ("mean", {"b": 1}, {"a": 0.5, "b": 0.5}),
        ("mean", {}, {"a": 0.25}),
        ("final", {"b": 1}, {"b": 1}),
    ],
)
def test_the_rewards_of_two_steps_in_four_are_combined(tmp_path, strategy, last, rewards):
    toml = f"multi_step_reward_strategy = '{strategy}'\n"
    toml += "".join(f"[[steps]]\nname = '{name}'\n" for name in "abcd")
    write_task(tmp_path, toml, **{f"steps__{name}__instruction.md": "" for name in "abcd"})
    assert HarborTask.read(tmp_path).combined([{"a": 1}, last]) == rewards


@pytest.mark.outside
def test_tasks_are_read_as_harbor_reads_them_and_no_key_of_its_schema_is_unknown(tmp_path):
    python = python_of("harbor")
    for mode in ("shared", "separate"):
        flags = "--include-canary-strings", "--include-standard-metadata", f"--verifier-mode={mode}"
        init = [python.with_name("harbor"), "init", "--task", f"any/{mode}", *flags]
        subprocess.run(
            [*init, "--description=Any", "--author=envrig"],
            cwd=tmp_path,
            env={"HARBOR_TELEMETRY": "off", "HOME": str(tmp_path)},
            check=True,
        )
    write_task(tmp_path / "older", OLDER)
    write_task(tmp_path / "own-image", "verifier.environment.docker_image = 'judge'")
    write_task(tmp_path / "same-image", OLDER.replace("restart_environment = false", SEPARATE))
    tasks = [*servable_tasks(tmp_path, ONLINE).values()]
    tasks += servable_tasks(ROOT / "examples/harbor", OFFLINE).values()
    assert len(tasks) == 10
    theirs = json.loads(subprocess.check_output([python, "-c", DUMP, *(t.folder for t in tasks)]))
    for task, (instruction, their_config, verifier) in zip(tasks, theirs["tasks"], strict=True):
        own = task.steps[0].verifier_container
        assert task.instruction == instruction
        assert (own and [own.folder.name, own.settings.docker_image]) == verifier
        for name in ("environment", "agent", "verifier", "solution"):
            assert their_config[name].items() <= getattr(task.config, name).model_dump().items()
    models = theirs["schema"]["$defs"] | {"TaskConfig": theirs["schema"]}
    assert theirs["schema"]["properties"]["schema_version"]["default"] == "1.4"
    for name, ours in {
        "TaskConfig": config.TaskConfig,
        "EnvironmentConfig": config.EnvironmentSection,
        "AgentConfig": config.AgentSection,
        "VerifierConfig": config.VerifierSection,
        "HealthcheckConfig": config.Healthcheck,
        "ArtifactConfig": config.Artifact,
        "StepConfig": config.StepConfig,
        "MCPServerConfig": config.McpServer,
    }.items():
        assert models[name]["properties"].keys() - {"allow_internet"} == ours.model_fields.keys()
