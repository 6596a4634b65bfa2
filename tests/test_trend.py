"""The answer to "is it learning?", for runs whose true course is known."""

import random
import re
from collections import Counter

import pytest

from envrig.v1 import admin_pb2 as admin
from envrig_server.dashboard import progress
from envrig_server.dashboard.trend import Trend, uniform_draws
from envrig_server.store.reader import open_reader
from envrig_server.store.stats import Draw, EpisodeStats
from in_memory import proxy
from support import add, stage


def played(chance_at, draws, seed):
    """Groups of eight, of tasks that differ. `chance_at` takes the run's share so far."""
    dice, clusters = random.Random(seed), []
    for place in range(draws):
        mean = chance_at(place / draws)
        rate = dice.betavariate(2 * mean, 2 * (1 - mean)) if mean < 1 else 1
        clusters.append((sum(dice.random() < rate for _ in range(8)), 8))
    return clusters


@pytest.mark.parametrize(
    ("chance_at", "course"),
    [
        (lambda share: 0.51 if share < 0.1 else 1, "risen"),
        (lambda share: min(1, 0.51 + 4 * share), "risen"),
        (lambda share: 0.2 if share < 0.3 else 0.7, "risen"),
        (lambda share: 0.1 + 0.8 * share, "rising"),
        (lambda share: 0.96 if share < 0.95 else 0.33, "fallen"),
        (lambda share: 0.96 if 0.3 < share < 0.7 else 0.33, "fallen"),
        (lambda share: 0.33 if 0.3 < share < 0.7 else 0.9, "recovered"),
        (lambda share: 0.5, "unchanged"),
    ],
)
def test_a_run_gets_its_true_course(chance_at, course):
    found = Counter(Trend.of(played(chance_at, 200, seed)).course for seed in range(40))
    assert found[course] >= 34, found


@pytest.mark.parametrize("draws", [20, 60, 200])
@pytest.mark.parametrize("shape", [(0.3, 0.6), (0.01, 0.19), (50, 50)])
def test_an_agent_that_never_changes_seldom_shows_a_trend(draws, shape):
    def shows_one(seed):
        dice = random.Random(seed)
        rates = (dice.betavariate(*shape) for _ in range(draws))
        clusters = [(sum(dice.random() < rate for _ in range(8)), 8) for rate in rates]
        return Trend.of(clusters).course != "unchanged"

    assert sum(map(shows_one, range(200))) <= 4


class Stats:
    def __init__(self, draws):
        self.latest_versions_draws = lambda: draws


def answer(uniform, of_the_version=()):
    def draws(successes):
        return [Draw("", 0, wins, 8, 0, "") for wins in successes]

    series = progress.Series.of(draws(uniform), Stats(draws(of_the_version)))
    return " ".join(re.sub("<[^>]*>", " ", str(progress.answer(series))).split())


def test_the_answer_names_the_levels_that_it_compares():
    risen = answer([4] * 6 + [8] * 54)
    assert re.search(r"Improved, and now level .* 100% .* last 54 of 60 .* 50% .* first 6\.", risen)
    fallen = answer([4] * 24 + [8] * 24 + [2] * 12)
    assert re.search(r"has fallen Success is 25% .* last 12 .* 100% .* at its best", fallen)


def test_a_fixed_curriculum_answers_only_while_uniform_draws_are_too_few():
    learned = [4] * 6 + [8] * 54
    assert re.search("now level .* with its harnesses", answer([8] * 5, learned))
    assert "No clear change" in answer([4] * 20, learned)
    assert "Too early to tell" in answer([8] * 5, learned[:10])


async def test_a_short_run_on_a_rigged_curriculum_gets_an_answer(tally, tmp_path):
    """As in the tutorial. The draws of an earlier version are no part of it."""

    async def play(group, wins):
        async with await front.client.reset(group=group) as episode:
            if wins:
                await episode.step("add", {"n": 1})
            await episode.verify()

    async with proxy(tally, store=str(tmp_path / "db")) as front:
        entry = admin.CurriculumEntry(task="3", harness=await front.put(stage(add(2))), weight=1)
        for version, groups in enumerate([[True] * 5, [False] * 6 + [True] * 30]):
            await front.admin.put_curriculum(admin.Curriculum(entries=[entry]))
            for number, wins in enumerate(groups):
                await play(f"{version}-{number}", wins)
    with open_reader(tmp_path / "db") as reader:
        stats = EpisodeStats(reader.connection, "tally")
        card = progress.answer(progress.Series.of(uniform_draws(stats), stats))
    assert re.search("Improved, and now level.*last 30 of 36 draws", str(card))
