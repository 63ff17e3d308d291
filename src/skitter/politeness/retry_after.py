"""The Retry-After header."""

import re

from skitter.response import parse_date

_SECONDS = re.compile(r"\s*+[0-9]++(?:\.[0-9]*+)?\s*")
# Keeps an absurd value finite, so that it can be stored, shown and given to a timer.
_LONGEST = 365 * 86400.0


def parse_retry_after(value: str | None, wall_now: float, sent: str | None = None) -> float | None:
    """The seconds to wait, from a number or an HTTP date. None if absent or malformed.

    `sent` is the response's Date, so that a clock of ours that is ahead cuts no pause short.
    """
    if value is None:
        return None
    numbers = value.split(",")  # A proxy may have added its own.
    if all(map(_SECONDS.fullmatch, numbers)):
        return min(max(float(number.strip()) for number in numbers), _LONGEST)
    if (until := parse_date(value)) is None:
        return None
    return min(max(until - min(wall_now, parse_date(sent) or wall_now), 0.0), _LONGEST)
