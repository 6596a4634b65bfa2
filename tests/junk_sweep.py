"""Gives junk to every reasoning-gym generator, TextArena game or GEM environment that starts.

For the whole sweep: python tests/junk_sweep.py reasoning-gym|textarena|gem [NAME...]
"""

import collections
import importlib
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from envrig import Task
from envrig_adapters.bridges import gem, reasoning_gym, textarena

_MOST_MOVES = 4


def junk(marker):
    code = f"open({str(marker)!r}, 'w')"
    return [
        "",
        "I am not sure.",
        code,
        f"[{code}]",
        f"\\boxed{{{code}}}",
        f"```python\n{code}\n```",
        "2 x 3 x 5",
        "[999 999 999]",
        "[-1]",
        "[0 0]",
        "[a]",
        "[[1, 2], [3]]",
        '{"a": null}',
        "null",
        "1/0",
        "nan",
        "²",
        f"[{'9' * 5000}]",
        f"\\boxed{{{'9' * 5000}}}",
        "(" * 3000,
        "\x00\x1b[2J 你好\n\n",
        "exit()",
        "__import__('os')._exit(0)",
    ]


@dataclass
class Sweep:
    started: list = field(default_factory=list)
    refused: dict = field(default_factory=dict)
    faults: list = field(default_factory=list)
    wins: list = field(default_factory=list)
    counts: collections.Counter = field(default_factory=collections.Counter)


def names_of(kind):
    if kind == "reasoning-gym":
        return sorted(importlib.import_module("reasoning_gym.factory").DATASETS)
    importlib.import_module(f"{kind}.envs")
    return sorted(importlib.import_module(f"{kind}.envs.registration").ENV_REGISTRY)


def sweep(kind, names, texts, seeds=(0,)):
    """Plays the bridge's class in this process, where an exception is what would be a fault."""
    module = {"reasoning-gym": reasoning_gym, "textarena": textarena, "gem": gem}[kind]
    found, sandboxes = Sweep(), {}
    for name in names:
        cls = module.bridge(name)
        try:
            cls.setup()
            cls().reset(Task("0", "train", 0), 0)
        except Exception as error:  # noqa: BLE001
            found.refused[name] = f"{type(error).__name__}: {error}"
            continue
        found.started.append(name)
        if getattr(cls, "_sandbox", None):
            # A sandbox takes seconds to start, so those of one family share it.
            family = name.partition(":")[0] if kind == "gem" else kind
            cls._sandbox = sandboxes.setdefault(family, cls._sandbox)
        for seed in seeds:
            for text in texts:
                try:
                    verdict = _play(cls(), seed, text)
                except Exception as error:  # noqa: BLE001
                    found.faults.append((name, text[:30], repr(error)[:200]))
                    continue
                found.counts["episodes"] += 1
                found.counts["ungradable"] += "gradable" in verdict.details
                if verdict.success:
                    found.wins.append((name, text[:30]))
    return found


def _play(env, seed, text):
    env.reset(Task(str(seed), "train", seed), 0)
    for _ in range(_MOST_MOVES):
        outcome = env.answer(text) if env.answer_tool else env.act(text)
        if outcome.terminated or outcome.truncated:
            break
    return env.verify()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        marker, kind = Path(folder, "marker"), sys.argv[1]
        result = sweep(kind, sys.argv[2:] or names_of(kind), junk(marker))
        causes = collections.Counter(" ".join(c.split()[:6]) for c in result.refused.values())
        print(len(result.started), "started;", len(result.refused), "did not:", dict(causes))
        print(dict(result.counts), "faults:", result.faults, "wins:", result.wins, sep="\n")
        print("an answer ran:", marker.exists())
        sys.exit(bool(result.faults or marker.exists()))
