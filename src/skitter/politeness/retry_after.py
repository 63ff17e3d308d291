"""The Retry-After header."""

import re

from skitter.response import parse_date

_SECONDS = re.compile(r"[0-9]+(?:\.[0-9]*)?")
# Keeps an absurd value finite, so that it can be stored, shown and given to a timer.
_LONGEST = 365 * 86400.0


def parse_retry_after(value: str | None, wall_now: float) -> float | None:
    """The seconds to wait, from a number or an HTTP date. None if absent or malformed."""
    if value is None:
        return None
    value = value.strip()
    if _SECONDS.fullmatch(value):
        return min(float(value), _LONGEST)
    until = parse_date(value)
    return None if until is None else min(max(until - wall_now, 0.0), _LONGEST)
