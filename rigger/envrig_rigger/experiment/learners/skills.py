"""A frozen model with a bank of lessons, of which it is shown those closest to its task.

After each batch, the model writes lessons from pairs of a success and a failure. They are screened
as those of `envrig lessons` are, but as in the EnvHarness paper, none is tested before it is used.
"""

import asyncio
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from envrig import AsyncEpisode, EnvironmentInfo, Fault
from envrig.chat.faults import EndpointUnavailable
from envrig_common.json_lines import json_lines, parse_line
from envrig_common.wording import clip
from envrig_rigger.experiment.config import SkillsConfig
from envrig_rigger.experiment.learners.base import RolloutGroup, RolloutLearner
from envrig_rigger.experiment.learners.embedders import Embed, Vectors, local_embedder, unit
from envrig_rigger.lessons.screening import Screen
from envrig_rigger.lessons.skill_file import listed
from envrig_rigger.lessons.wording import LessonWriter
from envrig_rigger.models.client import Embedder, ModelClient
from envrig_rigger.models.settings import ChatSettings, ModelSettings
from envrig_rigger.observe.traces import Trace, TracedObservation, TracedTurn
from envrig_rigger.play.rollouts import Rollout
from envrig_rigger.policies.base import Player
from envrig_rigger.policies.chat import ChatPolicy
from envrig_rigger.support.concurrency import together

_LONGEST_KEY = 1000
_TRIES_FOR_A_LESSON = 3
_EMBEDDED_AT_ONCE = 32

# A lesson comes from a success and a failure of one group, or else from one rollout.
_Source = tuple[Rollout, ...]


@dataclass(frozen=True)
class Lesson:
    """A piece of advice that the model wrote after reading its own episodes."""

    text: str
    statement: str
    """The statement of the task that it came from."""
    from_pair: bool


class _Skill(BaseModel):
    """One line of a bank of google-research/envharness."""

    title: str
    description: str
    content: str


class SkillLearner(RolloutLearner):
    """Learns by adding lessons to its bank: as many after each batch, in every arm."""

    def __init__(self, config: SkillsConfig, instructions: str) -> None:
        settings = ModelSettings(
            base_url=config.base_url,
            api_key_variable=config.api_key_variable,
            sampling=config.sampling,
        )
        self._chat = ChatSettings(
            model=settings,
            prompt=config.prompt,
            plain_text=config.plain_text,
        )
        self._config = config
        self._instructions = instructions
        self._models = [ModelClient(config.model.removeprefix("openai:"), settings)]
        self._writer = LessonWriter(self._models[0], config.context_tokens)
        if config.embedder.startswith("openai:"):
            embedder = Embedder(config.embedder.removeprefix("openai:"), settings)
            self._models.append(embedder)
            self._embed: Embed = embedder.embed
        else:
            self._embed = local_embedder(config.embedder)
        self._given = _read_bank(Path(config.bank)) if config.bank else []
        self._given_vectors: list[Vectors] = []
        self._embedding_given = asyncio.Lock()
        self._bank: list[Lesson] = []
        self._vectors: list[Vectors] = []
        self._earlier_tokens = 0

    async def start(self, episode: AsyncEpisode, info: EnvironmentInfo, seed: int) -> Player:
        chat = dataclasses.replace(self._chat, skill=listed(await self.closest(episode.statement)))
        return await ChatPolicy(self._models[0], chat).start(episode, info, seed)

    async def closest(self, statement: str) -> list[str]:
        if not (texts := self._given + [lesson.text for lesson in self._bank]):
            return []
        # A file's own embeddings are another model's, so they are made anew.
        async with self._embedding_given:
            while rest := self._given[len(self._given_vectors) :]:
                self._given_vectors += list(unit(await self._embed(rest[:_EMBEDDED_AT_ONCE])))
        (wanted,) = unit(await self._embed([clip(statement, _LONGEST_KEY) or "none"]))
        ranks = np.argsort(-(np.array(self._given_vectors + self._vectors) @ wanted), kind="stable")
        return list(dict.fromkeys(texts[n] for n in ranks))[: self._config.retrieve]

    async def learn(self, groups: Sequence[RolloutGroup]) -> None:
        sources = itertools.cycle(list(_sources(groups)))
        lessons: list[Lesson] = []
        for _ in range(_TRIES_FOR_A_LESSON):
            chosen = itertools.islice(sources, self._config.lessons - len(lessons))
            lessons += filter(None, await together(map(self._distil, chosen)))
        await self._add(lessons)

    async def imitate(self, examples: Sequence[Rollout]) -> None:
        await self.learn([[example] for example in examples])

    async def save(self, folder: Path) -> Any:
        return {"lessons": list(map(dataclasses.asdict, self._bank)), "tokens": self.tokens}

    async def restore(self, saved: Any, folder: Path) -> None:
        self._earlier_tokens = saved["tokens"]
        await self._add([Lesson(**fields) for fields in saved["lessons"]])

    def facts(self) -> dict[str, int]:
        from_pairs = sum(lesson.from_pair for lesson in self._bank)
        return {"lessons": len(self._bank), "from_pairs": from_pairs, "tokens": self.tokens}

    @property
    def tokens(self) -> int:
        return self._earlier_tokens + self._models[0].tokens

    async def aclose(self) -> None:
        for model in self._models:
            await model.close()

    async def _add(self, lessons: list[Lesson]) -> None:
        if lessons:
            keys = [f"{lesson.text}\n{lesson.statement}" for lesson in lessons]
            self._vectors += list(unit(await self._embed(keys)))
            self._bank += lessons

    async def _distil(self, source: _Source) -> Lesson | None:
        traces, tools = list(map(_trace_of, source)), next(iter(source[0].tools), ())
        question = "What set the success apart?" if source[1:] else "What decided the outcome?"
        try:
            text = await self._writer.write(self._instructions, tools, traces, question)
        except EndpointUnavailable:
            raise
        except Fault:  # Only this request has failed.
            return None
        (screen := Screen(self._instructions, tools)).read(traces)
        statement = clip(source[0].statement, _LONGEST_KEY)
        return None if screen.objection(text) else Lesson(text, statement, len(source) == 2)


def _read_bank(file: Path) -> list[str]:
    skills = (parse_line(_Skill, fields, f"{file}:{line}") for line, fields in json_lines(file))
    return [" ".join(f"{s.title} ({s.description}): {s.content}".split()) for s in skills]


def _sources(groups: Sequence[RolloutGroup]) -> Iterator[_Source]:
    """What to write lessons from: first pairs, then lone rollouts, with the groups taking turns."""
    pairs = [
        zip(filter(_won, group), itertools.filterfalse(_won, group), strict=False)
        for group in groups
    ]
    for kind in (pairs, [zip(group) for group in groups]):
        for rank in itertools.zip_longest(*kind):
            yield from filter(None, rank)


def _won(rollout: Rollout) -> bool:
    return bool(rollout.success)


def _trace_of(rollout: Rollout) -> Trace:
    assert rollout.first is not None
    turns = [
        TracedTurn(move.action, TracedObservation(step.observation.text), note=move.note)
        for move, step in rollout.turns
    ]
    return Trace(success=_won(rollout), first=TracedObservation(rollout.first.text), turns=turns)
