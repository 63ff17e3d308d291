"""Checks, amends and counts the requests that a tab makes for one page."""

import asyncio
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from playwright.async_api import Request as BrowserRequest
from playwright.async_api import Response as BrowserResponse

from skitter import urls
from skitter.fetching import failures
from skitter.fetching import headers as http_headers
from skitter.fetching.browser.failures import crashed, endless_redirects, explain, off_the_web
from skitter.fetching.browser.options import Options, is_page
from skitter.fetching.browser.tab import Tab
from skitter.fetching.codings import too_large
from skitter.fetching.http import merge_cookies
from skitter.request import Request
from skitter.response import Response

_MAX_NAVIGATIONS = 20
_REDIRECTS = (301, 302, 303, 307, 308)
_CONTENT = ("document", "script", "xhr", "fetch")
# The browser's own business, or untrue of what it sends.
_NOT_SENT = ("if-none-match", "if-modified-since", "accept-encoding", "connection", "host")
_NOT_REPLAYED = ("content-disposition", "content-encoding", "content-length", "transfer-encoding")


class NotAPage(Exception):
    """The tab was sent to something that is better fetched over HTTP, such as a PDF."""


class Traffic:
    def __init__(
        self,
        tab: Tab,
        request: Request,
        fetched: Response | None,
        options: Options,
        max_bytes: int,
        fail: Callable[[Exception], None],
    ) -> None:
        #: The status and headers of the document that the tab shows.
        self.document: Response | None = None
        #: Seconds that the host took to answer for it.
        self.latency = 0.0
        #: Where the main frame was last sent.
        self.url = request.url
        self.count = 0
        self.open: set[BrowserRequest] = set()
        #: How a script or call failed, by whether it was to the page's own origin.
        self.faults: dict[bool, str] = {}
        #: Set when the last open request ends.
        self.drained = asyncio.Event()
        #: Once the page has been read, whatever the handler does in the tab is its own affair.
        self.loading = True
        self._tab = tab
        self._request = request
        self._origin = urls.origin(request.url)
        given = options.headers | dict(request.headers or {})
        self._headers = {name: value for name, value in given.items() if name not in _NOT_SENT}
        if request.method != "GET":
            self._headers.pop("content-type", None)
        self._fetched = fetched
        self._max_bytes = max_bytes
        self._fail = fail
        self.navigations = 0
        self._navigation: BrowserRequest | None = None
        self._arrived = False

    @property
    def navigating(self) -> bool:
        """Whether the main frame has asked for a document that has not come yet."""
        return self._navigation in self.open and not self._arrived

    def patterns(self) -> list[dict[str, str]]:
        """The requests to pause. Each pause costs a round trip, so they are few."""
        patterns = [
            {"resourceType": "Document"},
            {"resourceType": "Document", "requestStage": "Response"},
        ]
        if not self._tab.assets:
            patterns.append({"resourceType": "Media"})
        if self._headers:
            patterns.append({"urlPattern": f"{self._origin}/*"})
        return patterns

    async def on_paused(self, event: dict[str, Any]) -> None:
        tab = self._tab
        main = event["resourceType"] == "Document" and event["frameId"] == tab.frame_id
        watched = main and self.loading
        try:
            if "responseStatusCode" in event or "responseErrorReason" in event:
                if watched and not self._accept_document(event):
                    await tab.refuse(event)
                    return
                await tab.send("Fetch.continueRequest", requestId=event["requestId"])
            elif event["resourceType"] == "Media" and not tab.assets:
                await tab.refuse(event)
            elif watched and self._fetched:
                await self._replay(event, self._fetched)
            else:
                if watched:
                    await self._check_navigation(event["request"]["url"])
                await self._send(event, main)
        except Exception as error:
            if watched:
                self._fail(error)
            await tab.refuse(event)

    async def _check_navigation(self, url: str) -> None:
        self.navigations += 1
        if self.navigations > _MAX_NAVIGATIONS + 1:
            raise endless_redirects()
        self.url = url = web_url(url)
        transfer = self._request.transfer
        first = self.navigations == 1
        if not first and url != self._request.url and transfer and transfer.check_redirect:
            await transfer.check_redirect(url)

    async def _send(self, event: dict[str, Any], main: bool) -> None:
        """Let a request go. Amended headers hold for one hop, so a redirect is judged anew."""
        sent = event["request"]
        extra = {}
        # Until the document has come, other requests are from the tab's previous page.
        if sent["url"].startswith(self._origin + "/") and (main or self._shows_own_origin()):
            extra = self._headers
            if not main:
                extra = {name: value for name, value in extra.items() if name != "accept"}
        if main:  # the context's cache may hold an older copy
            extra = {"cache-control": "max-age=0"} | extra
        own = {name.lower(): value for name, value in sent["headers"].items()}
        if "cookie" in extra and "cookie" in own:
            extra = extra | {"cookie": merge_cookies(extra["cookie"], own["cookie"])}
        amended = {"headers": _entries((own | extra).items())} if extra else {}
        await self._tab.send("Fetch.continueRequest", requestId=event["requestId"], **amended)

    def _shows_own_origin(self) -> bool:
        return self.document is not None and self.document.url.startswith(self._origin + "/")

    async def _replay(self, event: dict[str, Any], fetched: Response) -> None:
        """Answer with what HTTP has already fetched, so that the host is not asked twice."""
        self._fetched = None
        self.navigations += 1
        self.document = Response(fetched.url, fetched.status, fetched.headers)
        in_jar = self._request.transfer and self._request.transfer.session
        headers = [
            (name, value)
            for name, values in fetched.headers.items()
            if name not in _NOT_REPLAYED and not (name == "set-cookie" and in_jar)
            for value in values.split("\n")
        ]
        await self._tab.send(
            "Fetch.fulfillRequest",
            requestId=event["requestId"],
            responseCode=fetched.status,
            responsePhrase="Fetched",
            responseHeaders=_entries(headers),
            body=b64encode(fetched.body).decode(),
        )

    def _accept_document(self, event: dict[str, Any]) -> bool:
        """Note the main frame's response, and say whether the tab should go on with it."""
        if "responseStatusCode" not in event:
            return True
        sent = event["request"]
        headers = http_headers.read(
            (memoryview(entry["name"].lower().encode()), memoryview(entry["value"].encode()))
            for entry in event["responseHeaders"]
        )
        url = web_url(sent["url"])
        response = Response(url, event["responseStatusCode"], headers)
        if response.status in _REDIRECTS and "location" in headers:
            return True
        if response.status == 407:
            raise failures.failure("proxy login", url)
        attached = headers.get("content-disposition", "").lower().startswith("attachment")
        shown = not attached and response.status not in (204, 205)
        if self.document and not shown:
            return False  # a download that a page starts leaves that page showing
        if response.status < 400 and sent["method"] == "GET" and not (shown and is_page(response)):
            raise NotAPage
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > self._max_bytes:
            raise too_large(self._max_bytes)
        self.document = response
        return True

    def on_request(self, request: BrowserRequest) -> None:
        if request.resource_type not in _CONTENT:
            return
        if request.is_navigation_request() and request.frame.parent_frame is None:
            self._navigation, self._arrived = request, False
        if request is self._navigation or self.document:
            self.count += 1
            self.open.add(request)

    def on_response(self, response: BrowserResponse) -> None:
        request = response.request
        if request is self._navigation:
            self._arrived = True
            self.latency = max(request.timing["responseStart"], 0) / 1000
            # The requests of the document before it never report their end.
            self.open &= {request}
            self.faults.clear()
        elif response.status >= 500 or response.status == 429:
            self._note_fault(request, f"HTTP {response.status}")

    def on_request_end(self, request: BrowserRequest) -> None:
        failure = request.failure
        if failure and failure != "net::ERR_ABORTED":
            if request is not self._navigation:
                self._note_fault(request, failure)
            elif self.loading and not (self.document and self.document.status >= 400):
                self._fail(explain(failure, request.url))
        self.open.discard(request)
        if not self.open:
            self.drained.set()

    def _note_fault(self, request: BrowserRequest, what: str) -> None:
        own = self.document and request.url.startswith(urls.origin(self.document.url) + "/")
        if request in self.open and request.resource_type != "document":
            self.faults[bool(own)] = what

    def on_lost(self) -> None:
        self._fail(crashed())


def web_url(url: str) -> str:
    """A URL from the browser, without fragment or credentials. Raises unless it is http(s)."""
    if (resolved := urls.resolve(url, "")) is None:
        raise off_the_web()
    return resolved


def _entries(headers: Any) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in headers]
