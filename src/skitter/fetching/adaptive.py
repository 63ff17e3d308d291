"""Fetching over HTTP, with a browser only for the pages that need one."""

import re
from functools import lru_cache
from typing import Self

from skitter.errors import FetchError
from skitter.fetching.blocks import detect_block
from skitter.fetching.browser import Browser
from skitter.fetching.browser.options import NO_BROWSER, is_page
from skitter.fetching.http import Http
from skitter.fetching.shells import Need, browser_need
from skitter.request import Request
from skitter.response import Response

_NUMBERED_SEGMENT = re.compile(r"/[^/\d]*+\d[^/]*+")
_SHELLS_TO_TRUST = 3
_CHECK_EVERY = 10
_MAX_FAMILIES = 4096
_MIXED = -1


class Adaptive:
    """Fetches over HTTP, and hands a response that is an empty JavaScript shell to a browser.

    Give either `http` or a `browser`, which has an `Http` of its own.
    """

    def __init__(self, *, http: Http | None = None, browser: Browser | None = None) -> None:
        if http and browser and browser.http is not http:
            raise ValueError("give http to the browser: Adaptive(browser=Browser(http=...))")
        self.browser = browser or Browser(http=http)
        self.http = self.browser.http
        self._families = _Families()

    @property
    def cache_identity(self) -> str:
        """Differs between two fetchers whose responses may differ."""
        return f"adaptive {self.browser.cache_identity}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End every browser and connection, and forget what was learnt about sites."""
        self._families = _Families()
        await self.browser.close()

    async def close_session(self, session_id: str) -> None:
        """Drop a session's tabs, cookies and storage, as soon as its pages in flight are done."""
        await self.browser.close_session(session_id)

    def stats(self) -> dict[str, int]:
        """The numbers of `browsers`, of `tabs` and of `busy_tabs` among those."""
        return self.browser.stats()

    async def fetch(self, request: Request) -> Response:
        render, families = request.render, self._families
        if render and (render.mode == "never" or render.needs_browser):
            return await self.browser.fetch(request)
        if families.any_trusted and families.expect_shell(request):
            return await self.browser.fetch(request)
        response = await self.browser.fetch_plain(request)
        if not (200 <= response.status < 300 and response.body and is_page(response)):
            return response
        need = browser_need(response.body, request.url)
        if need is Need.NONE:
            families.note_static(request.url)
            return response
        if detect_block(response):
            return response
        try:
            rendered = await self.browser.render(request, response)
        except FetchError as error:
            if error.cause == NO_BROWSER and need is Need.LIKELY:
                return response
            raise
        if need is Need.CERTAIN:  # A doubtful page must not send its neighbours to the browser.
            families.note_shell(request.url)
        return rendered


class _Families:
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
        if shells < _SHELLS_TO_TRUST or any(n.startswith("if-") for n in request.headers or ()):
            return False
        self._shells[family] += 1
        return shells % _CHECK_EVERY != 0

    def note_shell(self, url: str) -> None:
        family = _family(url)
        shells = self._shells.get(family, 0)
        if 0 <= shells < _SHELLS_TO_TRUST:
            self._note(family, shells + 1)
            self.any_trusted |= shells + 1 == _SHELLS_TO_TRUST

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
