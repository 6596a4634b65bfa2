"""The bridge `harbor:DIR`, which serves a folder of tasks in Harbor's format."""

from pathlib import Path

from envrig_adapters.harbor.environment import Harbor
from envrig_server import Environment


def bridge(folder: str) -> type[Environment]:
    return type(f"harbor:{folder}", (Harbor,), {"folder": Path(folder).expanduser().resolve()})
