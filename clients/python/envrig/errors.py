"""The errors that envrig raises."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Error(Exception):
    """The base of every envrig error."""


class Fault(Error):
    """A failure that is not the agent's doing. It has no score: drop the rollout.

    Attributes:
        kind: Where it arose: "environment", "verifier", "harness", "transport", "capacity" or
            "policy". More kinds may come.
        message: The cause, for people. Never show it to the agent.
        retryable: Nothing was harmed, and the same call may succeed later.
    """

    def __init__(self, kind: str, message: str, retryable: bool = False) -> None:
        super().__init__(kind, message, retryable)
        self.kind = kind
        self.message = message
        self.retryable = retryable

    def __str__(self) -> str:
        return printable(f"{self.kind} fault: {self.message}")


class RequestError(Error):
    """A request was refused, and changed nothing.

    Attributes:
        code: The name of a gRPC status, such as "NOT_FOUND".
        message: What was wrong with the request.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return printable(self.message)


class SetupError(Error):
    """Something cannot start as configured. The message says what to change."""


@contextlib.contextmanager
def from_extra(name: str, project: str = ".") -> Iterator[None]:
    """Goes around imports that only a pip extra provides, and names it if one of them fails."""
    try:
        yield
    except ModuleNotFoundError as error:
        fix = f"pip install '{project}[{name}]'"
        raise SetupError(f"{error.name} is missing, and comes with an extra: {fix}") from None


def printable(text: str) -> str:
    """With its control codes spelled out, so that a terminal shows them and does not obey them."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def suggest(word: str, known: Iterable[str]) -> str:
    """The likely fix for an unknown name: its nearest match, or else the names to choose from."""
    names = list(known)
    if close := difflib.get_close_matches(word[:200], names[:5000], n=1):
        return f"did you mean {close[0]!r}?"
    if not names:
        return "there are none"
    return "choose from " + ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")


def summarize(error: BaseException) -> str:
    """An exception of any type, as one line."""
    text = " ".join(str(error).split())
    if isinstance(error, Error):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
