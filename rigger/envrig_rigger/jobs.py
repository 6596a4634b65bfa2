"""The settings of any resumable run that pays for a policy's rollouts."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envrig import AsyncClient, EnvironmentInfo, SetupError, Task
from envrig.transport.admin import AdminConnection
from envrig_common import fingerprints
from envrig_common.plugins import is_python_file
from envrig_rigger.models.providers import names_model
from envrig_rigger.models.settings import AGENT, AGENT_SECONDS, ChatSettings
from envrig_rigger.policies.base import RolloutPolicy
from envrig_rigger.policies.confinement import Confinement
from envrig_rigger.policies.naming import make_policy

_USUAL_TASK_COUNT = 20


@dataclass(frozen=True, kw_only=True)
class PolicyJob:
    """Who plays, which tasks, and where the results go."""

    policy: str
    out: Path
    task_ids: Sequence[str] = ()
    task_count: int | None = None
    allow_held_out: bool = False
    seed: int = 0
    budget: int | None = None
    concurrency: int = 16
    max_steps: int | None = None
    agent_timeout: float = AGENT_SECONDS
    confinement: Confinement = field(default_factory=Confinement)
    policy_chat: ChatSettings = field(default_factory=ChatSettings)
    env_options: Sequence[str] = ()

    @property
    def tasks_wanted(self) -> int | None:
        """None for all that were named."""
        return self.task_count or (None if self.task_ids else _USUAL_TASK_COUNT)

    def make_policy(self, admin: AdminConnection) -> RolloutPolicy:
        limits = self.agent_timeout, self.confinement
        return make_policy(self.policy, admin, self.concurrency, self.policy_chat, *limits)

    async def usable_tasks(
        self, client: AsyncClient, info: EnvironmentInfo, split: str | None
    ) -> list[Task]:
        """Raises SetupError if one that was asked for is held out, unless that is allowed."""
        tasks = await client.tasks(info.name, split)
        if self.allow_held_out:
            return tasks
        held_out = {split.name for split in info.splits if split.held_out}
        usable = [task for task in tasks if task.split not in held_out]
        asked = [task for task in tasks if task.id in self.task_ids or not usable]
        if barred := next((task for task in asked if task.split in held_out), None):
            what = f"the task {barred.id!r} is in" if usable else "these tasks are in"
            raise SetupError(
                f"{what} the held-out split {barred.split!r}, which would no longer measure an "
                "agent that trained on harnesses made from it; to go on, pass --allow-held-out"
            )
        return usable

    def settings(self, info: EnvironmentInfo, tasks: Sequence[str]) -> dict[str, Any]:
        """What must be unchanged for the rollouts in a journal to be used again."""
        file = Path(self.policy.rpartition(":")[0])
        is_own_class = is_python_file(file.name) and not self.policy.startswith(AGENT)
        chat = self.policy_chat
        model_settings = [chat.prompt, chat.plain_text, sorted(chat.model.sampling.items())]
        model_settings += [chat.skill] if chat.skill else []
        code = "" if names_model(self.policy) else fingerprints.of_named_code(self.policy)
        return {
            "the environment": [info.name, info.max_steps, hashed(info.instructions)],
            "the environment's code, options or tasks": info.fingerprint,
            "--option": hashed(repr(sorted(self.env_options))),
            "the tasks": list(tasks),
            "--seed": self.seed,
            "--max-steps": self.max_steps,
            "--policy": self.policy,
            "the policy's file": hashed(file.read_bytes().hex()) if is_own_class else None,
            "the policy's code": code,
            "the policy's model settings": hashed(repr(model_settings)),
        }


def hashed(text: str) -> str:
    """Settings are stored as hashes, since options and prompts may hold secrets."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
