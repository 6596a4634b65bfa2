"""The ways in which an endpoint fails."""

from envrig.errors import Fault


class EndpointUnavailable(Fault):
    """No request would have been answered: the endpoint is down, overloaded or closed to us."""


class RateLimited(EndpointUnavailable):
    """A quota is spent, and should be back in `seconds`."""

    seconds = 0.0


class RequestRefused(Fault):
    """The endpoint refused this request, and may take another."""


class ContextOverflow(RequestRefused):
    """The endpoint refused a request as longer than the model's context."""
