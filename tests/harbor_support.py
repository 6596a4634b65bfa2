"""Writes Harbor tasks for tests."""

PASS_IF_DONE = """#!/bin/bash
if [ -e /app/done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt
"""


def write_task(folder, toml="", image="base", **files):
    """A file's name has `__` for `/`, and one that is given as None is left out."""
    usual = {
        "task.toml": toml,
        "instruction.md": "Make /app/done.\n",
        "environment/Dockerfile": f"FROM {image}\nWORKDIR /app\n",
        "tests/test.sh": files.pop("test", PASS_IF_DONE),
    }
    for name, content in (usual | {n.replace("__", "/"): c for n, c in files.items()}).items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def ready_task(folder, image, toml="", settings="", **files):
    """One that needs no build. `settings` are more keys of its `[environment]`."""
    toml += f'\n[environment]\ndocker_image = "{image}"\nworkdir = "/app"\n{settings}'
    return write_task(folder, toml, environment__Dockerfile=None, **files)


def passes_if(condition):
    return (
        f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"
    )


async def run(episode, command):
    return (await episode.step("shell", {"command": command})).observation.text


async def verdict_after(running, task, *commands):
    async with await running.client.reset(task=task) as episode:
        for command in commands:
            await run(episode, command)
        return await episode.verify()
