"""What an endpoint needs of a provider's SDK."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

from envrig.chat import refusals
from envrig.chat.faults import ContextOverflow, EndpointUnavailable, RateLimited, RequestRefused
from envrig.chat.reply import Message, Reply
from envrig.errors import Fault

F = TypeVar("F", bound=Fault)

_ABOUT_THE_REQUEST = (400, 413, 422)


class Api(ABC):
    """One provider's API. It translates requests and replies, and turns errors into faults.

    Attributes:
        retries: How often its SDK repeats a request after a 429, a 5xx or a lost connection.
    """

    def __init__(self, url: str, retries: int) -> None:
        self.retries = retries
        parts = urlsplit(url)
        # Faults name the endpoint, and must not show a password that its URL holds.
        self._url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    @abstractmethod
    async def complete(self, request: Message) -> tuple[Reply, int | None]:
        """Takes a request of Chat Completions. Gives the reply, and its tokens if they are told."""

    @abstractmethod
    async def close(self) -> None: ...

    def fault(self, problem: str, kind: type[F]) -> F:
        return kind("policy", f"{self._url} {problem}")

    def _unreachable(self, error: Exception) -> Fault:
        cause = str(error) or type(error).__name__
        return self.fault(f"cannot be reached: {cause}", EndpointUnavailable)

    def _unexpected(self, wanted: str) -> Fault:
        return self.fault(f"did not answer with {wanted}", EndpointUnavailable)

    def _ended_with(self, reason: object) -> Fault:
        """The provider stopped this one reply, as a content filter does."""
        return self.fault(f"ended its reply with {reason!r}", Fault)

    def _failure(self, status: int, body: Any, headers: Mapping[str, str]) -> Fault:
        words, problem = str(body), f"failed with {status}: {refusals.explanation(body)[:400]}"
        # Most 429s speak of tokens and limits. Only a request that can never fit is an overflow.
        may_overflow = status != 429 or "too large" in words
        if status == 413 or (may_overflow and refusals.is_overflow(words)):
            return self.fault(problem, ContextOverflow)
        if status in _ABOUT_THE_REQUEST:
            return self.fault(problem, RequestRefused)
        if status == 429 and (seconds := refusals.quota_wait(words, headers)) is not None:
            limited = self.fault(problem, RateLimited)
            limited.seconds = seconds
            return limited
        return self.fault(problem, EndpointUnavailable)

    def _raise_any_error_in(self, body: Any) -> None:
        """A gateway that has already sent its 200 can report an error only in the body."""
        if isinstance(body, dict) and (error := body.get("error")):
            code = error.get("code") if isinstance(error, dict) else None
            raise self._failure(code if isinstance(code, int) else 400, error, {})
