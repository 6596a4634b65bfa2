"""`envrig check` passes sound servers, and names the rule that a broken one breaks."""

import asyncio
import json

import pytest

from envrig import Fault, RequestError
from envrig.protocol import framing
from envrig.protocol.replay import CHECK_GROUP
from envrig.v1 import environment_pb2 as rpc
from envrig_common.conformance import suite
from envrig_server.host.session import HostedSession
from envrig_server.service.episode import ServedEpisode
from envrig_server.service.episodes import Episodes
from support import ROOT, command, proxy, server


async def findings(address, result, env=None):
    return {f.rule: f.detail async for f in suite.check(address, env, 30) if f.result == result}


@pytest.mark.integration
async def test_a_server_a_proxy_and_a_proxy_behind_a_proxy_pass():
    async with server("Tally") as backend, proxy(backend) as inner, proxy(inner) as outer:
        for site in (backend, inner, outer):
            assert len(await findings(site.listen, "passed")) == len(suite.RULES)
        # Or the live rigger would take the suite's play for the agent's.
        ended = (await outer.admin.follow("", "0", 0)).trajectories
        assert {head.group for head in ended if not head.forked_from} == {CHECK_GROUP}


@pytest.mark.integration
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Tally", {"isolation": "process"}),
        ("Tally", {"max_episodes": 1}),
        ("babyai", {}),
        ("Doors", {}),
        ("Lasting", {}),
        ("Snapshotting", {}),
        ("NoisyButHonest", {}),
    ],
)
async def test_sound_environments_of_every_kind_pass(env, settings):
    async with server(env, **settings) as site:
        found = [finding async for finding in suite.check(site.listen, None, 30)]
    assert [finding for finding in found if finding.result == "failed"] == []
    # A suite that skipped everything would fail nothing either.
    assert [finding.result for finding in found].count("skipped") <= 3


@pytest.mark.parametrize(("env", "detail"), [("NoisyText", "step 1"), ("NoisyVerdict", "verdict")])
async def test_a_false_replay_claim_fails(env, detail):
    async with server(env) as site:
        assert detail in (await findings(site.listen, "failed"))["replay-is-as-claimed"]


@pytest.mark.parametrize(
    ("body", "result", "detail"),
    [
        (" def seen(self, text): return f'{text} {os.getpid()}'", "failed", "in a fresh process"),
        (" def tasks(self): return [Task('a', data=os.getpid())]", "failed", "in a fresh process"),
        (" def tasks(self): return [Task(str(os.getpid()), data=1)]", "failed", "this id again"),
        (" @classmethod\n def setup(cls): os.mkdir(__file__ + '.lock')", "skipped", "FileExists"),
    ],
)
async def test_what_differs_between_processes_fails_in_a_fresh_one(tmp_path, body, result, detail):
    head = f"import os, sys\nsys.path.append({str(ROOT / 'tests')!r})\nfrom fakes import *\n"
    (tmp_path / "moody.py").write_text(f"{head}class Moody(Tally):\n{body}")
    async with server(f"{tmp_path}/moody.py:Moody") as site:
        found = {f.rule: f async for f in suite.check(site.listen, None, 30)}
    assert found["replay-is-as-claimed"].result == result
    assert detail in found["replay-is-as-claimed"].detail


async def repeats_steps(real, self, request, deadline):
    request.sequence = 0
    return await real(self, request, deadline)


async def plays_past_mistakes(real, self, actions, deadline):
    return [await self.step(action) for action in actions]


async def restarts_on_reset(real, self, request, deadline):
    self._by_id.pop(request.episode_id, None)
    return await real(self, request, deadline)


async def draws_short_ids(real, self, request, deadline):
    request.episode_id = request.episode_id or str(len(self._by_id))
    return await real(self, request, deadline)


async def keeps_the_limit(real, self, request, deadline):
    request.lift_step_limit = False
    return await real(self, request, deadline)


async def ignores_harnesses(real, self, request, deadline):
    request.harness = ""
    return await real(self, request, deadline)


async def observes_the_start(real, self, request, deadline):
    return rpc.ObserveResponse(observation=self._find(request.episode_id).opening.observation)


async def forgets_on_close(real, self, request, deadline):
    response = await real(self, request, deadline)
    self._by_id.pop(request.episode_id, None)
    return response


async def ignores_pages(real, self, request, deadline):
    request.page_size = 0
    return await real(self, request, deadline)


async def can_be_polled(real, self):
    return await self.session.verify()


async def faults_on_mistakes(real, self, *args):
    if rpc.StepResponse.FromString((reply := await real(self, *args)).serialized).invalid:
        raise Fault("environment", "bad action")
    return reply


async def forks_to_itself(real, self, *args):
    return self


def loses_call_ids(real, call_id, *rest):
    return real(1, *rest)


async def cannot_renew(real, *args):
    raise RequestError("UNIMPLEMENTED", "no")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("owner", "method", "breakage", "rule"),
    [
        (Episodes, "step", repeats_steps, "step-is-safe-to-repeat"),
        (Episodes, "play", repeats_steps, "play-means-the-same-as-steps"),
        (HostedSession, "play", plays_past_mistakes, "play-means-the-same-as-steps"),
        (Episodes, "reset", restarts_on_reset, "reset-is-safe-to-repeat"),
        (Episodes, "reset", draws_short_ids, "reset-opens-an-episode"),
        (Episodes, "reset", keeps_the_limit, "step-limit-truncates-unless-lifted"),
        (Episodes, "reset", ignores_harnesses, "unknown-names-are-not-found"),
        (Episodes, "observe", observes_the_start, "observe-changes-nothing"),
        (Episodes, "close", forgets_on_close, "closed-ids-are-remembered"),
        (Episodes, "list_tasks", ignores_pages, "tasks-are-paged-by-split"),
        (Episodes, "renew", cannot_renew, "reset-opens-an-episode"),
        (ServedEpisode, "verify", can_be_polled, "first-verdict-is-final"),
        (HostedSession, "step", faults_on_mistakes, "mistakes-are-observations"),
        (HostedSession, "fork", forks_to_itself, "fork-is-an-independent-copy"),
        (framing, "reply", loses_call_ids, "exchange-means-the-same-as-unary-calls"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
async def test_a_server_broken_on_purpose_fails_by_the_rule(
    monkeypatch, owner, method, breakage, rule
):
    real = getattr(owner, method)
    # No breakage concerns the last rule, which starts processes.
    monkeypatch.setattr(suite, "RULES", suite.RULES[:-1])
    monkeypatch.setattr(owner, method, lambda *args: breakage(real, *args))
    async with server("Tally") as site:
        failed = await findings(site.listen, "failed")
    assert rule in failed
    assert "health-is-served" not in failed


@pytest.mark.integration
async def test_the_command_names_the_rule_and_exits_with_1():
    async with server("NoisyVerdict") as site:
        text = await asyncio.to_thread(command, "check", site.listen)
        as_json = await asyncio.to_thread(command, "check", site.listen, "--json")
    assert (text.returncode, as_json.returncode) == (1, 1)
    assert "failed  noisyverdict  replay-is-as-claimed: it claims outcome replay" in text.stdout
    failed = [rule for rule in json.loads(as_json.stdout)["rules"] if rule["result"] == "failed"]
    assert [rule["rule"] for rule in failed] == ["replay-is-as-claimed"]
