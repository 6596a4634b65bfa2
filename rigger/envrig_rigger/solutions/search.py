"""Finds a solution with no expert, where there are choices. The method is Go-Explore's.

Each episode goes back to a promising state by replay, and explores from there. It does not fork,
since a fork is in no group, and a live rigger would take it for the agent's own episode.

It finds goals that are near the start, and seldom a plan of several parts.
"""

import math
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from envrig import Action, AsyncEpisode, EnvironmentInfo, Observation
from envrig_rigger.observe.sight import text_of
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.play.runner import EpisodeRunner
from envrig_rigger.policies.base import Player, PolicyMove, RolloutPolicy
from envrig_rigger.records import TaskRecord
from envrig_rigger.support.concurrency import together

# An episode is given up after this many steps that reach no new state.
_PATIENCE = 24
# A Reset and a Verify cost at least this many steps, which bounds the number of episodes.
_FEWEST_STEPS_CHARGED = 8
# Episodes that run at once share their round trips, but cannot build on each other.
_AT_ONCE = 4
_NO_TRIES: Counter[str] = Counter()


async def search(
    runner: EpisodeRunner, record: TaskRecord, budget: int
) -> tuple[list[Action] | None, int]:
    """Actions that passed, if it found any, and the environment steps that it took."""
    archive, steps = _Archive(random.Random(f"{record.task} {record.seed}"), budget), 0
    while archive.steps_left > 0:
        explorers = archive.next_explorers()
        rollouts = await together(runner.check(each, record, None) for each in explorers)
        steps += sum(rollout.steps for rollout in rollouts)
        if wins := [rollout for rollout in rollouts if rollout.success]:
            shortest = min(wins, key=lambda rollout: rollout.steps)
            if shortest.first and shortest.first.choices:
                return [move.action for move, _ in shortest.turns], steps
        if not all(rollout.first and rollout.first.choices for rollout in rollouts):
            break
        for explorer, rollout in zip(explorers, rollouts, strict=True):
            archive.learn(rollout, explorer.own)
    return None, steps


@dataclass
class _State:
    """A state in the archive, with the best way to it that is known."""

    path: list[Action]
    reward: float
    choices: int
    returns: int = 0


@dataclass
class _Tries:
    """How often each choice was tried in a state, and beside each line of an observation."""

    by_state: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    by_line: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    no_effect: set[tuple[str, str]] = field(default_factory=set)

    def add(self, other: "_Tries") -> None:
        for ours, theirs in ((self.by_state, other.by_state), (self.by_line, other.by_line)):
            for key, tries in theirs.items():
                ours[key].update(tries)
        self.no_effect |= other.no_effect


class _Archive:
    """What one search knows. States are told apart by their observations alone."""

    def __init__(self, chance: random.Random, budget: int) -> None:
        self.steps_left = budget
        self._chance = chance
        self._states: dict[str, _State] = {}
        self._tries = _Tries()
        self._max_steps: int | None = None

    def next_explorers(self) -> list["_Explorer"]:
        """The first episode is alone, since it shows whether there are choices at all."""
        fitting = self.steps_left // min(self._max_steps or 2 * _PATIENCE, 2 * _PATIENCE)
        number = max(1, min(_AT_ONCE, fitting)) if self._states else 1
        allowance = self.steps_left // number
        return [
            _Explorer(self._way_back(allowance), allowance, self._tries, self._chance.random())
            for _ in range(number)
        ]

    def learn(self, rollout: Rollout, tries: _Tries) -> None:
        """Charges for an episode that has ended, and adds its states."""
        assert rollout.first is not None
        self._tries.add(tries)
        self._max_steps = rollout.max_steps
        self.steps_left -= max(rollout.steps, _FEWEST_STEPS_CHARGED)
        path, reward, key = list[Action](), 0.0, text_of(rollout.first)
        self._states.setdefault(key, _State([], 0, len(rollout.first.choices)))
        for move, step in rollout.turns:
            before, key = key, text_of(step.observation)
            reward += step.reward
            if step.terminated or (key == before and not step.reward):
                continue
            path = [*path, move.action]
            known = self._states.setdefault(
                key, _State(path, reward, len(step.observation.choices))
            )
            if (reward, -len(path)) > (known.reward, -len(known.path)):
                known.path, known.reward = path, reward

    def _way_back(self, allowance: int) -> list[Action]:
        """States with more reward, more untried choices and fewer visits are likelier."""
        limit = min(self._max_steps or math.inf, allowance)
        if not (near := {k: s for k, s in self._states.items() if len(s.path) < limit}):
            return []
        most = max(state.reward for state in near.values())

        def promise(key: str, state: _State) -> float:
            tries = self._tries.by_state.get(key, _NO_TRIES)
            untried = max(0.1, state.choices - len(tries))
            room = 1 - len(state.path) / limit
            bonus = 10 if state.reward == most else 1
            return bonus * room * untried / (1 + tries.total() + state.returns)

        weights = [promise(key, state) for key, state in near.items()]
        (state,) = self._chance.choices(list(near.values()), weights)
        state.returns += 1
        return state.path


class _Explorer(RolloutPolicy):
    """Plays one episode. It keeps its `own` tries apart, so that no choice depends on timing."""

    def __init__(self, way_back: list[Action], allowance: int, known: _Tries, seed: float) -> None:
        self.own = _Tries()
        self._way_back = way_back
        self._allowance = allowance
        self._known = known
        self._chance = random.Random(seed)

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        way_back, stale = iter(self._way_back), 0
        last = "", ""

        async def play() -> PolicyMove | None:
            nonlocal stale, last
            seen, key = episode.observation, text_of(episode.observation)
            if episode.steps >= self._allowance or stale >= _PATIENCE or not seen.choices:
                return None
            if key == last[0]:
                self.own.no_effect.add(last)
            if (action := next(way_back, None)) is None:
                is_known = key in self._known.by_state or key in self.own.by_state
                stale = stale + 1 if is_known else 0
                action = self._choose_action(seen, key)
            last = key, str(action)
            return PolicyMove(action)

        return play

    def _choose_action(self, seen: Observation, key: str) -> Action:
        """The choice that was tried least, here and beside each line of this observation."""
        known, own = self._known, self.own
        here = known.by_state.get(key, _NO_TRIES), own.by_state[key]
        lines = dict.fromkeys(seen.text.splitlines())
        by_line = [(known.by_line.get(line, _NO_TRIES), own.by_line[line]) for line in lines]

        def novelty(name: str) -> float:
            if (key, name) in known.no_effect or (key, name) in own.no_effect:
                return 1e-6
            fewest = min((before[name] + now[name] for before, now in by_line), default=0)
            return 1 / (1 + fewest) / (1 + here[0][name] + here[1][name]) ** 2

        names = list(map(str, seen.choices))
        (index,) = self._chance.choices(range(len(names)), list(map(novelty, names)))
        for _, tries in (here, *by_line):
            tries[names[index]] += 1
        return seen.choices[index]
