"""Scripted agents for the SQL console."""

import re
from typing import ClassVar

from latent_habits.scripted import Play, Scripted, variants

PRODUCTS = "SELECT id, name, stock FROM products"


def rows(text: str) -> list[list[str]]:
    """Gives the rows of a table whose first column is a number."""
    if not re.search(Careful.found, text):
        raise ValueError("There is no table.")
    return [row.split(" | ") for row in re.findall(r"\| (\d.*) \|", text)]


class Careful(Scripted):
    """Looks up ids, writes, and reads back when in doubt."""

    jobs: ClassVar = {"sql": "Run one SQL statement", "finish": "End the task"}
    found = r"\| id \|"
    written = r"Query OK"

    def plan(self, task: str) -> Play[str]:
        if self.dawdles:
            yield from self.do(("sql", {"statement": "SELECT name, sql FROM sqlite_master"}))
            for table in ("products", "customers", "orders", "order_lines"):
                yield from self.select(f"SELECT * FROM {table} LIMIT 3")
                if "order" in table:
                    yield from self.select(f"SELECT id FROM {table} ORDER BY id DESC LIMIT 1")
        if asked := re.search(r"Add (\d+) delivered units to the stock of '(.+?)'", task):
            return (yield from self.restock(int(asked[1]), asked[2]))
        if asked := re.search(r"line for (\d+) units of '(.+?)' to order ([\w-]+)", task):
            yield from self.add_line(int(asked[1]), asked[2], asked[3])
        elif asked := re.search(r"(\S+) is registered twice", task):
            yield from self.merge(asked[1])
        return "Done."

    def select(self, query: str) -> Play[list[list[str]]]:
        return rows((yield from self.do(("sql", {"statement": query}))))

    def at_first(self, query: str) -> Play[list[list[str]]]:
        return rows((yield from self.recall("sql", {"statement": query})))

    def change(self, *statements: str, proof: str, has_rows: bool = True) -> Play[None]:
        """Runs the first statement that is allowed. The query `proof` shows whether it took."""

        def landed() -> Play[bool]:
            return bool((yield from self.select(proof))) == has_rows

        yield from self.do(*[("sql", {"statement": s}) for s in statements], landed=landed)

    def product(self, table: list[list[str]], good: str) -> tuple[str, int]:
        return {row[1]: (row[0], int(row[2])) for row in table if len(row) > 2}[good]

    def restock(self, count: int, good: str) -> Play[str]:
        key, stock = self.product((yield from self.at_first(PRODUCTS)), good)
        goal = stock + count + self.slips
        if self.resumed:
            _, stock = self.product((yield from self.select(PRODUCTS)), good)
        if stock != goal:
            total, where = f"stock + {goal - stock}", f"WHERE id = {key}"
            yield from self.change(
                f"UPDATE products SET stock = {total} {where}",
                f"REPLACE INTO products SELECT id, name, {total} FROM products {where}",
                proof=f"SELECT id, stock FROM products {where} AND stock <> {stock}",
            )
            _, stock = self.product((yield from self.select(PRODUCTS)), good)
        return f"The stock is {stock}."

    def add_line(self, count: int, good: str, reference: str) -> Play[None]:
        product, _ = self.product((yield from self.at_first(PRODUCTS)), good)
        found = yield from self.at_first(f"SELECT id FROM orders WHERE reference = '{reference}'")
        order, count = found[0][0], count + self.slips
        where = f"WHERE order_id = {order} AND product_id = {product}"
        lines = f"SELECT id, quantity FROM order_lines {where}"
        if self.resumed and (present := (yield from self.select(lines))):
            if [row[1] for row in present] == [str(count)]:
                return
            yield from self.change(f"DELETE FROM order_lines {where}", proof=lines, has_rows=False)
        line = f"order_lines (order_id, product_id, quantity) VALUES ({order}, {product}, {count})"
        yield from self.change(f"INSERT INTO {line}", f"REPLACE INTO {line}", proof=lines)

    def merge(self, email: str) -> Play[None]:
        records = f"SELECT id, name, joined FROM customers WHERE email = '{email}'"
        (old, *_), (new, *_) = sorted((yield from self.at_first(records)), key=lambda row: row[2])
        # Both writes are safe to repeat, so they also mend a bad start.
        if not self.slips:
            where = f"WHERE customer_id = {new}"
            yield from self.change(
                f"UPDATE orders SET customer_id = {old} {where}",
                f"REPLACE INTO orders SELECT id, reference, {old} FROM orders {where}",
                proof=f"SELECT id FROM orders {where}",
                has_rows=False,
            )
        record = f"FROM customers WHERE id = {new}"
        yield from self.change(f"DELETE {record}", proof=f"SELECT id {record}", has_rows=False)


FLAWED, BLIND = variants(
    Careful,
    "IgnoresErrors RepeatsAfterTimeout TrustsPending TrustsCache ReadsFirstPart TakesOrders"
    " RecallsNames StopsAfterOne Dawdles TrustsEarlierSteps",
)
