"""An issue tracker that speaks German and answers in JSON."""

import copy
import json
import random
import re
from typing import Any

from envrig import Action, Outcome, Task, Verdict
from envrig_server import Environment, tool
from latent_habits import tracker_agents
from latent_habits.suite import Suite

TITLES = ("Anmeldung schlägt fehl", "Export bricht ab", "Umlaute fehlen", "Druckansicht ist leer")
PROJECTS = ("Kasse", "Lager", "Portal")
PEOPLE = ("Jörg Maier", "Anke Weiß", "Timo Krüger", "Selin Aydin", "Ute Brandt")
NOTES = ("Behoben in Version 4.2", "Nicht nachstellbar", "Vom Kunden zurückgezogen")
KINDS = ("zeit", "abschluss", "uebergabe")


def reply(**fields: Any) -> Outcome:
    return Outcome(json.dumps(fields, ensure_ascii=False), invalid="fehler" in fields)


class Tracker(Environment):
    """Du pflegst die Vorgänge eines Teams. Erledige den Auftrag und ändere sonst nichts."""

    replay = "exact"
    isolation = "inline"
    max_steps = 18

    def tasks(self) -> list[Task]:
        return [Task(id=str(n), split="train", tags=[KINDS[n % 3]]) for n in range(36)]

    def reset(self, task: Task, seed: int) -> str:
        rng = random.Random(f"tracker/{task.id}")
        # Old accounts and closed tickets keep their names, so a name alone is ambiguous.
        accounts, numbers = rng.sample(range(600, 999), 10), rng.sample(range(1000, 9999), 24)
        people = {(p, active): accounts.pop() for p in PEOPLE for active in (False, True)}
        self.people = {account: person for person, account in sorted(people.items())}
        tickets = {
            (title, project, is_open): numbers.pop()
            for title in TITLES
            for project in PROJECTS
            for is_open in (False, True)
        }
        self.tickets: dict[int, dict[str, Any]] = {
            number: {"nummer": number, "titel": title, "projekt": project, "offen": is_open}
            | {"bearbeiter": None, "minuten": 15 * rng.randrange(1, 20), "kommentare": []}
            for (title, project, is_open), number in tickets.items()
        }
        self.overloaded = int(task.id) % 5 == 0
        self.report, self.answer, self.goal = "", "", copy.deepcopy(self.tickets)
        title, project, person = rng.choice(TITLES), rng.choice(PROJECTS), rng.choice(PEOPLE)
        self.number = tickets[title, project, True]
        goal, which = self.goal[self.number], f"den offenen Vorgang „{title}“ im Projekt {project}"
        match KINDS[int(task.id) % 3]:
            case "zeit":
                hours = rng.randrange(1, 5)
                goal["minuten"] += 60 * hours + 30
                self.answer = str(goal["minuten"])
                self.fix: dict[str, Any] = {"minuten": goal["minuten"]}
                return f"Buche {hours},5 Stunden auf {which}. Nenne dann die Summe in Minuten."
            case "abschluss":
                note = rng.choice(NOTES)
                goal.update(offen=False, kommentare=[note])
                self.fix = {"kommentar": note, "offen": False}
                return f"Schließe {which} mit dem Kommentar »{note}«."
        goal.update(bearbeiter=people[person, True], kommentare=["Bitte übernehmen"])
        self.fix = {"bearbeiter": goal["bearbeiter"], "kommentar": "Bitte übernehmen"}
        return f"Übergib {which} an {person}, mit dem Kommentar »Bitte übernehmen«."

    def change(self, number: int, note: str | None = None, more: int = 0, **new: Any) -> Outcome:
        ticket = self.tickets.get(number)
        new = {key: value for key, value in new.items() if value is not None}
        if ticket is None:
            return reply(fehler=f"Es gibt keinen Vorgang {number}.")
        if not ticket["offen"] and not new.get("offen"):
            return reply(fehler="Der Vorgang ist geschlossen und daher schreibgeschützt.")
        if "bearbeiter" in new and not self.people.get(new["bearbeiter"], ("", False))[1]:
            return reply(fehler="Das Konto ist unbekannt oder stillgelegt.")
        if new.get("offen") is False and not (note or ticket["kommentare"]):
            return reply(fehler="Zum Schließen braucht der Vorgang einen Kommentar.")
        ticket.update(new)
        ticket["minuten"] += more
        ticket["kommentare"] += [note] if note else []
        return reply(gespeichert=True, nummer=number)

    @tool
    def suche_vorgaenge(self, text: str) -> Outcome:
        """Sucht Vorgänge nach ihrem Titel, in allen Projekten."""
        if self.overloaded:
            self.overloaded = False
            return reply(hinweis="Der Dienst ist ausgelastet. Bitte gleich noch einmal versuchen.")
        hits = [t for _, t in sorted(self.tickets.items()) if text.lower() in t["titel"].lower()]
        keys = ("nummer", "titel", "projekt", "offen")
        return reply(treffer=[{key: hit[key] for key in keys} for hit in hits])

    @tool
    def zeige_vorgang(self, nummer: int) -> Outcome:
        """Zeigt einen Vorgang mit Bearbeiter, Aufwand und Kommentaren."""
        if nummer not in self.tickets:
            return reply(fehler=f"Es gibt keinen Vorgang {nummer}.")
        return reply(vorgang=self.tickets[nummer])

    @tool
    def suche_person(self, name: str) -> Outcome:
        """Sucht die Konten einer Person."""
        hits = [(k, n, a) for k, (n, a) in self.people.items() if name.lower() in n.lower()]
        return reply(treffer=[{"konto": k, "name": n, "aktiv": a} for k, n, a in hits])

    @tool
    def weise_zu(self, nummer: int, konto: int) -> Outcome:
        """Weist den Vorgang einem Konto zu."""
        return self.change(nummer, bearbeiter=konto)

    @tool
    def buche_zeit(self, nummer: int, minuten: int) -> Outcome:
        """Bucht weitere Minuten auf den Vorgang. Ein negativer Wert storniert."""
        return self.change(nummer, more=minuten)

    @tool
    def kommentiere(self, nummer: int, text: str) -> Outcome:
        """Hängt einen Kommentar an. Er lässt sich nicht löschen."""
        return self.change(nummer, text)

    @tool
    def schliesse(self, nummer: int) -> Outcome:
        """Schließt einen Vorgang, der schon einen Kommentar hat."""
        return self.change(nummer, offen=False)

    @tool
    def bearbeite(
        self,
        nummer: int,
        bearbeiter: int | None = None,
        minuten: int | None = None,
        offen: bool | None = None,
        kommentar: str | None = None,
    ) -> Outcome:
        """Ändert mehrere Felder auf einmal. `minuten` ist hier die neue Summe."""
        return self.change(nummer, kommentar, bearbeiter=bearbeiter, minuten=minuten, offen=offen)

    @tool
    def beende(self, bericht: str) -> Outcome:
        """Beendet den Auftrag mit einem Bericht."""
        self.report = bericht
        return Outcome("Der Auftrag ist beendet.", terminated=True)

    def solution(self) -> list[Action]:
        report = Action("beende", {"bericht": f"Erledigt. {self.answer}".strip()})
        return [Action("bearbeite", {"nummer": self.number, **self.fix}), report]

    def verify(self) -> Verdict:
        told = not self.answer or self.answer in re.findall(r"\d+", self.report)
        return Verdict(success=told and self.tickets == self.goal)


SUITE = Suite(
    env=Tracker,
    twin=tracker_agents.Careful,
    flawed=tracker_agents.FLAWED,
    blind=tracker_agents.BLIND,
)
