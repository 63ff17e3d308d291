"""What a response's own headers say about keeping and reusing it (RFC 9111), with no guessing."""

import re
from collections.abc import Mapping

from skitter.response import parse_date

_DIRECTIVE = re.compile(r'([^\s,=]+)\s*(?:=\s*(?:"([^"]*)"?|([^\s,]*)))?')
_LONGEST = 2**31


def directives(headers: Mapping[str, str]) -> dict[str, str]:
    """Cache-Control by name. Of a repeated directive, the first counts."""
    found = _DIRECTIVE.findall(headers.get("cache-control", "").lower())
    return {name: quoted or bare for name, quoted, bare in reversed(found)}


def seconds(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        return 0
    return min(int(text.lstrip("0")[:11] or 0), _LONGEST)


def may_store(headers: Mapping[str, str], *, shared: bool) -> bool:
    rules = directives(headers)
    if "no-store" in rules or "*" in map(str.strip, headers.get("vary", "").split(",")):
        return False
    return not (shared and ("private" in rules or "set-cookie" in headers))


def remaining(headers: Mapping[str, str], received: float, *, shared: bool) -> float:
    """For how many seconds after it was received the response stays fresh."""
    rules = directives(headers)
    if "no-cache" in rules or (not rules and "no-cache" in headers.get("pragma", "").lower()):
        return 0
    stated = rules.get("s-maxage", rules.get("max-age")) if shared else rules.get("max-age")
    if stated is None and "expires" not in headers:
        return 0
    date = parse_date(headers.get("date")) or received
    lifetime = (parse_date(headers["expires"]) or 0) - date if stated is None else seconds(stated)
    age = max(seconds(headers.get("age", "").partition(",")[0].strip()), received - date)
    return max(0, lifetime - age)


def validators(headers: Mapping[str, str]) -> dict[str, str]:
    """The conditional headers that ask whether this response still holds."""
    pairs = (("if-none-match", "etag"), ("if-modified-since", "last-modified"))
    return {condition: headers[name] for condition, name in pairs if headers.get(name)}
