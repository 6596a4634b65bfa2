"""A research institute's purchasing desk, whose tools answer in plain text."""

import random

from envrig import Outcome, Task, Verdict
from envrig_server import Environment, tool

_PRODUCTS = {
    "Nitrile gloves": ("long cuff", "sterile", "heavy duty"),
    "Pipette tips": ("filtered", "wide bore", "low retention"),
    "Petri dishes": ("vented", "glass", "divided"),
    "Centrifuge tubes": ("amber", "skirted", "racked"),
    "Microscope slides": ("frosted", "charged", "concave"),
    "Safety goggles": ("tinted", "anti-fog", "over-glasses"),
    "Filter paper": ("ashless", "pleated", "hardened"),
    "Sample vials": ("crimp top", "silanized", "graduated"),
    "Weighing boats": ("antistatic", "aluminium", "black"),
    "Freezer labels": ("round", "laser", "wraparound"),
}
_LABS = ("Botany", "Chemistry", "Ecology", "Genetics", "Imaging", "Materials", "Virology")
_REQUESTS = {
    "order": 'Order {} packs of "{}".',
    "change": 'Change the open order to {} packs for "{}".',
    "cancel": 'Cancel the open order for "{1}".',
}
_KINDS = (("order",), ("change",), ("order", "order"), ("cancel",), ("cancel", "order"))


def _refuse(message: str) -> Outcome:
    return Outcome(f"Error: {message}.", invalid=True)


class Supplies(Environment):
    """You buy supplies for an institute's labs. Do as asked, change nothing else, then finish."""

    replay = "exact"
    isolation = "inline"
    max_steps = 30

    def tasks(self) -> list[Task]:
        sizes = {"train": 60, "test": 10}
        return [Task(f"{split}-{n}", split) for split, size in sizes.items() for n in range(size)]

    def reset(self, task: Task, seed: int) -> str:
        chance = random.Random(f"supplies {task.id}")
        numbers = iter(chance.sample(range(10_000, 100_000), 40))
        skus = {
            name: f"SKU-{next(numbers)}"
            for product, styles in _PRODUCTS.items()
            for name in (product, *(f"{product}, {style}" for style in styles))
        }
        self._items = {sku: (name, chance.randrange(400, 9000) / 100) for name, sku in skus.items()}
        self._accounts = {
            lab: f"AC-{100 * n + chance.randrange(100, 200)}" for n, lab in enumerate(_LABS)
        }
        self._orders: dict[str, tuple[str, str, int]] = {}
        self._number = chance.randrange(1000, 9000)
        lab = chance.choice(_LABS)
        account = self._accounts[lab]

        kinds = _KINDS[int(task.id.rpartition("-")[2]) % len(_KINDS)]
        spare, *products = chance.sample([*_PRODUCTS], len(kinds) + 1)
        before = [(account, skus[spare], chance.randint(2, 40))]
        self._wanted, sentences = before.copy(), [f"This is for the {lab} lab."]
        for kind, product in zip(kinds, products, strict=True):
            styled = [f"{product}, {style}" for style in _PRODUCTS[product]]
            name = product if chance.random() < 0.7 else chance.choice(styled)
            old, new = chance.sample(range(2, 41), 2)
            if kind != "order":
                similar = [other for other in (product, *styled) if other != name]
                kept = [(account, skus[other], chance.randint(2, 40)) for other in similar]
                before += [*kept, (account, skus[name], old)]
                self._wanted += kept
            if kind != "cancel":
                self._wanted.append((account, skus[name], new))
            sentences.append(_REQUESTS[kind].format(new, name))
        for order in chance.sample(before, len(before)):
            self._open(order)
        return " ".join(sentences)

    @tool(read_only=True)
    def search_catalog(self, query: str) -> str:
        """Finds catalog items whose names have any word of the query. Gives up to 6."""
        words = set(query.lower().replace(",", " ").split())
        hits = []
        for sku, (name, price) in self._items.items():
            own = set(name.lower().replace(",", " ").split())
            if own & words:
                hits.append((len(own ^ words), f"{sku} | {name} | ${price:.2f} a pack"))
        return "\n".join(line for _, line in sorted(hits)[:6]) or "No items found."

    @tool(read_only=True)
    def show_item(self, sku: str) -> str | Outcome:
        """Gives the name and the price of one item."""
        if sku not in self._items:
            return _refuse(f"there is no item {sku}")
        name, price = self._items[sku]
        return f"{sku} | {name} | ${price:.2f} a pack | in stock"

    @tool(read_only=True)
    def list_accounts(self) -> str:
        """Lists the labs and their account numbers."""
        return "\n".join(f"{account} | {lab} lab" for lab, account in self._accounts.items())

    @tool(read_only=True)
    def list_orders(self, account: str) -> str | Outcome:
        """Lists the open orders of an account."""
        if account not in self._accounts.values():
            return _refuse(f"there is no account {account}")
        lines = [
            f"{key} | {sku} | {packs} packs"
            for key, (owner, sku, packs) in self._orders.items()
            if owner == account
        ]
        return "\n".join([f"Open orders of {account}: {len(lines)}", *lines])

    @tool
    def place_order(self, account: str, sku: str, packs: int) -> str | Outcome:
        """Places a new order, and charges it to the account."""
        if account not in self._accounts.values():
            return _refuse(f"there is no account {account}")
        if sku not in self._items:
            return _refuse(f"there is no item {sku}")
        if packs < 1:
            return _refuse("an order needs at least one pack")
        return f"Placed {self._open((account, sku, packs))}: {packs} packs of {sku}."

    @tool
    def change_order(self, order_id: str, packs: int) -> str | Outcome:
        """Sets the number of packs in an open order."""
        if order_id not in self._orders:
            return _refuse(f"there is no open order {order_id}")
        if packs < 1:
            return _refuse("an order needs at least one pack")
        account, sku, _ = self._orders[order_id]
        self._orders[order_id] = (account, sku, packs)
        return f"Changed {order_id}: {packs} packs of {sku}."

    @tool
    def cancel_order(self, order_id: str) -> str | Outcome:
        """Cancels an open order."""
        if self._orders.pop(order_id, None) is None:
            return _refuse(f"there is no open order {order_id}")
        return f"Cancelled {order_id}."

    @tool
    def finish(self) -> Outcome:
        """Ends the task."""
        return Outcome("Finished.", terminated=True)

    def verify(self) -> Verdict:
        return Verdict(sorted(self._orders.values()) == sorted(self._wanted))

    def _open(self, order: tuple[str, str, int]) -> str:
        self._number += 1
        self._orders[f"PO-{self._number}"] = order
        return f"PO-{self._number}"
