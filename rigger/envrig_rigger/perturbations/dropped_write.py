"""`dropped-write`: a write is said to be pending, and may never happen."""

from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.lost_reply import LostReply

_DETAIL = "The request was received, but it is not confirmed."


class DroppedWrite(LostReply):
    """A lost reply that reads like a success, and so tempts an agent to go on."""

    name = "dropped-write"
    weaknesses = ("assumes-success",)
    description = (
        'A write answers "pending", and half of the time nothing happened. '
        "A careful agent reads back, and repeats it only if needed."
    )
    trouble = "is only pending"
    tests_repeating = False

    def answer(self, route: Route) -> str:
        return self.in_form(route, f"Status: pending. {_DETAIL}", status="pending", detail=_DETAIL)
