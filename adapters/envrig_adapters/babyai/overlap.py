"""Keeps held-out layouts out of training. A small level has so few that other seeds repeat them."""

import functools
import hashlib

from envrig import SetupError
from envrig_adapters.babyai.levels import generate, level_specs
from envrig_adapters.shared.disk_cache import DiskEntry

# The further seeds of a task lie this far apart, beyond any task's number.
_SEED_STRIDE = 2**32
_MOST_SEEDS = 1000


@functools.lru_cache(2**16)
def training_seed(level: str, number: int, held_out: range) -> int:
    """The task's number, or else the first of its further seeds that gives no held-out layout."""
    for seed in range(number, _MOST_SEEDS * _SEED_STRIDE, _SEED_STRIDE):
        if _layout(level, seed) not in _held_out_layouts(level, held_out):
            return seed
    raise SetupError(f"nearly every layout of {level} is held out; lower the option test")


@functools.cache
def _held_out_layouts(level: str, seeds: range) -> frozenset[bytes]:
    """Also those of its variants: `OpenRedBlueDoorsDebug` repeats `OpenRedBlueDoors`."""
    specs = level_specs()
    variants = [name for name in specs if specs[name].entry_point == specs[level].entry_point]
    alike = [name for name in variants if _size(name) == _size(level)]
    return frozenset().union(*(_layouts(name, seeds) for name in alike))


def _size(level: str) -> tuple[int, int]:
    world, _ = generate(level, 0)
    return world.width, world.height


def _layouts(level: str, seeds: range) -> set[bytes]:
    entry = DiskEntry("babyai", "minigrid", (level, seeds))
    if (layouts := entry.read()) is None:
        entry.write(layouts := {_layout(level, seed) for seed in seeds})
    return set(layouts)


def _layout(level: str, seed: int) -> bytes:
    world, _ = generate(level, seed)
    start = [*map(int, world.agent_pos), int(world.agent_dir), world.mission]
    return hashlib.sha256(world.grid.encode().tobytes() + repr(start).encode()).digest()
