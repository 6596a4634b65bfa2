"""Finds the games in ALFWorld's data, as its own download lays them out."""

import json
import os
from pathlib import Path

from envrig import SetupError, Task

_LAYOUT = "json_2.1.1"
_GAME = "game.tw-pddl"
_FIX = "run `alfworld-download`, or pass --data with the folder that holds json_2.1.1"


def games_folder(data: Path | None) -> Path:
    data = (data or Path(os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld")).expanduser()
    if not data.is_dir():
        raise SetupError(f"there is no data folder {data}; {_FIX}")
    return (data / _LAYOUT if (data / _LAYOUT).is_dir() else data).resolve()


def find_games(folder: Path) -> list[Task]:
    """The games that ALFWorld's own loader would play. Each task's data is its game's file."""
    tasks = []
    for game in sorted(folder.glob(f"*/*/*/{_GAME}")):
        place = game.parent.relative_to(folder)
        if "movable" not in str(place) and "Sliced" not in str(place) and _solvable(game):
            split, kind = place.parts[0], place.parts[1].partition("-")[0]
            tasks.append(Task(place.as_posix(), split, data=str(game), tags=(kind,)))
    if not tasks:
        raise SetupError(f"there is no game in {folder}; {_FIX}")
    return tasks


def goal_and_room(game: Task) -> str:
    """The folder of the game's trials. They differ only in where some of the objects lie."""
    return game.id.split("/")[1]


def _solvable(game: Path) -> bool:
    try:
        return bool(json.loads(game.read_bytes()).get("solvable"))
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot read the game {game}: {error}; download it again") from None
