"""Who is calling, and how much each may still ask for."""

import hashlib
import hmac
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from skitter.service.refusals import Refusal
from skitter.service.settings import OPERATOR, Limits, Settings

DAY = 86_400
_BURST_SECONDS = 2


def today() -> int:
    """Credits are counted by days in UTC."""
    return int(time.time() // DAY)


def out_of_credits(message: str = "today's credits are used up") -> Refusal:
    return Refusal(429, "NO_CREDITS", message, DAY - time.time() % DAY)


class Caller:
    def __init__(self, name: str, token: str, limits: Limits) -> None:
        self.name = name
        self.is_operator = name == OPERATOR
        self.digest = hashlib.sha256(token.encode()).digest()
        #: Derived, so that a webhook's receiver need not hold the token itself.
        self.webhook_secret = hmac.new(token.encode(), b"skitter webhooks", "sha256").hexdigest()
        #: Today's pages as storage last told them, and those that it has not been told of.
        self.stored_pages = self.new_pages = 0
        self._daily_pages = limits.daily_pages

    @property
    def credits(self) -> int:
        return max(0, self._daily_pages - self.stored_pages - self.new_pages)

    def check_credits(self) -> None:
        if not self.credits:
            raise out_of_credits()


class Callers:
    def __init__(self, settings: Settings) -> None:
        self.by_name = {
            name: Caller(name, token, settings.limits) for name, token in settings.tokens.items()
        }

    def identify(self, authorization: bytes) -> Caller:
        """Takes the same time whichever token it is, and however much of one."""
        scheme, _, token = authorization.partition(b" ")
        digest = hashlib.sha256(token.strip()).digest()
        found = [each for each in self.by_name.values() if hmac.compare_digest(each.digest, digest)]
        if not found or scheme.lower() != b"bearer":
            raise Refusal(401, "UNAUTHORIZED", "send a valid token as Authorization: Bearer TOKEN")
        return found[0]


class Turnstile:
    """Admits requests at each caller's rate, while there is room for them."""

    def __init__(self, limits: Limits) -> None:
        self.open = 0
        self._limits = limits
        self._held: Counter[Caller] = Counter()
        #: When each caller's requests so far will have been paid off at its rate.
        self._paid_at: dict[Caller, float] = {}

    @contextmanager
    def admit(self, caller: Caller, now: float) -> Iterator[None]:
        paid_at = max(self._paid_at.get(caller, now), now)
        if (early := paid_at - now - _BURST_SECONDS) >= 0:
            message = f"more than {self._limits.rate:g} requests a second"
            raise Refusal(429, "RATE_LIMITED", message, early)
        # A caller may hold no more places than are still free, which leaves room for the next.
        if self._held[caller] >= self._limits.max_requests - self.open:
            raise Refusal(503, "BUSY", "too many requests are waiting", 1)
        self._paid_at[caller] = paid_at + 1 / self._limits.rate
        self._held[caller] += 1
        self.open += 1
        try:
            yield
        finally:
            self._held[caller] -= 1
            self.open -= 1
