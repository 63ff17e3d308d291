"""Tells an empty JavaScript shell from a page with content, without building a tree."""

import re
from collections.abc import Iterator
from enum import Enum
from itertools import islice

# Amounts of text are in bytes, which weighs a CJK character like a short word.
_PROSE = 800
_THIN = 200
_BARE = 40
_INDEX = 3000  # with this much text in links and menus, those are the content
# No shell has this many tags, and the bound keeps a hostile page cheap.
_MAX_TOKENS = 20_000

_TOKEN = re.compile(
    rb"<!--.*?(?:-->|\Z)"
    rb"|<(?P<opaque>script|style|noscript|template|title|svg)(?=[\s>])(?P<attributes>[^>]*+)>?"
    rb"(?P<inside>(?:[^<]++|<(?!/(?P=opaque)))*+)[^>]*+>?"
    rb"|<(?P<close>/?)(?P<tag>[a-z!?][^\s/>]*+)(?P<rest>[^>]*+)>?"
    rb"|(?P<text>[^<\s][^<]*+)",
    re.DOTALL,
)
_DATA_SCRIPT = re.compile(rb"""type\s*=\s*["']?(?:[\w/+]*json|text/(?:x-)?template|speculation)""")
# Reading an element adds nothing, and nor does giving a button a new one-word label.
_WRITES_CONTENT = re.compile(
    rb"document\.write|insertadjacent|\.html\((?!\))|attachshadow"
    rb"""|(?:innerhtml|innertext|textcontent)\b(?![.);,]|\s*+=\s*+["'][^\s"'<\d]{1,20}["']\s*+[;}])"""
)
_ASKS_FOR_SCRIPTS = re.compile(
    rb"(?:enable|turn on|requires?) javascript|javascript is (?:req|dis)"
)
_MOUNT_ID = re.compile(
    rb"""\bid\s*=\s*["']?(?:_*(?:root|app|next|nuxt|gatsby)|(?:react|vue|q)-?(?:root|app)"""
    rb"""|app-?(?:root|container|mount)|application|svelte)["'\s]"""
)
_PLACEHOLDER = re.compile(rb"(?:loading|please wait)(?: \w+){0,2}(?:\W|&hellip;){0,9}|\{\{.*\}\}")
_NAMES = re.compile(rb"""\b(?:id|class)\s*+=\s*+["']?[^"'>]*+""")
_VALUE = re.compile(rb""""[^"]*+"|'[^']*+'|[1-9]\d*+""")
_SEARCH_RESULTS = re.compile(rb"search[-_]?results")
_FURNITURE = frozenset({b"a", b"nav", b"header", b"footer", b"aside", b"button", b"select"})
_MEDIA = frozenset({b"img", b"video", b"audio", b"form"})
_CONTAINERS = frozenset({b"div", b"section", b"article", b"ul", b"ol", b"table", b"tbody"})


class Need(Enum):
    """How much a page needs a browser."""

    NONE = "none"
    #: It has a little content, and signs that scripts add more.
    LIKELY = "likely"
    #: It is useless without one.
    CERTAIN = "certain"


def has_text(page: bytes, amount: int) -> bool:
    """Whether lower-cased HTML shows at least this much text."""
    count = 0
    for count, token in enumerate(_tokens(page), 1):  # noqa: B007
        if token["text"]:
            amount -= len(b" ".join(token["text"].split()))
            if amount <= 0:
                return True
    return count == _MAX_TOKENS


def _tokens(page: bytes) -> Iterator[re.Match[bytes]]:
    return islice(_TOKEN.finditer(page), _MAX_TOKENS)


def _has_paragraphs(html: bytes) -> bool:
    """The quick way out for most pages: their first paragraphs add up to real prose."""
    total = end = 0
    for _ in range(40):
        previous = end
        end = html.find(b"</p>", previous + 1)
        if end < 0:
            return False
        start = html.rfind(b"<p", previous, end)
        if start >= 0:
            total += end - start
        if total >= _PROSE:
            script = html.rfind(b"<script", 0, end)
            in_script = script >= 0 and html.find(b"</script", script, end) < 0
            return not in_script and html.find(b"<footer", 0, end) < 0
    return False


class Signs:
    """What a page's tags and text say about it."""

    #: Amounts of text: in links, menus, headers and footers, and elsewhere.
    furniture = content = 0
    scripted = False
    #: An empty element of the kind that frameworks fill with the whole page.
    mount = False
    #: An empty element that a script can find by name, or a note such as "Loading".
    hole = False
    #: Weaker signs that scripts add content.
    hint = False
    #: It has a use without text: it shows media or a form, or leads on to another page.
    useful = False
    #: A search form that nobody has filled in explains why a page has scripts and little text.
    awaits_search = False

    def __init__(self) -> None:
        #: The scripts and the empty containers: what names each, and what it may hold of data.
        self._parts: list[tuple[bytes, bytes]] = []

    def template(self) -> int:
        """Alike for pages of one template, unless one has data where the other has none."""
        return hash(tuple((name, _VALUE.sub(_masked, data)) for name, data in self._parts))

    def note_script(self, attributes: bytes, code: bytes) -> None:
        if not _DATA_SCRIPT.search(attributes):
            self.scripted = True
            if _WRITES_CONTENT.search(code):
                self.hint = True
                self._parts.append((code, b""))
        if b"ld+json" not in attributes:
            self._parts.append((attributes.replace(b"../", b""), code))

    def note_empty(self, tag: bytes, attributes: bytes) -> None:
        if tag in _CONTAINERS or b"-" in tag or tag == b"main":
            self._parts.append((b" ".join([tag, *_NAMES.findall(attributes)]), attributes))
        if tag in (b"main", b"app-root") or _MOUNT_ID.search(attributes + b" "):
            self.mount = True
        elif b"-" in tag or (tag in _CONTAINERS and b"id=" in attributes):
            self.hole = True
        elif (tag in _CONTAINERS and b"class=" in attributes) or b"id=" in attributes:
            self.hint = True

    def need(self) -> Need:
        if not self.scripted:
            return Need.NONE
        if self.mount and self.content < _THIN:
            return Need.CERTAIN
        blank = not (self.content or self.furniture)
        if not self.useful and (blank or (self.hole and self.content < _BARE)):
            return Need.CERTAIN
        bare = self.content + self.furniture < _BARE
        hinted = self.hint and self.content < _THIN and not self.awaits_search
        likely = self.mount or self.hole or bare or hinted
        return Need.LIKELY if likely else Need.NONE


def _masked(value: re.Match[bytes]) -> bytes:
    return b"0" if value[0] in (b'""', b"''") else b"1"


_STATIC = Signs()


def signs_in(html: bytes, url: str = "") -> Signs:
    if _has_paragraphs(html):
        return _STATIC
    page = html.lower()
    return _weigh(page, "?" in url) if b"<script" in page else _STATIC


def _weigh(page: bytes, has_query: bool) -> Signs:
    signs = Signs()
    furniture_depth = count = 0
    opened: re.Match[bytes] | None = None  # the latest start tag, while nothing has followed it
    for count, token in enumerate(_tokens(page), 1):  # noqa: B007
        if tag := token["tag"]:
            if tag in _FURNITURE:
                furniture_depth = max(0, furniture_depth + (-1 if token["close"] else 1))
            if (tag in _MEDIA and not furniture_depth) or (
                tag == b"meta" and b"refresh" in token[0]
            ):
                signs.useful = True
            if token["close"] and opened and opened["tag"] == tag and not furniture_depth:
                if signs.useful and not has_query and _SEARCH_RESULTS.search(opened["rest"]):
                    signs.awaits_search = True
                else:
                    signs.note_empty(tag, opened["rest"])
            opened = None if token["close"] else token
        elif text := token["text"]:
            text = b" ".join(text.split())
            if furniture_depth:
                signs.furniture += len(text)
            elif _PLACEHOLDER.fullmatch(text):
                signs.hole = True
                continue
            else:
                signs.content += len(text)
                signs.hint |= len(text) < _THIN and bool(_ASKS_FOR_SCRIPTS.search(text))
            opened = None
            if signs.content >= _PROSE or signs.furniture >= _INDEX:
                return _STATIC
        elif token["opaque"] == b"script":
            signs.note_script(token["attributes"], token["inside"])
        elif token["opaque"] == b"noscript":
            signs.hint |= b"javascript" in token["inside"]
    return _STATIC if count == _MAX_TOKENS else signs
