"""What can be known of a page without parsing all of it, which takes several times as long.

Where that is not sure the answer is None, and the whole tree decides.
"""

import re
from typing import NamedTuple

from skitter.content.parsing import parse
from skitter.content.text import squeeze

_TITLE_END = b"</title>"
_TITLE_WITHIN = 32 << 10
#: In these encodings, and after this byte in an undeclared one, ASCII's bytes can be other text.
_UNLIKE_ASCII = ("UTF-16LE", "UTF-16BE", "ISO-2022-JP", "replacement")
_ESCAPE = b"\x1b"

_SPACE = r"\t\n\f\r "
_VALUE = rf"""[{_SPACE}]*+=[{_SPACE}]*+(?:"[^"<]*+"|'[^'<]*+'|[^{_SPACE}<>"']++)"""
_ATTRIBUTES = rf"""(?:[{_SPACE}/]*+[^{_SPACE}/<>="']++(?:{_VALUE})?+)*+[{_SPACE}/]*+>"""
_UP_TO_HREF = r' (?:href=|class="[^"<]*+" href=|(?:[a-gi-z][a-z-]*+="[^"<]*+" )++href=)(?=")'
_PLAIN_HREF = r""""[ !$%'-;=?-~]*+(?:#|(?="))"""
_NO_REFRESH = r'(?: (?:(?!http-equiv)[a-z-]++="|http-equiv="[cx])[^"<]*+")++ ?/?>'
# The names less their first letter, whose test turns most other tags away at little cost.
_NAME = rf"(?i:(?<=a)(?:rea)?|f?rame|eta(?!{_NO_REFRESH}))(?=[{_SPACE}/])"
#: For each tag that may hold a link: an href that needs no decoding, else all the attributes, else
#: nothing. No match spans a "<", so what only looks like a tag never hides a real one.
_TARGETS = re.compile(
    rf"<[abfimABFIM](?:(?:{_UP_TO_HREF}|{_NAME})({_PLAIN_HREF}|{_ATTRIBUTES})"
    rf"|{_NAME}|(?i:ase)[{_SPACE}/])".encode()
)


class Head(NamedTuple):
    title: str
    #: None if only the rest of the page can tell.
    encoding: str | None


def read_head(body: bytes, charset: str | None) -> Head | None:
    """Parse no further than the end of the title."""
    if (end := body.find(_TITLE_END, 0, _TITLE_WITHIN)) < 0:
        return None
    tree = parse(start := body[: end + len(_TITLE_END)], charset)
    encoding = tree.encoding if tree.encoding_confidence == "certain" else None
    if encoding in _UNLIKE_ASCII or not (encoding or (start.isascii() and _ESCAPE not in body)):
        return None
    element = tree.select_one("head > title")
    return (
        Head(title, encoding) if element is not None and (title := squeeze(element.text)) else None
    )


def possible_hrefs(body: bytes, head: Head) -> list[str] | None:
    """Every link, some without their fragments, and perhaps more that only look like links.

    They resolve against the page's URL, and alike in any encoding.
    """
    found = dict.fromkeys(_TARGETS.findall(body))
    if b"" in found:
        return None
    if b">" not in (joined := b"".join(found)):
        return joined.decode().split('"')[1:]
    hrefs = [text[1:].decode() for text in found if text[:1] == b'"']
    tags = b"".join([b"<p" + text for text in found if text[:1] != b'"'])
    tree = parse(tags, head.encoding or "windows-1252")
    if tree.select_one('[http-equiv="refresh" i]') is not None:
        return None
    for name in ("href", "src"):
        for element in tree.select(f"[{name}]"):
            href = element.attr(name) or ""
            if not href.isascii() and (head.encoding is None or "?" in href):
                return None
            hrefs.append(href)
    return hrefs
