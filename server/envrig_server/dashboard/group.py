"""One group: a winner and a loser side by side, from the step at which they part."""

import itertools
from collections.abc import Sequence

from envrig.protocol import wire
from envrig.v1 import admin_pb2 as admin
from envrig_common.pages.markup import Content, Markup, tag
from envrig_common.wording import count
from envrig_server.dashboard.episode import STEPS_ON_A_PAGE, harness_of
from envrig_server.dashboard.mixed import mixed_among
from envrig_server.dashboard.parts import (
    episode_table,
    facts,
    harness_link,
    link,
    name,
    outcome,
    task_link,
)
from envrig_server.dashboard.request import NoSuchPage, PageRequest
from envrig_server.dashboard.steps import step_card
from envrig_server.dashboard.terms import explained
from envrig_server.store.stats import EpisodeFilter, NumberedEpisode

_MOST_LISTED = 64
_MOST_COMPARED = 8


def page(request: PageRequest) -> Content:
    request.take_only("name")
    env, group = request.env, request.text("name")
    if not (episodes := request.stats.episodes(EpisodeFilter(group=group), _MOST_LISTED)):
        raise NoSuchPage("The store has no such group. A full store drops its oldest episodes.")
    _, latest = episodes[0]
    harness = harness_link(env, latest.harness, latest.harness_digest)
    return [
        tag("h1", "A group"),
        facts(name(group), ["task ", task_link(env, latest.task.id)], harness),
        explained("group", "winners", "mixed"),
        _closest_pair(request, episodes)
        if mixed_among(request.stats, [group])
        else _why_not(episodes),
        tag("h2", "Its episodes"),
        episode_table(request.stats, episodes),
        tag("p", link("All of them, with totals", "episodes", env=env, group=group)),
    ]


def _why_not(episodes: Sequence[NumberedEpisode]) -> Content:
    if any(_best_and_worst(episodes)):
        return tag("p", "It is not mixed: all have one outcome, and the winners only ended sooner.")
    return tag("p", "It is not mixed, so there is no winner and loser to compare.")


def _best_and_worst(episodes: Sequence[NumberedEpisode]) -> tuple[list[int], list[int]]:
    """The numbers of those with the highest score, and the lowest. None if all scores are equal."""
    scores = {n: wire.score_of(head.verdict) for n, head in episodes if head.HasField("verdict")}
    if len(set(scores.values())) < 2:
        return [], []
    best, worst = max(scores.values()), min(scores.values())
    return [n for n in scores if scores[n] == best], [n for n in scores if scores[n] == worst]


def _closest_pair(request: PageRequest, episodes: Sequence[NumberedEpisode]) -> Content:
    winners, losers = (
        [(n, record) for n in side[:_MOST_COMPARED] if (record := request.reader.numbered(n))]
        for side in _best_and_worst(episodes)
    )
    if not (winners and losers):
        return tag("p", f"It is mixed, though its latest {len(episodes)} episodes score alike.")
    pair = max(itertools.product(winners, losers), key=lambda two: _shared(two[0][1], two[1][1]))
    return parting(
        request, pair, "These are the winner and the loser that stay together the longest."
    )


def parting(request: PageRequest, pair: Sequence[NumberedEpisode], why_these: str) -> Content:
    """`pair` is a winner and a loser, with their steps."""
    (_, winner), (_, loser) = pair
    shared, harness = _shared(winner, loser), harness_of(request, winner)
    first = max(0, shared - STEPS_ON_A_PAGE)
    before = [step_card(n, winner.steps[n], harness) for n in range(first, shared)]
    in_common = f"The start and {count(shared - 1, 'step')} that they have in common"
    return [
        tag("h2", f"They part at step {shared}" if shared else "They differ from the start"),
        tag("p.quiet", why_these),
        tag("details", tag("summary", in_common), before[:-1]) if before[1:] else None,
        before[-1:],
        tag("div.pair.parting", (_side(request, *each, shared) for each in pair)),
    ]


def _side(request: PageRequest, number: int, record: admin.Trajectory, start: int) -> Markup:
    harness, end = harness_of(request, record), start + STEPS_ON_A_PAGE
    title = link(f"Episode {number:,}", "episode", number=number)
    score = f" score {wire.score_of(record.verdict):g}"
    steps = [step_card(n, step, harness) for n, step in enumerate(record.steps[start:end], start)]
    later = link("Later steps", "episode", number=number, start=end)
    return tag(
        "div",
        tag("h3", title, " ", outcome(record), tag("span.quiet", score)),
        steps or tag("p", "It took no further step."),
        tag("p", later) if record.steps[end:] else None,
    )


def _shared(one: admin.Trajectory, other: admin.Trajectory) -> int:
    """How many of their first entries are the same, the start included."""
    pairs = zip(one.steps, other.steps, strict=False)
    alike = ((a.action, a.result.observation) == (b.action, b.result.observation) for a, b in pairs)
    return sum(itertools.takewhile(bool, alike))
