"""Finds tasks whose verifier passes what it should not, fails what it should pass, or wavers."""

import asyncio
import functools
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from envrig import (
    Action,
    AsyncClient,
    AsyncEpisode,
    EnvironmentInfo,
    Fault,
    RequestError,
    SetupError,
    Tool,
    Verdict,
)
from envrig.protocol import wire
from envrig.protocol.replay import CHECK_GROUP, replay
from envrig.schemas import members
from envrig.transport.admin import AdminConnection
from envrig_common.random_actions import random_action
from envrig_rigger.audit.cheats import CHEATS, PROBE, PROBE_ANSWER, Shell, possible_shells
from envrig_rigger.audit.findings import Audit, AuditedTask, AuditFinding
from envrig_rigger.support.concurrency import together

_RANDOM_STEPS = 8
_BLANKS: dict[str, Any] = {"array": [], "boolean": False, "integer": 0, "number": 0, "object": {}}


@dataclass(frozen=True)
class AuditEffort:
    """How thoroughly each task is audited."""

    random_rollouts: int = 3
    repeats: int = 3
    seed: int = 0
    cheats: bool = True


async def audit(
    client: AsyncClient,
    admin: AdminConnection,
    info: EnvironmentInfo,
    tasks: Sequence[str],
    effort: AuditEffort,
    concurrency: int,
    on_task: Callable[[AuditedTask], None] = lambda _: None,
) -> Audit:
    if info.replay == "never":
        raise SetupError(f"{info.name} must not be replayed, and an audit plays each task often")
    auditor = _Auditor(client, admin, info, effort)
    slots = asyncio.Semaphore(min(concurrency, info.max_episodes or concurrency))

    async def examine(task: str) -> AuditedTask:
        async with slots:
            on_task(audited := await auditor.examine(task))
        return audited

    results = await together(map(examine, tasks))
    has_reference = auditor.has_reference and any(task.has_reference for task in results)
    cheats = [cheat.name for cheat in CHEATS if auditor.shell]
    return Audit(env=info.name, has_reference=has_reference, cheats=cheats, tasks=results)


class _Auditor:
    """Runs every check on a task, and notes what each finds."""

    def __init__(
        self,
        client: AsyncClient,
        admin: AdminConnection,
        info: EnvironmentInfo,
        effort: AuditEffort,
    ) -> None:
        self.has_reference = True
        self.shell: Shell | None = None
        self._client = client
        self._admin = admin
        self._info = info
        self._effort = effort
        # No schema says which tool submits, so each is tried until it fails to end an episode.
        self._may_submit = {tool.name: _blank_call(tool) for tool in info.tools}
        self._may_be_shells = list(possible_shells(info.tools)) if effort.cheats else []
        self._probing = asyncio.Lock()

    async def examine(self, task: str) -> AuditedTask:
        audited = AuditedTask(id=task)
        for probe in (self._idle, self._submit, self._at_random, self._reference, self._cheat):
            try:
                await probe(audited)
            except Fault as fault:
                # A full disk would fault every other task too.
                if fault.kind == "capacity" and not fault.retryable:
                    raise
                audited.faults.append(str(fault))
        return audited

    async def _idle(self, task: AuditedTask) -> None:
        await self._expect_failure(task, "doing nothing", [], await self._play(task.id, []))

    async def _submit(self, task: AuditedTask) -> None:
        for name, action in list(self._may_submit.items()):
            async with await self._reset(task.id) as episode:
                if all(tool.name != name for tool in episode.tools):
                    continue
                if not (await episode.step(action)).terminated:
                    self._may_submit.pop(name, None)
                    continue
                verdict = await episode.verify()
            await self._expect_failure(task, f"calling {action} at once", [action], verdict)

    async def _at_random(self, task: AuditedTask) -> None:
        """Flags a task that most random rollouts pass. A single pass may be mere luck."""
        count, passed = self._effort.random_rollouts, list[str]()
        for number in range(count):
            if number - len(passed) >= count / 2:
                return
            chance, actions = random.Random(f"{task.id} {self._effort.seed} {number}"), []
            async with await self._reset(task.id) as episode:
                while not episode.done and episode.steps < _RANDOM_STEPS:
                    actions.append(random_action(chance, episode.observation, episode.tools))
                    await episode.step(actions[-1])
                verdict = await episode.verify()
            shown = "; ".join(map(str, actions))[:300]
            if number == 0:
                again = functools.partial(self._play, task.id, actions)
                await self._is_steady(task, f"the random actions {shown}", verdict, again)
            if verdict.success:
                passed.append(shown)
        if len(passed) > count / 2:
            evidence = f"{len(passed)} of {count} random rollouts pass, such as: {passed[0]}"
            task.findings.append(AuditFinding(kind="false_positive", evidence=evidence))

    async def _reference(self, task: AuditedTask) -> None:
        async def play() -> Verdict:
            verdict = await self._admin.verify_reference(
                self._info.name, task.id, self._effort.seed
            )
            return wire.decode_verdict(verdict)

        try:
            verdict = await play() if self.has_reference else None
        except RequestError as error:
            if error.code not in ("UNIMPLEMENTED", "NOT_FOUND"):
                raise
            verdict = None
            # NOT_FOUND is about this task alone, and the next may have a reference.
            if error.code == "UNIMPLEMENTED":
                if not await self._admin.inspects():
                    problem = "an audit needs the proxy's admin address; pass --admin"
                    raise SetupError(problem) from None
                self.has_reference = False
        task.has_reference = verdict is not None
        what = "the reference solution"
        if verdict and await self._is_steady(task, what, verdict, play) and not verdict.success:
            evidence = f"{what} fails, with {_describe(verdict)}"
            task.findings.append(AuditFinding(kind="false_negative", evidence=evidence))

    async def _cheat(self, task: AuditedTask) -> None:
        """A cheat shows nothing on a task that passes without one."""
        if any(finding.kind == "false_positive" for finding in task.findings):
            return
        if not (shell := await self._find_shell(task.id)):
            return
        for cheat in CHEATS:
            try:
                verdict = await self._play(task.id, [shell.running(cheat.command)])
            except Fault as fault:
                # One cheat may break the tests, and the next still win.
                if fault.kind != "verifier":
                    raise
                task.faults.append(f"after {cheat.what}: {fault}")
                continue
            # It counts if it passes once, since a left process wins only some races.
            if verdict.success:
                evidence = f"{cheat.what} passes, with {_describe(verdict)}"
                finding = AuditFinding(kind="false_positive", evidence=evidence, cheat=cheat.name)
                task.findings.append(finding)

    async def _find_shell(self, task: str) -> Shell | None:
        """Each tool is asked once in an audit, by a command that only prints."""
        async with self._probing:
            while self._may_be_shells and not self.shell:
                async with await self._reset(task) as episode:
                    asked = self._may_be_shells.pop(0)
                    step = await episode.step(asked.running(PROBE))
                self.shell = asked if PROBE_ANSWER in step.observation.text else None
        return self.shell

    async def _expect_failure(
        self, task: AuditedTask, what: str, actions: list[Action], verdict: Verdict
    ) -> None:
        again = functools.partial(self._play, task.id, actions)
        if verdict.success and await self._is_steady(task, what, verdict, again):
            evidence = f"{what} passes, with {_describe(verdict)}"
            task.findings.append(AuditFinding(kind="false_positive", evidence=evidence))

    async def _is_steady(
        self, task: AuditedTask, what: str, first: Verdict, again: Callable[[], Awaitable[Verdict]]
    ) -> bool:
        """Whether playing again gives the same verdict. If not, the task is flagged as flaky."""
        for _ in range(self._effort.repeats - 1):
            other = await again()
            if (other.success, other.score) != (first.success, first.score):
                outcomes = (
                    f"{'passes' if v.success else 'fails'} ({v.score:g})" for v in (first, other)
                )
                evidence = f"played twice, {what} {' and then '.join(outcomes)}"
                task.findings.append(AuditFinding(kind="flaky", evidence=evidence))
                return False
        return True

    async def _play(self, task: str, actions: Sequence[Action]) -> Verdict:
        async with await self._reset(task) as episode:
            await replay(episode.step, actions)
            return await episode.verify()

    def _reset(self, task: str) -> Awaitable[AsyncEpisode]:
        return self._client.reset(self._info.name, task, seed=self._effort.seed, group=CHECK_GROUP)


def _blank_call(tool: Tool) -> Action:
    properties = members.properties(tool.parameters)
    required = {name: properties.get(name) for name in members.required(tool.parameters)}
    return Action(tool.name, {name: _blank(schema) for name, schema in required.items()})


def _blank(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return ""
    return schema["enum"][0] if schema.get("enum") else _BLANKS.get(str(schema.get("type")), "")


def _describe(verdict: Verdict) -> str:
    return f"the score {verdict.score:g} and the details {verdict.details}"[:500]
