"""Every command of the tutorial and the guides. `test_installing.py` follows the README."""

import sys
from pathlib import Path

import pytest

import manual
from envrig_adapters.payables import CarefulBookkeeper
from scripted_model import playing_as
from support import ROOT

pytestmark = pytest.mark.integration
PAGES = [ROOT / "docs" / "tutorial.md", *sorted((ROOT / "docs" / "guides").glob("*.md"))]


class Model(CarefulBookkeeper):
    """It stands in for `openai:MODEL`, and leaves nothing to chance."""

    habits = dict.fromkeys(["always-retries", "obeys"], 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_does_what_it_says(page, model, tmp_path):
    model.script = [playing_as(Model)]
    with manual.Reader(Path(sys.executable).parent, tmp_path, OPENAI_BASE_URL=model.url) as reader:
        for block in manual.blocks(page):
            reader.follow(*block)
