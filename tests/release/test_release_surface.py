"""A program that was written against a release finds all that it used."""

import json
import re
import subprocess
import sys

import pytest

from release.comparing import breaks
from release.driving import HERE, read


@pytest.mark.integration
def test_todays_names_flags_and_entry_points_include_the_releases(release):
    """A default may change, if the changelog names it, or gives the old command in full."""
    listing = [sys.executable, "-m", "release.surface", HERE.parent.parent]
    today = json.loads(subprocess.check_output(listing, cwd=HERE.parent))
    changelog = (HERE.parent.parent / "CHANGELOG.md").read_text()

    def has_upgrade_step(found):
        if argument := re.match(r"/(envrig \w+)/parameters/argument 1/default was '(.*?)'", found):
            return f"`{argument[1]} {argument[2]}`" in changelog
        changed_default = re.search(r"/parameters/([\w-]+)/default was", found)
        return changed_default and re.search(rf"`[^`]*{changed_default[1]}\b", changelog)

    found = breaks(read(release / "surface.json"), today)
    assert [each for each in found if not has_upgrade_step(each)] == []


def function(**parameters):
    return {"f": {"parameters": parameters}}


@pytest.mark.parametrize(
    ("then", "now", "found"),
    [
        (function(a={"required": True}), function(a={"default": 1}, b={"default": 2}), []),
        ({}, function(a={"required": True}), []),
        (function(), {}, ["/f is gone"]),
        (function(a={"default": 1}), function(), ["/f/parameters/a is gone"]),
        (function(), function(a={"required": True}), ["/f requires a"]),
        ({"C": {"abstract": []}}, {"C": {"abstract": ["act"]}}, ["/C requires act"]),
        (
            function(a={"position": 0}),
            function(a={"position": 1}),
            ["/f/parameters/a/position was 0, and is 1"],
        ),
    ],
)
def test_an_addition_is_no_break_unless_it_is_required(then, now, found):
    assert breaks(then, now) == found
