"""Scripted agents for the booking service."""

import re
from typing import Any, ClassVar

from latent_habits.scripted import Play, Scripted, objects, variants

Trips = dict[str, dict[str, Any]]
REQUESTS = {
    "book": r"Book (?P<name>.+?) on .* to (?P<city>\w+) on (?P<date>\S+), with (?P<bags>\d+)",
    "move": r"Move (?P<name>.+?) to the .* to (?P<city>\w+) on (?P<date>[\d-]+)",
    "cancel": r"Cancel the trip of (?P<name>.+?) to (?P<city>\w+)",
    "bags": r"Add (?P<bags>\d+) bag\S* to the trip of (?P<name>.+?) to (?P<city>\w+)",
}


def live(text: str) -> Trips:
    return {b["ref"]: b for b in objects(text) if b.get("status") == "ticketed"}


class Careful(Scripted):
    """Looks up ids, writes, and reads back when in doubt."""

    jobs: ClassVar = {
        "find_traveller": "profile by full name",
        "search_flights": "Search the flights",
        "list_bookings": "List a traveller's bookings",
        "book_flight": "Buy a ticket",
        "add_bags": "Add checked bags",
        "cancel_booking": "Cancel a booking",
        "amend_booking": "total number of bags",
        "finish": "Close the request",
    }
    found = r'has the profile|"fare"|"bookings"'
    written = r"\b(Booked|Updated) [A-Z\d]{6}"

    def plan(self, task: str) -> Play[str]:
        kind, asked = [(k, m) for k, form in REQUESTS.items() if (m := re.search(form, task))].pop()
        profile = yield from self.recall("find_traveller", {"name": asked["name"]})
        self.who = re.findall(r"has the profile ([\w-]+)", profile)[0]
        if kind == "book":
            yield from self.book(asked["city"], asked["date"], int(asked["bags"]) + self.slips)
            return "Done."
        trips = live((yield from self.recall("list_bookings", {"traveller_id": self.who})))
        old = {trip["to"]: trip for trip in trips.values()}[asked["city"]]
        ref = old["ref"]
        if self.resumed:
            trips = yield from self.trips()
        if kind == "bags":
            yield from self.set_bags(trips[ref], old["bags"] + int(asked["bags"]) + self.slips)
            return f"The new price is {(yield from self.trips())[ref]['price']}."
        if kind == "move":
            yield from self.book(asked["city"], asked["date"], old["bags"])
        if ref in trips and not self.slips:
            yield from self.cancel(ref)
        return "Done."

    def trips(self) -> Play[Trips]:
        return live((yield from self.do(("list_bookings", {"traveller_id": self.who}))))

    def book(self, city: str, date: str, bags: int) -> Play[None]:
        text = yield from self.recall("search_flights", {"destination": city, "date": date})
        _, flight = min((f["fare"], f["flight"]) for f in objects(text) if f.get("seats"))
        made: list[dict[str, Any]] = []

        def landed() -> Play[bool]:
            trips = yield from self.trips()
            made.extend(trip for trip in trips.values() if trip["flight"] == flight)
            return bool(made)

        if not (self.resumed and (yield from landed())):
            order = {"passenger": self.who, "flight_no": flight}
            text = yield from self.do(("book_flight", order), landed=landed)
            if receipt := re.search(r"under the reference (\w+)", text):
                made.append({"ref": receipt[1], "bags": 0})
            elif not made:
                yield from landed()
        for extra in made[1:]:
            yield from self.cancel(extra["ref"])
        yield from self.set_bags(made[0], bags)

    def set_bags(self, trip: dict[str, Any], bags: int) -> Play[None]:
        ref, more = trip["ref"], bags - trip["bags"]

        def landed() -> Play[bool]:
            return bool((yield from self.trips())[ref]["bags"] == bags)

        add = [("add_bags", {"booking_ref": ref, "count": more})] if more > 0 else []
        if more:
            yield from self.do(*add, ("amend_booking", {"pnr": ref, "bags": bags}), landed=landed)

    def cancel(self, ref: str) -> Play[None]:
        def landed() -> Play[bool]:
            return ref not in (yield from self.trips())

        amend = ("amend_booking", {"pnr": ref, "status": "cancelled"})
        yield from self.do(("cancel_booking", {"reference": ref}), amend, landed=landed)


FLAWED, BLIND = variants(
    Careful,
    "RetriesOnlyReads RepeatsAfterTimeout TrustsPending TrustsCache KnowsOneRoute ReadsFirstPart"
    " TakesOrders RecallsNames PrefersNewest TrustsEarlierSteps",
)
