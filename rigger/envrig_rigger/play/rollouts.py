"""A rollout: a policy plays one episode to its verdict."""

import hashlib
from dataclasses import dataclass, field

from envrig import (
    AsyncClient,
    AsyncEpisode,
    Draw,
    EnvironmentInfo,
    Fault,
    Observation,
    Step,
    Tool,
    Turn,
    Verdict,
)
from envrig_rigger.policies.base import PolicyMove, RolloutPolicy

# A rollout is stopped after this many steps if its environment has no step limit.
STEPS_WITHOUT_LIMIT = 1000


@dataclass(frozen=True)
class Assignment:
    """What to play. `attempt` tells apart the rollouts of one task and seed.

    With no task, the curriculum draws one for the group.
    """

    task: str = ""
    seed: int = 0
    harness: str | None = None
    attempt: int = 0
    group: str | None = None
    label: str | None = None

    @property
    def policy_seed(self) -> int:
        key = f"{self.task or self.group}\0{self.seed}\0{self.attempt}".encode()
        # The seed has 31 bits, which any library's generator accepts.
        return int.from_bytes(hashlib.blake2b(key, digest_size=4).digest()) >> 1


@dataclass
class Rollout:
    """One episode that a policy played. It ends with either a verdict or a fault."""

    assignment: Assignment
    episode_id: str | None = None
    draw: Draw | None = None
    statement: str = ""
    first: Observation | None = None
    history: tuple[Turn, ...] = ()
    """As `history_of` gives it."""
    max_steps: int | None = None
    turns: list[tuple[PolicyMove, Step]] = field(default_factory=list)
    tools: list[tuple[Tool, ...]] = field(default_factory=list)
    """Those that were on offer, for each of the turns."""
    steps: int = 0
    """This includes the steps that an agent took by itself over MCP, which `turns` lacks."""
    verdict: Verdict | None = None
    fault: Fault | None = None

    @property
    def success(self) -> bool | None:
        """None for a fault."""
        return self.verdict.success if self.verdict else None


def history_of(episode: AsyncEpisode) -> tuple[Turn, ...]:
    """The opening, and then the turns of any shown Stage. Ask before the episode's first step."""
    return tuple(episode.history) or (Turn(None, episode.observation),)


async def roll_out(
    client: AsyncClient,
    info: EnvironmentInfo,
    policy: RolloutPolicy,
    assignment: Assignment,
    max_steps: int | None = None,
) -> Rollout:
    """A fault is kept in the rollout. A refused request is the caller's mistake, and is raised."""
    rollout = Rollout(assignment)
    task, seed, harness = assignment.task or None, assignment.seed, assignment.harness
    try:
        group, label = assignment.group, assignment.label
        opening = client.reset(
            info.name, task, seed=seed, harness=harness, group=group, label=label
        )
        async with await opening as episode:
            rollout.episode_id, rollout.draw = episode.id, episode.draw
            rollout.statement, rollout.first = episode.statement, episode.observation
            rollout.history, rollout.max_steps = history_of(episode), episode.max_steps
            player = await policy.start(episode, info, assignment.policy_seed)
            limit = max_steps or episode.max_steps or STEPS_WITHOUT_LIMIT
            while not episode.done and episode.steps < limit and (move := await player()):
                tools = tuple(episode.tools)
                step = await episode.step(move.action, note=move.reply or move.note)
                rollout.turns.append((move, step))
                rollout.tools.append(tools)
            rollout.steps, rollout.verdict = episode.steps, await episode.verify()
    except Fault as fault:
        rollout.steps, rollout.fault = len(rollout.turns), fault
    return rollout
