"""A slow rule or hook, or a new curriculum, holds up no other episode."""

import asyncio
import threading

from envrig.v1 import admin_pb2 as admin
from envrig_server.harness import work
from envrig_server.harness.sandbox import HookSandbox
from envrig_server.proxy.curriculum.sampler import CurriculumSampler
from envrig_server.proxy.curriculum.validator import CurriculumValidator
from support import contract, proxy


async def test_steps_go_on_while_a_curriculum_is_checked_and_made_ready(tally, monkeypatch):
    check, build = CurriculumValidator.check_entry, CurriculumSampler.__init__
    begun, may_end, turns = threading.Event(), threading.Event(), []

    def noted(self, entry):
        turns.append("entry")
        asyncio.get_running_loop().call_soon(turns.append, "other")
        return check(self, entry)

    def slow(self, *args):
        begun.set()
        assert may_end.wait(30), "the sampler kept the event loop waiting"
        build(self, *args)

    async with proxy(tally) as front:
        episode = await front.client.reset(group="first")
        monkeypatch.setattr(CurriculumValidator, "check_entry", noted)
        monkeypatch.setattr(CurriculumSampler, "__init__", slow)
        entries = [admin.CurriculumEntry(task="9", seed=n, weight=1) for n in range(1000)]
        putting = asyncio.ensure_future(
            front.admin.put_curriculum(admin.Curriculum(entries=entries))
        )
        await asyncio.to_thread(begun.wait)
        assert (await episode.step("say", {"text": "hi"})).observation.text == "hi"
        assert (await front.client.reset(group="second")).draw.curriculum_version == 0
        may_end.set()
        assert await putting == 1
    assert "entry" * 100 not in "".join(turns)


async def test_a_rule_that_runs_on_a_thread_takes_turns_too(rig, monkeypatch):
    waiting = []

    def next_turn():
        waiting.append(threading.current_thread().name)
        return 0

    monkeypatch.setattr(work, "_until_next_turn", next_turn)
    episode = await rig.under(contract({"replace": {"pattern": r"\d", "with": "#"}}))
    step = await episode.step("say", {"text": "1" * 5000 + "a" * 5_000_000})
    assert step.observation.text.startswith("#" * 5000)
    assert any(name.startswith("envrig-rules") for name in waiting)


async def test_a_slow_hook_leaves_workers_for_other_harnesses(tally, monkeypatch):
    run, may_end = HookSandbox._run, threading.Event()

    def slow_if_named(self, program, *args):
        assert "slow" not in program or may_end.wait(30), "the other hook never got a worker"
        return run(self, program, *args)

    def hook(text):
        # Code with a class gets a worker for each call.
        code = f"class Box: pass\ndef on_action(action, context): return {{'block': {text!r}}}"
        return contract(code=code)

    async with proxy(tally) as front:
        harness = await front.put(hook("slow"))
        slow = [await front.client.reset(task="9", harness=harness) for _ in range(40)]
        quick = await front.under(hook("quick"))
        monkeypatch.setattr(HookSandbox, "_run", slow_if_named)
        stepping = asyncio.gather(*(episode.step("give_up") for episode in slow))
        assert (await quick.step("give_up")).observation.text == "quick"
        may_end.set()
        assert {step.observation.text for step in await stepping} == {"slow"}
