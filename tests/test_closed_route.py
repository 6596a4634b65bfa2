"""A command that is closed is closed wherever a script calls it."""

import dataclasses

import pytest
import re2

from envrig import Action
from envrig_rigger import Call, Play, Sample, Survey, Unfit
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.closed_route import ClosedRoute
from support import described

TEE = Route("shell", "command", "tee")


@pytest.mark.parametrize(
    ("command", "is_closed"),
    [
        ("  tee out", True),
        ("cd /app && ls | tee", True),
        ("ls\n\t/usr/bin/tee out", True),
        ("bash -c 'tee out'", True),
        ("cat tee teeth", False),
        ("steep; tee.sh", False),
    ],
)
def test_its_rule_matches_a_call_and_no_mere_mention(command, is_closed):
    assert bool(re2.search(TEE.when_anywhere["args"]["command"], command)) == is_closed


async def test_a_script_that_calls_it_is_no_other_way(tally):
    def play(command):
        return Play(calls=(Call(Action("shell", {"command": command}), ""),), success=True)

    env = await described(tally, "tally")
    sample = Sample(task="a", play=play("tee out"), others=[play("sh -c 'tee out'")])
    closed = ClosedRoute(Survey(env=env, samples=[], commands={"shell": "command"}), 1, TEE)
    with pytest.raises(Unfit, match="no passing play without tee"):
        closed.careful(sample)
    other = play("cat > out")
    assert closed.careful(dataclasses.replace(sample, others=[other])) == other.actions
