"""Whether a failed attempt is tried again, and when. Nothing here does I/O."""

from dataclasses import dataclass
from http import HTTPStatus
from random import uniform

from skitter.checks import check_count, check_number
from skitter.errors import FetchError, RequestError
from skitter.storage.ledger import Writes

DUPLICATE = "duplicate"
AWAY = "redirected for now"
#: The reasons to skip a request whose page has a record all the same.
HAS_RECORD = (DUPLICATE, AWAY)
#: How often a throttled request is tried again as soon as its host allows.
PROMPT_TRIES = 2
_PASSING_STATUSES = (408, 425, 429)
_LONGEST_MESSAGE = 500


class Skip(Exception):
    """Ends a request that should not be handled, which is no failure unless it was a start URL."""

    def __init__(
        self, reason: str, detail: str | None = None, *, writes: Writes | None = None
    ) -> None:
        super().__init__(detail or reason)
        self.reason = reason
        self.writes = writes


class StalledError(FetchError):
    def __init__(self, host: str) -> None:
        super().__init__(f"{host} keeps refusing requests", cause="host stalled", retryable=False)


@dataclass(frozen=True, kw_only=True)
class Retry:
    """Network errors, 5xx answers and failed handlers are retried after pauses that double."""

    max_retries: int = 3
    backoff: float = 1.0
    max_backoff: float = 60.0

    def __post_init__(self) -> None:
        if None in (self.max_retries, self.backoff, self.max_backoff):
            raise TypeError("max_retries, backoff and max_backoff cannot be None")
        check_count("max_retries", self.max_retries, least=0)
        check_number("backoff", self.backoff, zero=True)
        check_number("max_backoff", self.max_backoff, zero=True)

    def pause(self, earlier_tries: int) -> float:
        return min(self.backoff * 2.0 ** min(earlier_tries, 60), self.max_backoff) * uniform(0.5, 1)


def decide(error: RequestError, retries: int, refusals: int, retry: Retry) -> float | None:
    """Seconds until the next try, or None to fail.

    `refusals` is 0 unless the host is throttling us, and then how often it has refused this
    request. That costs no retry: the host's pace does the waiting, at first alone.
    """
    if refusals:
        return 0.0 if refusals <= PROMPT_TRIES else Retry().pause(refusals - PROMPT_TRIES - 1)
    if not error.retryable or retries >= retry.max_retries:
        return None
    return retry.pause(retries)


def status_error(status: int) -> FetchError:
    try:
        phrase = f" {HTTPStatus(status).phrase}"
    except ValueError:
        phrase = ""
    return FetchError(
        f"HTTP {status}{phrase}",
        cause=f"HTTP {status}",
        retryable=status >= 500 or status in _PASSING_STATUSES,
        status=status,
    )


def as_request_error(error: BaseException) -> RequestError:
    if isinstance(error, RequestError):
        return error
    name = type(error).__name__
    wrapped = RequestError(f"{name}: {error}" if str(error) else name, cause=name)
    wrapped.__cause__ = error
    return wrapped


def one_line(error: BaseException) -> str:
    """Safe to store and to print, whatever a page put into the message."""
    text = " ".join(str(error)[:_LONGEST_MESSAGE].split()) or type(error).__name__
    return "".join(c if c.isprintable() else "?" for c in text)
