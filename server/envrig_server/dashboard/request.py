"""What one request for a page asks, and what a page may read to answer it."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from envrig.errors import suggest
from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.analysis import Analyst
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
        return self.reader.harness(digest) or admin.Harness()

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
    def decisions(self) -> list[admin.RiggerDecision]:
        """The latest first."""
        return self.notes.decisions(self.env)
