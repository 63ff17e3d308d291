"""Fetching over HTTP, with a browser only for the pages that need one."""

from typing import Self

from skitter.errors import FetchError
from skitter.fetching.blocks import detect_block
from skitter.fetching.browser import Browser
from skitter.fetching.browser.options import NO_BROWSER, is_page
from skitter.fetching.http import Http
from skitter.fetching.lessons import Families, Templates
from skitter.fetching.shells import Need, signs_in
from skitter.request import Request
from skitter.response import Response


class Adaptive:
    """Fetches over HTTP, and hands a response that is an empty JavaScript shell to a browser.

    Give either `http` or a `browser`, which has an `Http` of its own.
    """

    def __init__(self, *, http: Http | None = None, browser: Browser | None = None) -> None:
        if http and browser and browser.http is not http:
            raise ValueError("give http to the browser: Adaptive(browser=Browser(http=...))")
        self.browser = browser or Browser(http=http)
        self.http = self.browser.http
        self._families, self._templates = Families(), Templates()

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
        self._families, self._templates = Families(), Templates()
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
        signs = signs_in(response.body, request.url)
        need = signs.need()
        if need is Need.NONE or (
            need is Need.LIKELY and not self._templates.expect_gain(request.url, signs)
        ):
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
        if need is Need.CERTAIN:
            families.note_shell(request.url)
        elif rendered.rendered and rendered.status == response.status:
            try:
                await self._templates.compare(signs, response, rendered)
            except BaseException:
                if rendered.release is not None:
                    await rendered.release()
                raise
        return rendered
