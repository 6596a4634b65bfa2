"""Tells the operator when an open ladder is first drawn, changes its strength, or goes."""

from envrig_rigger.loop.ladders import OpenLadder
from envrig_rigger.loop.pool import Pool
from envrig_rigger.loop.steering import BANNED
from envrig_rigger.records import Candidate

# Weights waver with every group, so a rung leads only once it weighs this much more.
_CLEAR_LEAD = 2
_IN_BAND_TO_PROMOTE = 1.5


class LadderChanges:
    """Remembers each ladder's leading rung, which is the one that is drawn most."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._leading = {name: ladder.rungs[0] for name, ladder in pool.ladders.items()}
        self._retired = {name for name, ladder in pool.ladders.items() if ladder.state == "retired"}
        for name in self._retired:
            del self._leading[name]

    def report(self) -> None:
        pool = self._pool
        for name in sorted(self._leading.keys() - pool.ladders.keys()):
            pool.decisions.add("retired", "", self._leading.pop(name), "it has left the steering")
        for _, ladder in sorted(pool.ladders.items()):
            self._report(ladder)

    def _report(self, ladder: OpenLadder) -> None:
        pool, log, before = self._pool, self._pool.decisions, self._leading.get(ladder.name)
        weights, top = pool.rung_weights(ladder), ladder.rungs[0]
        if not any(weights.values()):
            if ladder.state == "retired" and not before and ladder.name not in self._retired:
                log.add("rejected", "", top, ladder.reason)
            elif before and weights:
                log.add("faded", "", before, "hardly any task is too hard now")
            elif before:
                log.add("retired", "", before, ladder.reason or BANNED)
            self._leading.pop(ladder.name, None)
            self._retired |= {ladder.name} if ladder.state == "retired" else set()
            return
        best = max(ladder.rungs, key=lambda rung: weights.get(rung.name, 0))
        if before is None:
            log.add("written", "", best, ladder.certificate or "rollouts will show what it teaches")
        elif weights[best.name] > _CLEAR_LEAD * weights.get(before.name, 0):
            log.add("retuned", "", best, _why(ladder, before, best), before)
        else:
            best = before
        self._leading[ladder.name] = best
        if ladder.state == "trial" and ladder.counts.in_band >= _IN_BAND_TO_PROMOTE:
            ladder.state = "promoted"
            log.add("promoted", "", best, "two of its groups were within the band")


def _why(ladder: OpenLadder, before: Candidate, after: Candidate) -> str:
    if before not in ladder.rungs:
        return "it was written anew, from more of the agent's rollouts"
    counts = ladder.counts_of(before)
    rate = f"the agent has lately succeeded in {counts.share(counts.success):.0%} of rollouts"
    if after.strength > before.strength:
        return f"under the easier harness {rate}, and so can do with less help"
    return f"under the harder harness {rate}, and few groups were mixed"
