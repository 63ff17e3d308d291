"""What a site's pages have taught about which of its others need a browser."""

import asyncio
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from turbohtml import Document

from skitter.content import Page
from skitter.content.links import all_hrefs
from skitter.content.parsing import parse
from skitter.fetching.shells import Signs
from skitter.request import Request
from skitter.response import Response
from skitter.urls import origin, resolve_all

_NUMBERED_SEGMENT = re.compile(r"/[^/\d]*+\d[^/]*+")
_BLANK_QUERY = re.compile(r"\?\w+=$")
_PAGES_TO_TRUST = 3
_CHECK_EVERY = 10
_RAREST_CHECK = 256
_MAX_FAMILIES = 4096
_MAX_TEMPLATES, _MAX_LINKS = 256, 50_000
_MIXED = -1
_ASKING_SECONDS = 2
_LOADS_DATA = """() => performance.getEntriesByType("resource").some(
    entry => ["fetch", "xmlhttprequest"].includes(entry.initiatorType))"""
_UNSEEN = "script, style, [hidden]"
_NOT_PROSE = f"{_UNSEEN}, nav, aside, header, footer, a, button, select"


@dataclass(slots=True)
class _Template:
    #: Renders in a row that added nothing, and the least text that such a page had.
    in_vain: int = 0
    least_text: float = float("inf")
    has_gained: bool = False
    skipped: int = 0
    #: Those that scripts have added, as in a menu that every page gets.
    links: set[str] = field(default_factory=set)


class Templates:
    """Remembers the scripts and empty elements with which rendering has only ever been in vain.

    Many static sites have those on every page, which makes each short page look doubtful.
    """

    def __init__(self) -> None:
        self._known: dict[Hashable, _Template] = {}

    def expect_gain(self, url: str, signs: Signs) -> bool:
        """Also true for ever fewer pages that check whether the lesson still holds."""
        known = None if signs.mount else self._known.get(_key(url, signs))
        if known is None or known.has_gained or known.in_vain < _PAGES_TO_TRUST:
            return True
        if signs.content < known.least_text / 2:
            return True
        known.skipped += 1
        count = known.skipped
        return count % _RAREST_CHECK == 0 or (count >= _CHECK_EVERY and count.bit_count() == 1)

    async def compare(self, signs: Signs, plain: Response, rendered: Response) -> None:
        link_count = sum(len(each.links) for each in self._known.values())
        if len(self._known) >= _MAX_TEMPLATES or link_count > _MAX_LINKS:
            self._known.clear()
        known = self._known.setdefault(_key(plain.url, signs), _Template())
        if known.has_gained:
            return
        before, after = (parse(Page.from_response(each).html) for each in (plain, rendered))
        added = _links(after, plain.url) - _links(before, plain.url) - known.links
        new_words = _words(after.remove(_NOT_PROSE)) - _words(before.remove(_UNSEEN))
        if new_words or rendered.url != plain.url or await _loads_data(rendered):
            known.has_gained = True
        elif added:
            known.in_vain = 0
            known.links |= added
        else:
            known.in_vain += 1
            known.least_text = min(known.least_text, signs.content)


def _key(url: str, signs: Signs) -> Hashable:
    return origin(url), "?" in url, signs.template()


async def _loads_data(rendered: Response) -> bool:
    """What had nothing for this page may have something for the next. True if it cannot be told."""
    with suppress(Exception):
        async with asyncio.timeout(_ASKING_SECONDS):
            return bool(await rendered.browser_page.evaluate(_LOADS_DATA))
    return True


def _links(tree: Document, url: str) -> set[str]:
    """Those to images and other pages. A blank query, such as "?search=", is the page itself."""
    images = [image.attr("src") or "" for image in tree.select("img")]
    links = resolve_all(url, all_hrefs(tree) + images)
    return {link for link in links if _BLANK_QUERY.sub("", link) != url}


def _words(tree: Document) -> set[str]:
    return {word for text in tree.stripped_strings for word in text.split()}


class Families:
    """Remembers which families of similar URLs have been shells only.

    Those go straight to the browser, but for one in so many that checks whether it still holds.
    """

    def __init__(self) -> None:
        self.any_trusted = False
        #: For each family: how many shells it has had, or _MIXED once it has had another page.
        self._shells: dict[str, int] = {}

    def expect_shell(self, request: Request) -> bool:
        family = _family(request.url)
        shells = self._shells.get(family, _MIXED)
        # Rendered pages have no validators, so a request with one is for a static page.
        if shells < _PAGES_TO_TRUST or any(n.startswith("if-") for n in request.headers or ()):
            return False
        self._shells[family] += 1
        return shells % _CHECK_EVERY != 0

    def note_shell(self, url: str) -> None:
        family = _family(url)
        shells = self._shells.get(family, 0)
        if 0 <= shells < _PAGES_TO_TRUST:
            self._note(family, shells + 1)
            self.any_trusted |= shells + 1 == _PAGES_TO_TRUST

    def note_static(self, url: str) -> None:
        self._note(_family(url), _MIXED)

    def _note(self, family: str, shells: int) -> None:
        if len(self._shells) >= _MAX_FAMILIES:
            self._shells.clear()
        self._shells[family] = shells


def _family(url: str) -> str:
    """The URL's folder, with numbered segments alike: /shop/12/a and /shop/34/b/ are one family."""
    path_start = url.index("/", 8)
    folder = url[path_start:].partition("?")[0].rstrip("/").rpartition("/")[0]
    return url[:path_start] + _without_numbers(folder)


@lru_cache(256)
def _without_numbers(folder: str) -> str:
    return _NUMBERED_SEGMENT.sub("/#", folder)
