"""The output folder: harnesses, the summary, the report and the journal."""

import json
from pathlib import Path
from typing import Any

from envrig_common.files import replace_file
from envrig_common.harness_yaml import harness_text
from envrig_rigger.report.page import render
from envrig_rigger.report.results import OfflineResults
from envrig_rigger.support.journal import Journal, open_journal


class OutputFolder:
    """The `--out` folder of an offline run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.harnesses = path / "harnesses"
        self.summary = path / "summary.json"
        self.report = path / "report.html"

    def open_journal(self, settings: dict[str, Any]) -> Journal:
        return open_journal(self.path / "journal.jsonl", settings, self.summary.name)

    def write(self, results: OfflineResults) -> None:
        """The summary goes last, so that every harness that it names is there."""
        texts = {
            name: harness_text(own.harness(results.env)) for name, own in results.drawn.items()
        }
        for name, text in texts.items():
            # The name has a hash of the layers, so an existing file differs only by user edits.
            if not (file := self.harnesses / f"{name}.yaml").exists():
                replace_file(file, text)
        replace_file(self.report, render(results, texts))
        replace_file(self.summary, json.dumps(results.summary(), indent=2) + "\n")
