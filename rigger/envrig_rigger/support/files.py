"""Prepares a folder for a learner's checkpoint."""

import shutil
from pathlib import Path

from envrig_common.files import writing_errors


def make_empty_folder(path: Path) -> None:
    """Removes whatever a killed run has left there."""
    shutil.rmtree(path, ignore_errors=True)
    with writing_errors(path):
        path.mkdir(parents=True)
