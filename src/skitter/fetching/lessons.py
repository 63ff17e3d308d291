"""What a site's pages have taught about which of its others need a browser."""

import re
from collections.abc import Hashable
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
_PAGES_TO_TRUST = 3
_CHECK_EVERY = 10
_RAREST_CHECK = 256
_MAX_FAMILIES = 4096
_MAX_TEMPLATES, _MAX_LINKS = 256, 2000
_MIXED = -1
_UNSEEN = "script, style, [hidden]"
_MENUS = "nav, aside, header, footer"
_NOT_PROSE = f"{_UNSEEN}, a, button, select"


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
        known = self._known.get((origin(url), signs.template))
        if known is None or known.has_gained or known.in_vain < _PAGES_TO_TRUST:
            return True
        if signs.content < known.least_text / 2:
            return True
        known.skipped += 1
        count = known.skipped
        return count % _RAREST_CHECK == 0 or (count >= _CHECK_EVERY and count.bit_count() == 1)

    def compare(self, signs: Signs, plain: Response, rendered: Response) -> None:
        if len(self._known) >= _MAX_TEMPLATES:
            self._known.clear()
        known = self._known.setdefault((origin(plain.url), signs.template), _Template())
        if known.has_gained:
            return
        before, after = (parse(Page.from_response(each).html) for each in (plain, rendered))
        added = _links(after.remove(_MENUS), plain.url) - _links(before, plain.url) - known.links
        new_words = _words(after.remove(_NOT_PROSE)) - _words(before.remove(_UNSEEN))
        if new_words or rendered.url != plain.url:
            known.has_gained = True
        elif added:
            known.in_vain = 0
            known.links = known.links | added if len(known.links) < _MAX_LINKS else added
        else:
            known.in_vain += 1
            known.least_text = min(known.least_text, signs.content)


def _links(tree: Document, url: str) -> set[str]:
    """Those to other pages. One with a blank query, such as "?search=", is to the page itself."""
    links = resolve_all(url, all_hrefs(tree))
    return {link for link in links if link != url and not link.endswith("=")}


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
