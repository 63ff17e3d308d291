"""The Retry-After header."""

import re
from datetime import UTC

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

    from email.utils import parsedate_to_datetime  # slow to import and seldom needed

    try:
        date = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    until = date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return min(max(until - wall_now, 0.0), _LONGEST)
