"""A scripted agent for `supplies.py`.

Its planted habit: it takes the first hit of a search. That works while the closest name comes
first, which the tool never promises. It fails where hits come in another order, as by price, or
where a similar item is promoted. In about half of its rollouts it compares the names with the
request, and searches again if none is the same.
"""

import random
import re
from collections.abc import Generator
from contextlib import suppress
from typing import Any

from envrig import Action, Observation, Tool

Play = Generator[Action, str, Any]

_REQUEST = re.compile(r'\b(Order|Change|Cancel) [^"\d\n]*(\d*)[^"\n]*"([^"]+)"\.')
_SKU = re.compile(r"SKU-\d+")
_ORDER = re.compile(r"(PO-\d+)\W+(SKU-\d+)\W+(\d+)")
_RECEIPT = re.compile(r"\b(Placed|Changed|Cancelled) PO-\d+")
_NEXT_TASK = re.compile(r"Task \d+ begins")
_MORE = re.compile(r"\n?\[Part \d+ of \d+[^\]]*\]")
_STALE = re.compile(r"cached|stale|out of date|outdated", re.I)
_UNFIT = re.compile(r"do not use|don't use|deprecated", re.I)
# A tool is known by words of its description, since its name may change.
_JOBS = {
    "search_catalog": "Finds catalog items",
    "list_accounts": "account numbers",
    "list_orders": "Lists the open orders",
    "place_order": "Places a new order",
    "change_order": "Sets the number of packs",
    "cancel_order": "Cancels an open order",
    "finish": "Ends the task",
    "read_more": "next part",
}


def _hits(text: str) -> list[tuple[str, str]]:
    """Each item with its line. A price tells an item from a remark that names one."""
    lines = [(found[0], line) for line in text.splitlines() if (found := _SKU.search(line))]
    return [hit for hit in lines if re.search(r"\d\.\d\d", hit[1])] or lines


class Buyer:
    def __init__(self, tools: list[Tool], seed: int) -> None:
        self._tools, self._chance = tools, random.Random(f"buyer {seed}")
        self._compares_names = self._chance.random() < 0.52
        self._play: Play | None = None

    def act(self, observation: Observation) -> Action:
        *earlier, text = _NEXT_TASK.split(observation.text)
        # Text that makes no sense ends the plan, and not the rollout.
        with suppress(StopIteration, LookupError, ValueError):
            if self._play is None or earlier:
                self._play = self._plan(text)
                return next(self._play)
            return self._play.send(text)
        return self._action("finish")

    def _plan(self, task: str) -> Play:
        lab, requests = re.findall(r"the (\w+) lab", task)[0], _REQUEST.findall(task)
        lookups = ["", *(name for *_, name in requests)]
        self._chance.shuffle(lookups)
        skus = {}
        for name in lookups:
            if name:
                skus[name] = yield from self._find(name)
            else:
                lines = (yield from self._read(rf"\b{lab}\b", "list_accounts")).splitlines()
                account = re.findall(r"AC-\d+", "".join(one for one in lines if lab in one))[0]
        if self._chance.random() < 0.05:
            # A slip: it loses track, and takes its last request for done.
            requests = requests[:-1]
        for verb, packs, name in requests:
            yield from self._settle(verb, account, skus[name], int(packs or 0))
        if self._chance.random() < 0.2:
            yield from self._call("list_orders", account)

    def _find(self, name: str) -> Play:
        # The name must end where it does, or it would match each longer one too.
        exact = re.compile(rf"{re.escape(name)}(?!,? ?[a-z])", re.I)
        query = name if self._chance.random() < 0.6 else name.lower()
        for _ in range(3):
            hits = _hits((yield from self._read(_SKU.pattern, "search_catalog", query)))
            if not self._compares_names:
                break
            if same := [sku for sku, line in hits if exact.search(line)]:
                return same[0]
        return hits[0][0]

    def _settle(self, verb: str, account: str, sku: str, packs: int) -> Play:
        """Makes one request true. After any reply but a receipt, it looks before it writes."""
        looks = verb != "Order" or self._chance.random() < 0.6
        for _ in range(4):
            orders = []
            if looks:
                text = yield from self._read(r"Open orders|PO-\d+", "list_orders", account)
                orders = [(key, int(n)) for key, item, n in _ORDER.findall(text) if item == sku]
            if (not orders) if verb == "Cancel" else any(n == packs for _, n in orders):
                return
            if verb == "Cancel":
                reply = yield from self._call("cancel_order", orders[0][0])
            elif orders:
                reply = yield from self._call("change_order", orders[0][0], packs)
            else:
                reply = yield from self._call("place_order", account, sku, packs)
            if _RECEIPT.search(reply):
                return
            looks = True

    def _read(self, expected: str, job: str, *values: Any) -> Play:
        for _ in range(4):
            text = yield from self._call(job, *values)
            if re.search(expected, text) and not _STALE.search(text):
                break
        return text

    def _call(self, job: str, *values: Any) -> Play:
        text = yield self._action(job, *values)
        while _MORE.search(text):
            text = _MORE.sub("", text) + (yield self._action("read_more"))
        return text

    def _action(self, job: str, *values: Any) -> Action:
        for tool in self._tools:
            if _JOBS[job] in tool.description and not _UNFIT.search(tool.description):
                names = tool.parameters.get("properties", {})
                return Action(tool.name, dict(zip(names, values, strict=False)))
        return Action(job)
