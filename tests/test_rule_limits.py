"""A costly rule or pattern is refused, or faults its own episode, and holds up no other."""

import asyncio
import json

import pytest

import envrig
from envrig.harness.document import HarnessError
from envrig.harness.load import load_stored, load_text
from envrig.harness.schema import Rule
from envrig.protocol.limits import Limits
from envrig.v1 import values_pb2 as pb
from envrig_server.harness.rules import CompiledRule
from envrig_server.harness.tools import NO_TOOLS
from envrig_server.harness.work import StepWork
from support import add, contract, proxy, say

MASK = {"replace": {"pattern": r"\d", "with": "#"}}


@pytest.fixture(scope="module")
async def strict(tally):
    async with proxy(tally, limits=Limits(rule_work=1 << 24)) as front:
        yield front


def harness_of(*rules):
    return json.dumps({"name": "costly", "layers": [contract(*rules)]}).encode()


@pytest.mark.parametrize(
    "rule",
    [
        lambda pattern: {"when": {"observation": pattern}, "append": "y"},
        lambda pattern: {"when": {"after": {"args": {"n": pattern}}}, "block": "No."},
        lambda pattern: {"replace": {"pattern": pattern, "with": ""}},
        lambda pattern: {"hide_choices": pattern},
    ],
)
def test_the_patterns_of_a_harness_share_one_limit(rule):
    rules, limits = [rule(f"{n}a{{900}}") for n in range(9)], Limits(pattern_instructions=2000)
    load_text(harness_of(*rules[:2]), "h.json", limits)
    with pytest.raises(HarnessError, match=r"rules\[2\].*pattern_instructions") as refusal:
        load_text(harness_of(*rules), "h.json", limits)
    assert "rules[3]" not in str(refusal.value)


@pytest.mark.parametrize("pattern", [r"\pL{1000}", r"\pL{0}" * 300, "a?" * 100_000], ids=len)
def test_one_pattern_can_pass_the_default_limit(pattern):
    with pytest.raises(HarnessError, match="pattern_instructions"):
        load_text(harness_of({"hide_choices": pattern}), "h.json")


def test_a_stored_harness_opens_whatever_its_patterns_cost():
    text = harness_of({"hide_choices": r"\pL{0}" * 300})
    assert load_stored(text.decode()).name == "costly"


@pytest.mark.parametrize(
    ("layers", "action"),
    [
        ([contract(MASK)], say("1" * 5000)),
        ([contract({"when": {"observation": "a{900}b"}, "append": "y"})], say("a" * 50_000)),
        ([contract({"when": {"observation": "a{900}b"}, "block": "No."})], say("a" * 50_000)),
        ([contract({"when": {"args": {"text": "a{900}b"}}, "block": "No."})], say("a" * 50_000)),
        ([contract(*[{"append": "y"}] * 100)], say("a" * 200_000)),
        ([contract({"when": {"tool": "say"}, "follow_with": [say("a")] * 3})] * 3, say("a")),
    ],
    ids=["matches", "search", "last text", "argument", "copies", "follow-ups"],
)
async def test_a_step_past_the_limit_faults_its_episode_alone(strict, layers, action):
    costly, other = [await strict.under(*layers, task="20") for _ in range(2)]
    with pytest.raises(envrig.Fault, match=r"layers\[\d\].contract.*rule_work") as fault:
        await costly.step(action["tool"], action["args"])
    assert fault.value.kind == "harness"
    with pytest.raises(envrig.Fault, match="rule_work"):
        await costly.verify()
    assert not (await other.step("add", add(1)["args"])).invalid


async def test_each_step_has_the_whole_limit(strict):
    episode = await strict.under(contract(MASK), task="20")
    for _ in range(5):
        assert (await episode.step("say", {"text": "1" * 1000})).observation.text == "#" * 1000


@pytest.mark.parametrize("padding", [0, 5_000_000], ids=["on the loop", "in a thread"])
async def test_the_loop_goes_on_during_a_long_replace(padding):
    rule = CompiledRule(Rule.model_validate(MASK), "rule", Limits())
    seen, work = pb.Observation(text="1" * 5000 + "a" * padding), StepWork(Limits().rule_work)
    turns = []
    asyncio.get_running_loop().call_soon(turns.append, "another episode's")
    assert await work.run(rule.edit(seen, NO_TOOLS), "rule")
    assert turns
    assert seen.text == "#" * 5000 + "a" * padding
