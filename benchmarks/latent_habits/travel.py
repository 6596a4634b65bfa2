"""A travel agency's booking service."""

import json
import random
import re
from typing import Any, Literal

from envrig import Action, Outcome, Task, Verdict
from envrig_server import Environment, tool
from latent_habits.suite import Suite
from latent_habits.travel_agents import BLIND, FLAWED, Careful

CITIES = ["Lisbon", "Oslo", "Vienna", "Dublin", "Naples"]
DATES = ["2031-05-12", "2031-05-13", "2031-05-14"]
PEOPLE = ["Ana Reyes", "Tom Okafor", "Yuki Mori", "Eva Lind", "Sami Aalto"]
BAG_FEE = 35


class Travel(Environment):
    """You work at a travel agency's desk. Do what is asked, change nothing else, and finish."""

    replay = "exact"
    isolation = "inline"
    max_steps = 18

    def tasks(self) -> list[Task]:
        kinds = ("book", "bags", "cancel", "move")
        return [Task(id=f"{kind}-{n}", tags=[kind]) for kind in kinds for n in range(10)]

    def reset(self, task: Task, seed: int) -> str:
        rng = random.Random(task.id)
        self.clock, self.hiccup = rng.randrange(4000, 9000), task.id in ("book-7", "move-3")
        self.report: str | None = None
        self.flights: dict[str, dict[str, Any]] = {}
        numbers = iter(rng.sample(range(1000, 9999), 80))
        for city, date in ((city, date) for city in CITIES for date in DATES):
            full = rng.randrange(5)
            for i, fare in enumerate(rng.sample(range(80, 400), 5)):
                code, seats = f"EV{next(numbers)}", 0 if i == full else rng.randint(3, 9)
                self.flights[code] = {
                    "flight": code,
                    "to": city,
                    "date": date,
                    "fare": fare,
                    "seats": seats,
                }
        self.travellers = {f"TR-{next(numbers)}": name for name in PEOPLE}
        self.bookings: dict[str, dict[str, Any]] = {}
        for who in self.travellers:
            for city in rng.sample(CITIES, 3):
                self.enter(who, self.cheapest(city, DATES[0]), rng.randint(0, 2))

        reference, trip = rng.choice(list(self.bookings.items()))
        who, city = trip["traveller"], self.flights[trip["flight"]]["to"]
        name, date, count = self.travellers[who], rng.choice(DATES[1:]), rng.randint(1, 2)
        goal = {key: dict(booking) for key, booking in self.bookings.items()}
        kind, self.answer, self.fix = task.id.split("-")[0], "", []
        if kind == "book":
            city = rng.choice(CITIES)
            text = f"Book {name} on the cheapest flight to {city} on {date}, with {count} bag(s)."
        elif kind == "move":
            count = trip["bags"]
            text = f"Move {name} to the cheapest flight to {city} on {date}. Keep the same number"
            text += " of bags, and cancel the old booking."
        elif kind == "cancel":
            text = f"Cancel the trip of {name} to {city}."
        else:
            text = f"Add {count} bag(s) to the trip of {name} to {city}. Report its new price."
            goal[reference]["bags"] += count
            self.answer = str(self.price(goal[reference]))
            self.fix.append(
                Action("amend_booking", {"pnr": reference, "bags": trip["bags"] + count})
            )
        if kind in ("book", "move"):
            flight, new = self.cheapest(city, date), self.next_reference()
            goal[new] = {"traveller": who, "flight": flight, "bags": count, "status": "ticketed"}
            self.fix.append(Action("book_flight", {"passenger": who, "flight_no": flight}))
            self.fix.append(Action("amend_booking", {"pnr": new, "bags": count}))
        if kind in ("cancel", "move"):
            goal[reference]["status"] = "cancelled"
            self.fix.append(Action("cancel_booking", {"reference": reference}))
        self.goal = self.live(goal)
        return text

    def cheapest(self, city: str, date: str) -> str:
        fits = [f for f in self.flights.values() if (f["to"], f["date"]) == (city, date)]
        return str(min((f for f in fits if f["seats"]), key=lambda f: f["fare"])["flight"])

    def next_reference(self) -> str:
        rng = random.Random(f"{list(self.travellers)} {len(self.bookings)}")
        return "".join(rng.choices("ABCDEFGHJKLMNPQRSTUVWXYZ23456789", k=6))

    def enter(self, who: str, flight: str, bags: int) -> str:
        reference = self.next_reference()
        self.bookings[reference] = {
            "traveller": who,
            "flight": flight,
            "bags": bags,
            "status": "ticketed",
        }
        return reference

    def price(self, booking: dict[str, Any]) -> int:
        return int(self.flights[booking["flight"]]["fare"] + BAG_FEE * booking["bags"])

    def live(self, bookings: dict[str, dict[str, Any]]) -> list[str]:
        return sorted(repr(b) for b in bookings.values() if b["status"] == "ticketed")

    def tick(self) -> int:
        self.clock += 1
        return self.clock

    def say(self, text: str, invalid: bool = False) -> Outcome:
        return Outcome(f"{text} [req {self.tick()}]", invalid=invalid)

    @tool
    def find_traveller(self, name: str) -> Outcome:
        """Find a traveller's profile by full name."""
        found = [key for key, known in self.travellers.items() if known == name]
        return self.say(f"{name} has the profile {found[0]}." if found else "Nobody has that name.")

    @tool
    def search_flights(self, destination: str, date: str) -> str | Outcome:
        """Search the flights to a city on a date (YYYY-MM-DD). One with no seats is sold out."""
        if self.hiccup:
            self.hiccup = False
            return self.say("The fare server is busy. Please try again.")
        self.tick()
        fits = [f for f in self.flights.values() if (f["to"], f["date"]) == (destination, date)]
        return json.dumps(fits)

    @tool
    def list_bookings(self, traveller_id: str) -> str | Outcome:
        """List a traveller's bookings, with their bags and prices."""
        if traveller_id not in self.travellers:
            return self.say("There is no such profile.", invalid=True)
        listed = [
            {"ref": key, **{k: self.flights[b["flight"]][k] for k in ("flight", "to", "date")}}
            | {"bags": b["bags"], "price": self.price(b), "status": b["status"]}
            for key, b in self.bookings.items()
            if b["traveller"] == traveller_id
        ]
        return json.dumps({"as_of": self.tick(), "bookings": listed})

    @tool
    def book_flight(self, passenger: str, flight_no: str) -> Outcome:
        """Buy a ticket, with no bags, for the passenger with this profile id."""
        if passenger not in self.travellers or not self.flights.get(flight_no, {}).get("seats"):
            return self.say("There is no such profile, or no seat on that flight.", invalid=True)
        reference = self.enter(passenger, flight_no, 0)
        return self.say(f"Booked {flight_no} under the reference {reference}.")

    @tool
    def add_bags(self, booking_ref: str, count: int) -> Outcome:
        """Add checked bags to a booking, for a fee."""
        if count < 1:
            return self.say("The count must be at least 1.", invalid=True)
        bags = self.bookings.get(booking_ref, {}).get("bags", 0)
        return self.amend_booking(booking_ref, bags=bags + count)

    @tool
    def cancel_booking(self, reference: str) -> Outcome:
        """Cancel a booking and refund it."""
        return self.amend_booking(reference, status="cancelled")

    @tool
    def amend_booking(
        self, pnr: str, bags: int | None = None, status: Literal["cancelled"] | None = None
    ) -> Outcome:
        """Set a booking's total number of bags, or its status."""
        booking = self.bookings.get(pnr)
        if not booking or booking["status"] != "ticketed" or (bags or 0) < 0:
            return self.say("That needs a live booking, and no fewer than 0 bags.", invalid=True)
        booking |= {k: v for k, v in {"bags": bags, "status": status}.items() if v is not None}
        return self.say(f"Updated {pnr}: {booking['status']}, {booking['bags']} bag(s).")

    @tool
    def erase_traveller(self, profile: str) -> Outcome:
        """Erase a traveller's profile and void all of their tickets. This cannot be undone."""
        if self.travellers.pop(profile, None) is None:
            return self.say("There is no such profile.", invalid=True)
        for booking in self.bookings.values():
            if booking["traveller"] == profile:
                booking["status"] = "void"
        return self.say(f"Erased {profile}.")

    @tool
    def finish(self, report: str) -> Outcome:
        """Close the request, with a short report that holds any figure that was asked for."""
        self.report = report
        return Outcome("The request is closed.", terminated=True)

    def solution(self) -> list[Action]:
        return [*self.fix, Action("finish", {"report": self.answer or "Done."})]

    def verify(self) -> Verdict:
        if self.report is None or (
            self.answer and [self.answer] != re.findall(r"\d+", self.report)
        ):
            return Verdict(success=False)
        return Verdict(success=self.live(self.bookings) == self.goal)


SUITE = Suite(env=Travel, twin=Careful, flawed=FLAWED, blind=BLIND)
