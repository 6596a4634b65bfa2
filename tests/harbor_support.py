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
