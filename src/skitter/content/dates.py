"""Dates as pages write them, in ISO 8601."""

import re
from contextlib import suppress
from datetime import date, datetime

_WRITTEN = ("%B %d %Y", "%b %d %Y", "%d %B %Y", "%d %b %Y", "%Y/%m/%d", "%d.%m.%Y")
_ORNAMENT = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|,|(?<=[a-z])\.")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")


def iso_date(text: str) -> str | None:
    """The date, with its time and zone if it has them. None if it is unreadable or ambiguous."""
    from email.utils import parsedate_to_datetime  # slow to import

    text = text.strip()[:100]
    for read in (date.fromisoformat, datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            return read(text).isoformat()
    day = _ISO_DAY.match(text)
    plain = day[0].replace("-", "/") if day else _ORNAMENT.sub("", text)
    for layout in _WRITTEN:
        with suppress(ValueError):
            return datetime.strptime(plain, layout).date().isoformat()
    return None
