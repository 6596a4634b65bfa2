"""Writes SmolLM3-3B a skill file, and measures it on held-out tasks, with envrig's own commands.

    PYTHONPATH=benchmarks python -m language_models.skill OUT --url http://127.0.0.1:8080/v1

The model's replies are kept in OUT, and the same command goes on from there.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from language_models.parcels import ENV, PERTURBATIONS
from language_models.replies import remembering

_HELD_OUT_TASKS, _CERTIFIED_TASKS, _STRESSED_TASKS = 60, 12, 20
# For llama.cpp. Left free, the model often writes prose where an action is due.
_GRAMMAR = (
    'root ::= "Action: " ("finish" | "find_order " [A-Z] [a-z]{1,6} '
    '| ("ship" | "cancel") "_order " [A-Z] [0-9]{3})'
)
_STRESS = [f"--perturbation={name}" for name in PERTURBATIONS]
_MODEL = [
    *("--policy", "openai:SmolLM3-3B", "--plain-text", "--concurrency", 8),
    *("--prompt", Path(__file__).with_name("prompt.txt")),
    *(f"--sampling={each}" for each in ("temperature=0", "max_tokens=24", f"grammar={_GRAMMAR}")),
]


def envrig(*args: object) -> Any:
    argv = [sys.executable, "-m", "envrig_cli", *map(str, args), "--json"]
    return json.loads(subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout)


def measure(out: Path, url: str) -> None:
    playing = [ENV, "--option", "trouble=0.8", *_MODEL, "--base-url", url]
    arms: dict[str, list[object]] = {"none": []}
    for arm, source in {"skill": _STRESS, "bare-skill": ["--bare"]}.items():
        sizes = "--tasks", 96, "--pairs", 80, "--rollouts", 1
        results = envrig("lessons", *playing, *sizes, *source, "--out", out / arm)
        print(f"{arm}, for {results['rollouts']} rollouts:", *results["lessons"], sep="\n  ")
        arms[arm] = ["--skill", out / arm]
    for stale in out.glob("held-out.db*"):
        stale.unlink()
    store = "--store", out / "held-out.db"
    for arm, skill in arms.items():
        tasks = "--split", "test", "--tasks", _HELD_OUT_TASKS
        envrig("run", *playing, *tasks, *skill, *store, "--label", arm)
    for pair in (("none", "skill"), ("none", "bare-skill"), ("bare-skill", "skill")):
        compared = envrig("compare", *pair, *store)
        print(*pair, compared["success_rates"], compared["interval"], flush=True)
    under_stress(out, playing, arms)


def under_stress(out: Path, playing: list[object], arms: dict[str, list[object]]) -> None:
    """Each perturbation's harness is put on held-out tasks that have no trouble of their own."""
    plain = "--split", "plain", "--tasks"
    certifying = *plain, _CERTIFIED_TASKS, "--allow-held-out", "--rollouts", 1
    profile = envrig("stress", *playing, *certifying, *_STRESS, "--out", out / "stress")
    harnesses: dict[str, list[str]] = {"bare": []}
    harnesses |= {drop["name"]: ["--harness", drop["harness"]] for drop in profile["perturbations"]}
    for name, harness in harnesses.items():
        under = *playing, *plain, _STRESSED_TASKS, *harness
        successes = {arm: envrig("run", *under, *skill)["successes"] for arm, skill in arms.items()}
        print(f"{name}, of {_STRESSED_TASKS} plain tasks: {successes}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--url", required=True, help="of llama.cpp's server")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    with remembering(args.url, args.out / "replies.jsonl") as url:
        measure(args.out, url)


if __name__ == "__main__":
    main()
