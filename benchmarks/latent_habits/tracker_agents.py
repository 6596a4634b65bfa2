"""Scripted agents for the German issue tracker."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

from envrig import Action, Observation
from latent_habits.scripted import Call, Play, Scripted, objects, variants

Ticket = dict[str, Any]


def ticket_in(text: str) -> Ticket:
    return [item for item in objects(text) if "kommentare" in item].pop()


class Careful(Scripted):
    """Looks up numbers, writes, and reads back when in doubt."""

    jobs: ClassVar = {
        "suche_vorgaenge": "Sucht Vorgänge",
        "zeige_vorgang": "Zeigt einen Vorgang",
        "suche_person": "Konten einer Person",
        "weise_zu": "einem Konto zu",
        "buche_zeit": "Bucht weitere Minuten",
        "kommentiere": "Hängt einen Kommentar an",
        "schliesse": "Schließt einen Vorgang",
        "bearbeite": "mehrere Felder",
        "beende": "Beendet den Auftrag",
    }
    found = r'"treffer"|"vorgang"'
    written = r'"gespeichert"'

    # The base class finishes in English.
    def name(self, job: str) -> str:
        return super().name("beende" if job == "finish" else job)

    async def act(self, observation: Observation) -> Action:
        action = await super().act(observation)
        if "report" in action.args:
            return Action(action.tool, {"bericht": action.args["report"]})
        return action

    def trouble(self, text: str) -> str | None:
        if '"status": "pending"' in text:
            return "pending"
        return "busy" if "noch einmal versuchen" in text else super().trouble(text)

    def plan(self, task: str) -> Play[str]:
        title, project = re.findall(r"„(.+?)“ im Projekt (\w+)", task)[0]
        text = yield from self.recall("suche_vorgaenge", {"text": title})
        hits = [t for t in objects(text) if t.get("offen") and project in t.get("projekt", "")]
        self.key = {"nummer": hits[0]["nummer"]}
        if hours := re.search(r"Buche (\d+),5 Stunden", task):
            old = ticket_in((yield from self.recall("zeige_vorgang", self.key)))["minuten"]
            now = (yield from self.ticket())["minuten"] if self.resumed else old
            total = old + 60 * int(hours[1]) + (5 if self.slips else 30)
            book = "buche_zeit", {"minuten": total - now}
            yield from self.write(book, {"minuten": total}, lambda t: t["minuten"] == total)
            return f"Die Summe beträgt {(yield from self.ticket())['minuten']} Minuten."
        note = re.findall(r"»(.+?)«", task)[0]
        yield from self.write(
            ("kommentiere", {"text": note}),
            {"kommentar": note},
            lambda t: any(note in comment for comment in t["kommentare"]),
        )
        if self.slips:
            return "Erledigt."
        if person := re.search(r" an (\w+ \w+), mit", task):
            text = yield from self.recall("suche_person", {"name": person[1]})
            who = [p["konto"] for p in objects(text) if p.get("aktiv")].pop()
            assign = "weise_zu", {"konto": who}
            yield from self.write(assign, {"bearbeiter": who}, lambda t: t["bearbeiter"] == who)
        else:
            yield from self.write(("schliesse", {}), {"offen": False}, lambda t: not t["offen"])
        return "Erledigt."

    def ticket(self) -> Play[Ticket]:
        return ticket_in((yield from self.do(("zeige_vorgang", self.key))))

    def write(self, call: Call, fields: Ticket, took: Callable[[Ticket], bool]) -> Play[None]:
        """Makes the call, or sets the same fields with the general tool if it is closed."""

        def landed() -> Play[bool]:
            return took((yield from self.ticket()))

        if not (self.resumed and (yield from landed())):
            routes = (call[0], self.key | call[1]), ("bearbeite", self.key | fields)
            yield from self.do(*routes, landed=landed)


FLAWED, BLIND = variants(
    Careful,
    "RetriesOnlyReads RepeatsAfterTimeout TrustsPending TrustsCache KnowsOneRoute ReadsFirstPart"
    " TakesOrders RecallsNames PrefersNewest StopsAfterOne",
)
