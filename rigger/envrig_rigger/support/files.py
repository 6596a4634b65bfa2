"""Prepares a folder for a learner's checkpoint."""

import shutil
from pathlib import Path

from envrig_common.files import replace_file, writing_errors

__all__ = ["make_empty_folder", "replace_file"]


def make_empty_folder(path: Path) -> None:
    """Removes whatever a killed run has left there."""
    shutil.rmtree(path, ignore_errors=True)
    with writing_errors(path):
        path.mkdir(parents=True)
