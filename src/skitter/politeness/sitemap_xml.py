"""The locations in an XML sitemap or feed.

An XML parser stops for good at the first bare ampersand or stray byte, and published sitemaps are
full of them. This reader follows only the nesting of tags, and expands no defined entities.
"""

import re
from collections.abc import Callable

from skitter.errors import ContentError

_MAX_DEPTH = 64
_MAX_TAGS = 4_000_000
_MAX_TOKEN = 32 * 1024
# For each root: the element of an entry, and its child that holds the location.
_FORMATS = {
    "urlset": ("url", "loc"),
    "sitemapindex": ("sitemap", "loc"),
    "rss": ("item", "link"),
    "rdf": ("item", "link"),
    "feed": ("entry", "link"),
}
_SECTION_ENDS = {"!--": "-->", "![CDATA[": "]]>"}
# An element with nothing but text in it is one token, which halves the work.
_TOKEN = re.compile(
    r"<(?:(?P<name>[^\s<>/!?]++)(?P<attributes>[^<>]*+)>(?:(?<!/>)(?P<text>[^<]*+)</(?P=name)>)?"
    r"|/(?P<closing>[^\s<>]++)\s*+>"
    r"|(?P<special>!--|!\[CDATA\[|!ENTITY))"
)
_ATTRIBUTE = re.compile(r"""\s(href|rel)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""")
# Not html.unescape, which would turn the "&copy=1" of a query into a copyright sign.
_REFERENCE = re.compile(r"&(?:(amp|lt|gt|quot|apos)|#([0-9]{1,7})|#[xX]([0-9A-Fa-f]{1,6}));")
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "apos": "'"}


class XmlLocations:
    """Calls `add(location, is_sitemap)` for each entry in the text that it is fed."""

    def __init__(self, add: Callable[[str, bool], None]) -> None:
        self._add = add
        self._pending = ""  # the start of a token that the next text completes
        self._section_end: str | None = None  # inside a comment or CDATA
        self._open: list[str] = []  # elements, from the root down
        self._entries: dict[str, bool] = {}  # names of entries, and whether they are sitemaps
        self._holders: tuple[str, ...] = ()
        self._location: str | None = None  # so far, while inside a holder; still escaped
        self._is_html = False
        self._tags = 0

    def feed(self, text: str) -> None:
        text, position = self._pending + text, 0
        while not self._is_html:
            if self._section_end is not None:
                position = self._read_section(text, position, self._section_end)
                if self._section_end is not None:
                    break
            position = self._read_tags(text, position)
            if self._section_end is None:
                break
        self._pending = "" if self._is_html else text[position:]

    def _read_section(self, text: str, position: int, end: str) -> int:
        found = text.find(end, position)
        stop = found if found >= 0 else max(position, len(text) - len(end) + 1)
        if end == "]]>" and self._location is not None:
            self._collect(text[position:stop].replace("&", "&amp;"))
        if found < 0:
            return stop
        self._section_end = None
        return found + len(end)

    def _read_tags(self, text: str, position: int) -> int:
        """Read up to the next comment or CDATA, or else the last whole token."""
        for token in _TOKEN.finditer(text, position):
            self._tags += 1
            if self._tags > _MAX_TAGS:
                raise ContentError(f"the sitemap has over {_MAX_TAGS:,} tags", cause="too large")
            if self._location is not None:
                self._collect(text[position : token.start()])
            position = token.end()
            name, attributes, content, closing, special = token.groups()
            if closing:
                self._leave(closing)
            elif special == "!ENTITY":
                raise ContentError("the sitemap defines XML entities")
            elif special:
                self._section_end = _SECTION_ENDS[special]
                return position
            elif self._open:
                self._enter(name, attributes, content)
            elif name.lower() == "html":
                self._is_html = True
                return position
            elif content is None:
                self._enter_root(name)
        stop = text.rfind("<", max(position, len(text) - _MAX_TOKEN))
        if stop < 0 or text.find(">", stop) >= 0:
            stop = len(text)
        self._collect(text[position:stop])
        return stop

    def _enter_root(self, name: str) -> None:
        prefix, colon, kind = name.rpartition(":")
        if kind.lower() not in _FORMATS:
            return
        entry, holder = _FORMATS[kind.lower()]
        # Extensions, such as image:loc, have another prefix than the root or lie deeper.
        prefixes = ("", prefix + colon)
        self._holders = tuple(prefix + holder for prefix in prefixes)
        self._entries = {prefix + entry: entry == "sitemap" for prefix in prefixes}
        if holder == "loc":  # some sites put the one kind of entry under the other's root
            self._entries |= {"url": False, "sitemap": True}
        self._open.append(name)

    def _enter(self, name: str, attributes: str, content: str | None) -> None:
        self._location = None
        if name == self._open[-1] and name in self._entries:
            self._open.pop()  # the entry before was left unclosed
        parent = self._open[-1]
        is_empty = attributes.endswith("/")
        if name in self._holders and parent in self._entries:
            if "href" in attributes:
                self._emit(_atom_link(attributes), parent)
            elif content is not None:
                self._emit(content, parent)
            elif not is_empty:
                self._location = ""
        if content is None and not is_empty:
            self._open.append(name)
            if len(self._open) > _MAX_DEPTH:
                raise ContentError(f"the sitemap nests over {_MAX_DEPTH} elements deep")

    def _leave(self, name: str) -> None:
        location, self._location = self._location, None
        if name in self._open:
            while self._open.pop() != name:
                pass
            if location and name in self._holders and self._open[-1] in self._entries:
                self._emit(location, self._open[-1])

    def _collect(self, text: str) -> None:
        if self._location is not None:
            location = self._location + text
            self._location = location if len(location) <= _MAX_TOKEN else None

    def _emit(self, location: str, entry: str) -> None:
        if "&" in location:
            location = _REFERENCE.sub(_character, location)
        if location := location.strip():
            self._add(location, self._entries[entry])


def _atom_link(attributes: str) -> str:
    """The target of a link to the entry itself, else nothing."""
    values = {name: double or single for name, double, single in _ATTRIBUTE.findall(attributes)}
    return values.get("href", "") if values.get("rel", "alternate") == "alternate" else ""


def _character(reference: re.Match[str]) -> str:
    name, decimal, hexadecimal = reference.groups()
    if name:
        return _ENTITIES[name]
    code = int(decimal) if decimal else int(hexadecimal, 16)
    return chr(code) if 0 < code <= 0x10FFFF and not 0xD800 <= code <= 0xDFFF else "\ufffd"
