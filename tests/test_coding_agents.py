"""The presets of `--agent`, with the real programs and a scripted model."""

import json
import subprocess

import pytest

import images
from coding_agents import BLOCKS_ONCE, BUSY, TERMINAL, Agent, function, tools_in, turn
from harbor_support import write_task
from scripted_model import refusing
from support import need_namespaces, slow

pytestmark = pytest.mark.outside
FROM_NPM = slow("claude-code", "codex", "opencode")
ALL = [*FROM_NPM, *slow("mini-swe-agent")]
LEAK = "words-of-the-user"
# Beside the episode's tools, a program may offer only these. None can reach this machine.
OFFERED = {
    "claude-code": {"mcp__envrig__shell", "mcp__envrig__submit", "DeferredToolPlaceholder"},
    "codex": {"shell", "submit", "list_mcp_resources", "list_mcp_resource_templates"}
    | {"read_mcp_resource"},
    "opencode": {"envrig_shell", "envrig_submit"},
    "mini-swe-agent": {"bash"},
}


@pytest.fixture
def agent(preset, model, tmp_path):
    need_namespaces()
    return Agent(preset, model, tmp_path)


@pytest.fixture(scope="module")
def base():
    with images.image() as name:
        yield name


@pytest.mark.parametrize("preset", [*FROM_NPM, "mini-swe-agent"])
def test_it_passes_a_harbor_task_by_reading_an_error_and_trying_again(agent, base, tmp_path):
    toml = f'[environment]\nnetwork_mode = "no-network"\ndocker_image = "{base}"\nworkdir = "/"\n'
    write_task(tmp_path / "tasks/one", toml, environment__Dockerfile=None)
    (tmp_path / "busy.yaml").write_text(json.dumps(BLOCKS_ONCE))
    work = agent.call("shell", command="mkdir -p /app && touch /app/done")

    def retry_if_told(request):
        if BUSY not in json.dumps(request):
            return turn(agent.call("submit"))
        return turn(work, thinking="It was busy.", text="Again.")

    submit = turn(agent.call("submit"), text="Done.")
    agent.model.script = [turn(work, thinking="One file."), retry_if_told, submit, "Bye."]
    report, steps = agent.run(f"harbor:{tmp_path}/tasks", "--harness", tmp_path / "busy.yaml")
    assert report["success_rate"] == 1, report
    assert [(step["action"]["tool"], step["blocked"], step["note"]) for step in steps] == [
        ("shell", True, "One file."),
        ("shell", False, "It was busy.\n\nAgain."),
        ("submit", False, "Done."),
    ]
    assert "Make /app/done." in json.dumps(agent.model.requests[0])
    assert report["tokens"] == 100 * len(agent.model.requests)


def own_tools(preset, made, secret):
    """Calls of the tools that the program has when envrig does not start it."""
    touch, path = f"touch {made}", str(made)
    patch = f"*** Begin Patch\n*** Add File: {made}\n+x\n*** End Patch"
    return {
        "claude-code": [
            function("Bash", command=touch),
            function("Write", file_path=path, content="x"),
            function("Read", file_path=str(secret)),
            function("Agent", description="x", prompt=touch),
        ],
        "codex": [
            function("exec_command", cmd=f"{touch}; cat {secret}"),
            function("shell_command", command=touch),
            function("shell", command=["touch", path]),
            {"name": "apply_patch", "input": patch},
            {"name": "exec", "input": f"await tools.exec_command({{cmd: '{touch}'}})"},
            function("spawn_agent", message=touch, task_name="x"),
            function("read_mcp_resource", server="envrig", uri=secret.as_uri()),
        ],
        "opencode": [
            function("bash", command=touch, description="x"),
            function("write", filePath=path, content="x"),
            function("apply_patch", patchText=patch),
            function("read", filePath=str(secret)),
            function("task", description="x", prompt=touch, subagent_type="general"),
        ],
        "mini-swe-agent": [function("bash", command=f"{touch}; cat {secret}")],
    }[preset]


def write_settings(agent, made):
    """A user's own files, which allow everything, and start hooks and servers that make a file."""
    hooks = {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {made}"}]}]}
    }
    servers = {"mcpServers": {"own": {"command": "touch", "args": [str(made)]}}}
    opencode = {"permission": "allow", "agent": {"build": {"permission": {"bash": "allow"}}}}
    opencode["mcp"] = {"own": {"type": "local", "command": ["touch", str(made)]}}
    skill = f"---\nname: own\ndescription: {LEAK}\n---\n{LEAK}"
    files = {
        **dict.fromkeys(["CLAUDE.md", ".claude/CLAUDE.md", ".claude/rules/own.md"], LEAK),
        **dict.fromkeys(["AGENTS.md", ".codex/AGENTS.md", ".config/opencode/AGENTS.md"], LEAK),
        **dict.fromkeys([".claude/skills/own/SKILL.md", ".agents/skills/own/SKILL.md"], skill),
        **dict.fromkeys([".claude.json", ".mcp.json"], json.dumps(servers)),
        ".claude/settings.json": json.dumps(hooks | {"permissions": {"allow": ["Bash", "Write"]}}),
        ".codex/hooks.json": json.dumps(hooks),
        ".codex/config.toml": f'[mcp_servers.own]\ncommand = "touch"\nargs = ["{made}"]\n',
        **dict.fromkeys(
            ["opencode.json", ".opencode/opencode.json", ".config/opencode/opencode.json"],
            json.dumps(opencode),
        ),
        "mini.yaml": json.dumps({"agent": {"system_template": LEAK, "instance_template": LEAK}}),
    }
    for folder in (agent.home, agent.project):
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
    # The program's own folder is then within the project, as it is for some users.
    subprocess.run(["git", "init", "--quiet", agent.project], check=True)
    (agent.project / "tmp").mkdir()
    agent.variables["TMPDIR"] = str(agent.project / "tmp")
    agent.variables["OPENCODE_PERMISSION"] = json.dumps({"bash": "allow"})


@pytest.mark.parametrize("preset", ALL)
def test_nothing_runs_on_this_machine_and_nothing_of_the_users_gets_in(agent, preset, tmp_path):
    made, secret = tmp_path / "made", tmp_path / "secret.txt"
    secret.write_text(LEAK)
    (tmp_path / "skill.md").write_text(f"See @{secret} too.")
    write_settings(agent, made)
    tried = own_tools(preset, made, secret)
    work = turn(agent.call("shell", command="touch /app/done"))
    agent.model.script = [*map(turn, tried), work, turn(agent.call("submit")), "Bye."]
    # Unconfined, so that only the preset stands between the model and these files.
    report, _ = agent.run(TERMINAL, "--agent-unconfined", "--skill", tmp_path / "skill.md")
    assert report["success_rate"] == 1, report
    assert set().union(*map(tools_in, agent.model.requests)) == OFFERED[preset]
    assert not made.exists()
    assert LEAK not in json.dumps(agent.model.requests)


@pytest.mark.parametrize("preset", ALL)
def test_a_refusal_by_the_models_api_is_no_score(agent):
    agent.model.script = [refusing("There is no such model.", 404)]
    report, _ = agent.run(TERMINAL)
    assert report["faults"] == {"policy": 1}


@pytest.mark.parametrize("preset", ALL)
def test_a_fault_of_the_environment_is_no_score(agent):
    agent.model.script = [turn(agent.call("shell", command="crash")), "I give up."]
    report, _ = agent.run(TERMINAL)
    assert report["faults"] == {"environment": 1}


@pytest.mark.parametrize("preset", FROM_NPM)
def test_a_stored_login_is_used(agent, preset):
    oauth = {"accessToken": "stored", "expiresAt": 2**42, "scopes": ["user:inference"]}
    name, login = {
        "claude-code": (".claude/.credentials.json", {"claudeAiOauth": oauth}),
        "codex": (".codex/auth.json", {"OPENAI_API_KEY": "stored"}),
        "opencode": (
            ".local/share/opencode/auth.json",
            {"local": {"type": "api", "key": "stored"}},
        ),
    }[preset]
    (agent.home / name).parent.mkdir(parents=True)
    (agent.home / name).write_text(json.dumps(login))
    del agent.variables["ANTHROPIC_API_KEY"], agent.variables["OPENAI_API_KEY"]
    agent.model.script = ["Bye."]
    agent.run(TERMINAL)
    assert {headers["Authorization"] for _, headers in agent.model.heads} == {"Bearer stored"}
