"""The agent's weaknesses with their trends, and each one's page."""

from collections.abc import Collection, Sequence

from envrig_common.curriculum_notes import EntryNotes
from envrig_common.pages.analysis import DiagnosedWeakness
from envrig_common.pages.markup import Content, Markup, tag, with_code
from envrig_server.dashboard import ladders, troubles
from envrig_server.dashboard.diagnoses import Diagnoses, Diagnosis, id_of
from envrig_server.dashboard.ladder_history import LadderHistory
from envrig_server.dashboard.parts import (
    folded_table,
    harness_link,
    ladder_link,
    link,
    moment,
    name,
    outcome,
    percent,
    task_link,
    with_commas,
)
from envrig_server.dashboard.request import PageRequest
from envrig_server.dashboard.rungs import Ladder
from envrig_server.dashboard.terms import explained
from envrig_server.dashboard.trend import Trend, uniform_draws

_ON_THE_OVERVIEW = 5
_ROWS_SHOWN = 12
_NOT_SHOWN = "The latest diagnosis does not show it, and no ladder has clearly brought it out."
_TRENDS = {
    "rising": ("failure", "rising"),
    "risen": ("failure", "has risen"),
    "recovered": ("failure", "is back"),
    "fallen": ("success", "has fallen"),
    "unchanged": ("plain", "no clear change"),
}


def summary(
    request: PageRequest, diagnosis: Diagnosis, costly: Sequence[troubles.Trouble]
) -> Content:
    if not (diagnosis.episodes or costly):
        return None
    env = request.env

    def row(weakness: DiagnosedWeakness) -> list[Content]:
        aimed = [ladder_link(env, each.name) for each in _ladders_at(request, weakness.name)]
        proof = "proven" if any(each.proven for each in weakness.proofs) else "likely"
        return [
            [
                _link(weakness.name, env, weakness),
                tag("p", with_code(weakness.description)),
                tag("p.quiet", "Ladders aimed at it: ", with_commas(aimed)) if aimed else None,
            ],
            f"{len(weakness.steps_at_fault)} of {len(diagnosis.episodes)}",
            _trend(diagnosis.trend(weakness)),
            _link(f"{proof} repair", env, weakness, "proof") if weakness.proofs else "none",
        ]

    headings = "Weakness", "Episodes", "Earlier to recent", "Proof"
    return [
        tag("h2", "Weaknesses"),
        tag("p.quiet", diagnosis.basis, " The costliest come first."),
        folded_table(headings, map(row, diagnosis.weaknesses), _ON_THE_OVERVIEW)
        if diagnosis.weaknesses
        else tag("p", f"None was found{' in bare episodes' * bool(costly)}."),
        troubles.summary(env, costly),
        explained("weakness", "repair"),
    ]


def page(request: PageRequest, diagnoses: Diagnoses) -> Content:
    """The address has the name, so that it leads somewhere once the weakness itself has gone.

    Without an id, it is the costliest weakness of that name.
    """
    request.take_only("name", "id")
    env, kind, wanted = request.env, request.text("name"), request.query.get("id")
    draws = uniform_draws(request.stats)
    latest = diagnoses.of(request, draws)
    history = LadderHistory(request.stats, _ladders_at(request, kind), draws)
    costly = troubles.troubles_of(history)
    alike = [each for each in latest.weaknesses if each.name == kind]
    diagnosis, weakness = latest, next((w for w in alike if not wanted or id_of(w) == wanted), None)
    if not weakness and wanted and (last := diagnoses.last_with(env, wanted)):
        diagnosis, weakness = last
    if not weakness:
        note = "" if costly else _NOT_SHOWN
    elif diagnosis is not latest:
        note = f"It is no longer diagnosed. This is how it was at {moment(diagnosis.made_at)} UTC."
    else:
        note = ""
    others = [tag("p", _link(with_code(w.description), env, w)) for w in alike if w is not weakness]
    showing = (
        {diagnosis.episodes[n][1].task.id for n in weakness.steps_at_fault} if weakness else ()
    )
    return [
        tag("h1", name(kind)),
        tag("p.warning", note) if note else None,
        _evidence(env, diagnosis, weakness) if weakness else explained("weakness", "bare"),
        troubles.proofs(request, history, costly),
        _aimed(request, kind, showing),
        [tag("h2", "Other weaknesses of this name"), others] if others else None,
    ]


def _link(text: Content, env: str, weakness: DiagnosedWeakness, anchor: str = "") -> Markup:
    return link(text, "weakness", anchor, env=env, name=weakness.name, id=id_of(weakness))


def _evidence(env: str, diagnosis: Diagnosis, weakness: DiagnosedWeakness) -> Content:
    shown = [(*diagnosis.episodes[place], step) for place, step in weakness.steps_at_fault.items()]
    rows: list[list[Content]] = [
        [
            link(f"{number:,}", "episode", f"step-{step}", number=number, step=step),
            f"step {step}" if step else "not known",
            outcome(head),
            task_link(env, head.task.id),
        ]
        for number, head, step in sorted(shown, key=lambda row: -row[0])
    ]
    extent = f"{len(rows)} of {len(diagnosis.episodes)} episodes show it. "
    proof = max(weakness.proofs, key=lambda each: each.proven, default=None)
    return [
        tag("p", with_code(weakness.description)),
        tag("p.quiet", extent, diagnosis.basis),
        tag("p", "Earlier to recent: ", _trend(trend))
        if (trend := diagnosis.trend(weakness))
        else None,
        explained("weakness", "repair", "episode", "uniform draw", "harness"),
        tag("h2", "Proof", id="proof"),
        proof.markup() if proof else tag("p", "No repair was found, so it is only a symptom."),
        tag("h2", "Episodes that show it"),
        folded_table(("Episode", "At fault", "Outcome", "Task"), rows, _ROWS_SHOWN),
    ]


def _ladders_at(request: PageRequest, kind: str) -> list[Ladder]:
    return [ladder for ladder in request.ladders.values() if kind in ladder.weaknesses]


def _aimed(request: PageRequest, kind: str, showing: Collection[str]) -> Content:
    rows: list[list[Content]] = [
        [ladder_link(request.env, ladder.name), ladders.standing(request, ladder)]
        for ladder in _ladders_at(request, kind)
    ]
    harnesses = _harnesses(request, kind, showing)
    return [
        tag("h2", "Harnesses aimed at ", name(kind)),
        [folded_table(("Ladder", "Now"), rows, _ROWS_SHOWN), explained("ladder", "strength")]
        if rows
        else None,
        harnesses or (None if rows else tag("p", "The rigger has written none.")),
    ]


def _harnesses(request: PageRequest, kind: str, showing: Collection[str]) -> Content:
    """Those on no ladder. The drawn come first, and among them those of the tasks that show it."""
    aimed = {}
    for entry in request.curriculum.entries:
        if entry.harness and (notes := EntryNotes.of(entry)).weakness == kind and not notes.ladder:
            aimed[entry.harness, entry.task] = notes.harness
    for decision in request.decisions:
        if decision.harness_digest and decision.weakness == kind and not decision.ladder:
            aimed.setdefault((decision.harness_digest, decision.task), decision.harness)
    drawn = {(entry.harness_digest, entry.task) for entry in request.drawn}

    def row(key: tuple[str, str]) -> list[Content]:
        digest, task = key
        is_banned = request.is_banned(digest) or task in request.bans.tasks
        return [
            harness_link(request.env, aimed[key], digest),
            task_link(request.env, task),
            "yes" if key in drawn else "no, banned" if is_banned else "no",
        ]

    ranked = sorted(aimed, key=lambda key: (key not in drawn, key[1] not in showing))
    headings = "Harness", "Task", "Drawn now"
    return folded_table(headings, map(row, ranked), _ROWS_SHOWN) if ranked else None


def _trend(trend: Trend | None) -> Content:
    if trend is None:
        return "-"
    style, word = _TRENDS[trend.course]
    rates = f"{percent(trend.earlier.rate)} to {percent(trend.recent.rate)} "
    return [rates, tag(f"span.pill.{style}", word)]
