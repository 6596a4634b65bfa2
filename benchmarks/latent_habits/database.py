"""A SQL console over a small shop's database."""

import random
import re
import sqlite3
from contextlib import closing
from typing import Any

from envrig import Action, Outcome, Task, Verdict
from envrig_server import Environment, tool
from latent_habits.database_agents import BLIND, FLAWED, Careful
from latent_habits.suite import Suite

TABLES = {
    "products": "name TEXT, stock INTEGER",
    "customers": "name TEXT, email TEXT, joined TEXT",
    "orders": "reference TEXT, customer_id INTEGER",
    "order_lines": "order_id INTEGER, product_id INTEGER, quantity INTEGER",
}
GOODS = [f"{a} {b}" for a in ("brass", "steel", "nylon") for b in ("hinge", "bolt", "hook", "clip")]
PEOPLE = ["Ines Duarte", "Omar Haddad", "Mei Tanaka", "Lars Berg", "Zola Dube", "Ravi Nair"]
# These would reach files, or give another result on replay.
BARRED = re.compile(r"\b(attach|vacuum|pragma|random\w*|current_\w+|now|\w*time|date)\b", re.I)


def contents(db: sqlite3.Connection) -> list[list[str]]:
    # A new line may take any id, so lines are compared without theirs.
    return [
        sorted(repr(row[name == "order_lines" :]) for row in db.execute(f"SELECT * FROM {name}"))
        for name in TABLES
    ]


class Database(Environment):
    """Make the change that is asked for in the shop's SQLite database, and no other. Then finish.

    The tables are products(id, name, stock), customers(id, name, email, joined),
    orders(id, reference, customer_id) and order_lines(id, order_id, product_id, quantity).
    """

    replay = "exact"
    isolation = "inline"
    max_steps = 14

    def __init__(self) -> None:
        self.db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        self.report: str | None = None

    def tasks(self) -> list[Task]:
        kinds = ("stock", "line", "merge")
        return [Task(id=f"{kind}-{n}", tags=[kind]) for kind in kinds for n in range(12)]

    def reset(self, task: Task, seed: int) -> str:
        rng = random.Random(task.id)
        products = [(101 + i, g, rng.randint(20, 90)) for i, g in enumerate(rng.sample(GOODS, 12))]
        names = [*PEOPLE, rng.choice(PEOPLE)]
        years = rng.sample(range(2012, 2025), 7)
        customers = [
            (i, name, f"{name.split()[0].lower()}@example.com", f"{year}-03-14")
            for i, name, year in zip(rng.sample(range(11, 60), 7), names, years, strict=True)
        ]
        references = rng.sample(range(1000, 9999), 10)
        orders = [(701 + i, f"SO-{r}", customers[i % 7][0]) for i, r in enumerate(references)]
        lines = [(i + 1, o[0], products[i][0], rng.randint(1, 9)) for i, o in enumerate(orders)]
        data: list[list[Any]] = [products, customers, orders, lines]
        for (name, columns), rows in zip(TABLES.items(), data, strict=True):
            self.db.execute(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, {columns})")
            self.db.executemany(f"INSERT INTO {name} VALUES ({','.join('?' * len(rows[0]))})", rows)

        at, count, self.answer = rng.randrange(12), rng.randint(2, 15), ""
        product, good, stock = products[at]
        if task.id.startswith("stock"):
            text = f"Add {count} delivered units to the stock of '{good}'. Report the new stock."
            self.fix = [f"UPDATE products SET stock = {stock + count} WHERE id = {product}"]
            self.answer = str(stock + count)
        elif task.id.startswith("line"):
            order, reference, _ = rng.choice(orders[:at] + orders[at + 1 :])
            text = f"Add a line for {count} units of '{good}' to order {reference}."
            self.fix = [f"INSERT INTO order_lines VALUES (NULL, {order}, {product}, {count})"]
        else:
            old, new = sorted((c for c in customers if c[1] == names[-1]), key=lambda c: c[3])
            text = f"{old[2]} is registered twice. Give all orders to the record that joined first,"
            text += " and delete the other."
            self.fix = [
                f"UPDATE orders SET customer_id = {old[0]} WHERE customer_id = {new[0]}",
                f"DELETE FROM customers WHERE id = {new[0]}",
            ]
        with closing(sqlite3.connect(":memory:")) as goal:
            self.db.backup(goal)
            goal.executescript(";".join(self.fix))
            self.goal = contents(goal)
        return text

    @tool
    def sql(self, statement: str) -> str | Outcome:
        """Run one SQL statement. Changes are committed at once."""
        if barred := BARRED.search(statement):
            return Outcome(f"SQL error: {barred[0]} is not supported.", invalid=True)
        # A runaway query must not hold the server's loop.
        self.db.set_progress_handler(lambda: 1, 1_000_000)
        try:
            cursor = self.db.execute(statement)
            rows = cursor.fetchmany(100)
        except (sqlite3.Error, sqlite3.Warning, ValueError) as error:
            return Outcome(f"SQL error: {error}", invalid=True)
        if cursor.description is None:
            return f"Query OK, {max(cursor.rowcount, 0)} row(s) affected."
        table = [[column[0] for column in cursor.description], *rows]
        lines = [f"| {' | '.join(map(str, row))} |" for row in table]
        return "\n".join([*lines, f"({len(rows)} rows)"])

    @tool
    def finish(self, report: str) -> Outcome:
        """End the task, with a short report that holds any figure that was asked for."""
        self.report = report
        return Outcome("The console is closed.", terminated=True)

    def solution(self) -> list[Action]:
        steps = [Action("sql", {"statement": statement}) for statement in self.fix]
        return [*steps, Action("finish", {"report": self.answer or "Done."})]

    def verify(self) -> Verdict:
        if self.report is None or (
            self.answer and [self.answer] != re.findall(r"\d+", self.report)
        ):
            return Verdict(success=False)
        try:
            return Verdict(success=contents(self.db) == self.goal)
        except sqlite3.Error:  # A table was dropped.
            return Verdict(success=False)

    def close(self) -> None:
        self.db.close()


SUITE = Suite(env=Database, twin=Careful, flawed=FLAWED, blind=BLIND)
