"""What one request for a page asks, and what a page may read to answer it."""

import functools
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envrig.errors import suggest
from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.analysis import Analyst
from envrig_common.steering.bans import Bans
from envrig_common.steering.messages import of_environment
from envrig_common.steering.shares import DrawnEntry, shares
from envrig_server.dashboard.rungs import Ladder, ladders_of
from envrig_server.store import ownership
from envrig_server.store.notes import NoteReader
from envrig_server.store.reader import StoreReader
from envrig_server.store.stats import EpisodeStats


class NoSuchPage(Exception):
    """The message is shown to the reader."""

    status = 404


class BadQuery(NoSuchPage):
    """The address has a key or a value that the page does not take."""

    status = 400


@dataclass
class PageRequest:
    """`env` is the environment that the page is about."""

    store: Path
    reader: StoreReader
    query: Mapping[str, str]
    analyst: Analyst | None
    env: str = ""
    _harnesses: dict[str, admin.Harness] = field(default_factory=dict)

    def take_only(self, *keys: str) -> None:
        """Refuses any other key, and settles the environment."""
        for key in self.query:
            if key not in (known := [*keys, "env"]):
                raise BadQuery(f"This page has no filter {key!r}; {suggest(key, known)}")
        served = self.reader.environments()
        if (env := self.query.get("env") or next(iter(served), "")) not in served:
            raise NoSuchPage(f"The store has no environment {env!r}; {suggest(env, served)}")
        self.env = env

    def text(self, key: str) -> str:
        if not (text := self.query.get(key, "")):
            raise BadQuery(f"This page needs a {key}.")
        return text

    def choice(self, key: str, choices: Collection[str]) -> str:
        if (text := self.query.get(key, "")) and text not in choices:
            raise BadQuery(f"There is no {key} {text!r}; {suggest(text, choices)}")
        return text

    def number(self, key: str) -> int:
        text = self.query.get(key) or "0"
        if not (text.isascii() and text.isdigit() and len(text) < 18):
            raise BadQuery(f"{key} takes a whole number.")
        return int(text)

    def harness(self, digest: str) -> admin.Harness:
        """An empty one if the store lacks it."""
        if digest not in self._harnesses:
            self._harnesses[digest] = self.reader.harness(digest) or admin.Harness()
        return self._harnesses[digest]

    def description(self, digest: str) -> str:
        """A harness's own."""
        return json.loads(self.harness(digest).content_json or "{}").get("description") or ""

    def is_banned(self, digest: str) -> bool:
        return bool(digest) and self.bans.forbids(self.harness(digest).name, digest)

    @property
    def stats(self) -> EpisodeStats:
        return EpisodeStats(self.reader.connection, self.env)

    @property
    def notes(self) -> NoteReader:
        return NoteReader(self.reader.connection)

    @functools.cached_property
    def proxy_runs(self) -> bool:
        return ownership.is_owned(self.store)

    @functools.cached_property
    def curriculum(self) -> admin.Curriculum:
        return self.reader.curriculum(self.env) or admin.Curriculum(env=self.env, bare_share=1)

    @functools.cached_property
    def steering(self) -> admin.GetSteeringResponse:
        return self.notes.steering()

    @functools.cached_property
    def bans(self) -> Bans:
        return Bans.of(of_environment(self.steering.steering, self.env))

    @functools.cached_property
    def shares(self) -> tuple[float, list[DrawnEntry]]:
        """The share of uniform draws, and the pins and entries that have the rest."""
        return shares(self.curriculum, self.steering.steering, self.harness)

    @property
    def drawn(self) -> list[DrawnEntry]:
        """Only what a draw can bring now."""
        return [entry for entry in self.shares[1] if entry.share]

    @functools.cached_property
    def ladders(self) -> dict[str, Ladder]:
        return ladders_of(self.curriculum, self.drawn, self.decisions)

    @functools.cached_property
    def decisions(self) -> list[admin.RiggerDecision]:
        """The latest first."""
        return self.notes.decisions(self.env)
