"""How live rigging stands, in a line."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from envrig_common.curriculum_notes import EntryNotes
from envrig_common.wording import count
from envrig_rigger.live.rigger import LiveRigger


@dataclass(frozen=True)
class LiveStatus:
    """A snapshot of one environment's live rigging, as `rig --live` prints it."""

    env: str
    curriculum_version: int
    proxies: int
    """The number of proxies that are present."""
    episodes: int
    mixed_share: float | None
    """The share of the latest groups that had both outcomes."""
    entries: int
    harnessed: int
    events: dict[str, int]
    weakness: str | None
    ladder: str | None
    """The open ladder that is drawn most."""
    solutions: dict[str, Any]
    """What finding solutions has cost, as in an offline run's summary."""

    @classmethod
    def of(cls, rigger: LiveRigger) -> "LiveStatus":
        curriculum, weaknesses = rigger.curriculum, rigger.pool.weaknesses
        drawn = [entry for entry in curriculum.entries if entry.weight]
        ladders = defaultdict[str, float](float)
        for entry in (entry for entry in drawn if not entry.task):
            ladders[EntryNotes.of(entry).ladder] += entry.weight
        return cls(
            env=curriculum.env,
            curriculum_version=curriculum.version,
            proxies=sum(proxy.present for proxy in rigger.proxies.all),
            episodes=rigger.feed.episodes,
            mixed_share=sum(rigger.mixed) / len(rigger.mixed) if rigger.mixed else None,
            entries=len(drawn),
            harnessed=sum(bool(entry.harness) for entry in drawn),
            events=dict(sorted(rigger.pool.decisions.counts.items())),
            weakness=weaknesses[0].name if weaknesses else None,
            ladder=max(ladders, key=ladders.__getitem__, default=None),
            solutions=rigger.pool.solutions.report.summary(),
        )

    def __str__(self) -> str:
        if not self.episodes:
            return f"{self.env}: waiting for a trainer's rollouts"
        entries = "entry" if self.entries == 1 else "entries"
        parts = [
            count(self.episodes, "episode") + f" at {self.proxies} proxies" * (self.proxies > 1),
            self.mixed_share is not None and f"{self.mixed_share:.0%} of groups mixed",
            f"version {self.curriculum_version} draws {self.entries} {entries}",
            f"{self.harnessed} harnessed",
            self.ladder and f"most often {self.ladder} on any task",
        ]
        events = ", ".join(f"{number} {event}" for event, number in self.events.items())
        weakness = self.weakness and f"weakest at {self.weakness}"
        seen = ", ".join(part for part in parts if part)
        taught = self.solutions["teacher_rollouts"]
        teacher = taught and f"{count(taught, 'rollout')} of the teacher"
        return f"{self.env}: " + "; ".join(filter(None, [seen, events, weakness, teacher]))
