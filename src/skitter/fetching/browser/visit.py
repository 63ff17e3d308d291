"""Loads one page in a tab, waits for it, acts on it and reads it."""

import asyncio
import logging
import secrets
from contextlib import suppress

import msgspec
from playwright.async_api import Error, Frame

from skitter.errors import FetchError, SkitterError
from skitter.fetching.browser import actions
from skitter.fetching.browser.failures import crashed, explain, off_the_web
from skitter.fetching.browser.options import NavigationHook, Options
from skitter.fetching.browser.settling import Probe, Settling
from skitter.fetching.browser.tab import Tab
from skitter.fetching.browser.traffic import NotAPage, Traffic, web_url
from skitter.fetching.codings import too_large
from skitter.rendering import Render, Wait
from skitter.request import Request
from skitter.response import Response

log = logging.getLogger(__name__)

# Waits that may be cut short end this far into the deadline, which leaves time to read the page.
_WAITING_SHARE = 0.8
_PAUSE_FOR_REQUESTS = 0.25
_MAX_FRAMES = 50
_FRAME_ANSWERS_WITHIN = 5
_MAX_SCREENSHOT_HEIGHT = 16_384
_MARK_FRAME = "(element, mark) => window[Symbol.for('skitter')].markFrame(element, mark)"
# These describe the shell, and say nothing of what its scripts made.
_SHELL_HEADERS = (
    "content-encoding",
    "content-length",
    "etag",
    "expires",
    "last-modified",
    "transfer-encoding",
)
_BETWEEN_DOCUMENTS = ("xecution context", "Cannot find context", "target navigated")
_RESTRICTIONS = ("no-store", "private")


class _Read(msgspec.Struct):
    url: str
    html: str | None


class _HookFailed(Exception):
    """Carries a hook's own exception past the handling of the browser's."""


class Visit:
    def __init__(
        self, tab: Tab, request: Request, fetched: Response | None, options: Options
    ) -> None:
        timeout = request.timeout or options.timeout
        max_bytes = request.max_bytes or options.max_bytes
        self.traffic = Traffic(tab, request, fetched, options, max_bytes, self._fail)
        self._tab = tab
        self._request = request
        self._render = request.render or Render()
        self._options = options
        self._timeout = timeout
        self._max_bytes = max_bytes
        self._loop = asyncio.get_running_loop()
        self._wait_until = self._loop.time() + timeout * _WAITING_SHARE
        self._deadline = asyncio.timeout(timeout)
        self._failure: Exception | None = None
        self._step = "load the page"
        self._frames_left = _MAX_FRAMES

    async def run(self) -> Response:
        try:
            async with self._deadline:
                return await self._visit()
        except _HookFailed as wrapper:
            raise self._failure or wrapper.args[0] from None
        except asyncio.CancelledError:
            self._tab.stuck = True
            raise
        except Exception as error:
            failure = self._failure or self._explain(error)
            # A call that was cut short may still be at work in the tab.
            self._tab.stuck |= not isinstance(failure, NotAPage)
            raise failure from None
        finally:
            self.traffic.loading = False

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, SkitterError | NotAPage):
            return error
        if isinstance(error, TimeoutError):
            return self._timed_out()
        log.debug("The browser failed", exc_info=error)
        if self._tab.stuck or "closed" in str(error):
            return crashed()
        return FetchError(f"the browser could not {self._step}", cause="browser error")

    def _timed_out(self) -> FetchError:
        return FetchError(f"could not {self._step} within {self._timeout:g} s", cause="timeout")

    def _fail(self, error: Exception) -> None:
        """End the visit from outside, whatever it is waiting for."""
        if self.traffic.loading and self._failure is None and not self._deadline.expired():
            self._failure = error
            self._deadline.reschedule(0)

    @property
    def _status(self) -> int:
        return self.traffic.document.status if self.traffic.document else 0

    async def _visit(self) -> Response:
        tab, render, traffic = self._tab, self._render, self.traffic
        if selectors := actions.selectors_of(render):
            await actions.check_selectors(tab.page, selectors)
        await self._call_hook(self._options.before_navigation)
        await tab.intercept(traffic.patterns())
        tab.watcher = traffic
        outcome = await tab.send("Page.navigate", url=self._request.url)
        failure = outcome.get("errorText")
        if outcome.get("isDownload") and self._request.method == "GET":
            raise NotAPage
        if failure and self._status < 400:
            raise explain(failure, traffic.url)
        if failure:  # an error status without a page to show
            return self._response(None, "")
        if self._options.after_navigation:
            await self._parsed()
            await self._call_hook(self._options.after_navigation)
        steps = [Wait(render.wait_for)] if render.wait_for else []
        steps += [Wait(seconds=render.wait)] if render.wait else []
        # An error page may still send the tab on, but will not have what the steps look for.
        if self._status >= 400 or not steps:
            await self._settle()
        if self._status < 400:
            for action in (*steps, *render.actions):
                self._step = actions.describe(action)
                await actions.perform(action, tab.page, self._settle)
        self._step = "read the page"
        response = await self._read_page()
        response.artifacts = await self._capture()
        if self._failure:
            raise self._failure
        return response

    async def _call_hook(self, hook: NavigationHook | None) -> None:
        try:
            if hook:
                await hook(self._tab.page, self._request)
        except Exception as error:
            raise _HookFailed(error) from None

    async def _probe(self, frame: Frame | None) -> Probe | None:
        """Look at a frame. None while it is between two documents."""
        try:
            probe = msgspec.convert(await self._tab.call(frame, "probe"), Probe | None)
        except Error as error:
            if any(sign in error.message for sign in _BETWEEN_DOCUMENTS):
                return None
            raise
        if probe and probe.text > self._max_bytes:
            raise too_large(self._max_bytes)
        return probe

    async def _parsed(self) -> None:
        while (probe := await self._probe(None)) is None or probe.state == "loading":
            await self._pause(0.02)

    async def _pause(self, seconds: float) -> None:
        """Sleep. While requests are open there is little to see, so sleep until they end."""
        self.traffic.drained.clear()
        if self.traffic.open:
            seconds = _PAUSE_FOR_REQUESTS
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.traffic.drained.wait()

    async def _settle(self, frame: Frame | None = None) -> bool:
        """Wait for the content. Returns whether there is time left for more waiting."""
        traffic, clock = self.traffic, self._loop.time
        lenient = frame is not None or self._status >= 400
        settling = Settling(self._options.patience, clock(), lenient=lenient)
        if traffic.open:
            await self._pause(0)
        while True:
            probe = await self._probe(frame)
            pause: float | None = 0.02
            if probe and not (frame is None and traffic.navigating):
                pending = bool(traffic.open)
                pause = settling.pause(probe, traffic.count, pending, clock())
                incomplete = probe.state == "loading" or (probe.unfilled and pending)
                if clock() >= self._wait_until and (frame or not incomplete):
                    pause = None
                if pause is None and frame is None:
                    self._check_filled(probe)
            if pause is None:
                return clock() < self._wait_until
            await self._pause(pause)

    def _check_filled(self, probe: Probe) -> None:
        """A shell that stayed empty because its data did not come is a failure, not a page."""
        faults = self.traffic.faults
        fault = faults.get(True) or (faults.get(False) if probe.empty else None)
        if fault and probe.unfilled and self._status < 400 and not self._tab.page.frames[1:]:
            message = f"the page stayed empty after one of its requests failed: {fault}"
            raise FetchError(message, cause="incomplete page")

    async def _read_page(self) -> Response:
        while True:
            navigations = self.traffic.navigations
            try:
                url, html = await self._read(None)
            except Error:
                if navigations == self.traffic.navigations and not self.traffic.navigating:
                    raise
            else:
                if navigations == self.traffic.navigations:
                    return self._response(url, html)
            await self._settle()

    async def _read(self, frame: Frame | None) -> tuple[str, str]:
        # A frame without a URL never got a document, and would never answer.
        children = [each for each in (frame or self._tab.page.main_frame).child_frames if each.url]
        children = children[: self._frames_left]
        self._frames_left -= len(children)
        inner = await asyncio.gather(*map(self._read_child, children))
        read = msgspec.convert(await self._tab.call(frame, "read", self._max_bytes), _Read)
        html = read.html
        for mark, content in inner:
            html = html and html.replace(f"<!--{mark}-->", content, 1)
        if html is None or len(html) > self._max_bytes:
            raise too_large(self._max_bytes)
        return read.url, html

    async def _read_child(self, frame: Frame) -> tuple[str, str]:
        """A visible frame's content and the mark left in its place. A broken frame is left out."""
        mark = secrets.token_hex(8)
        halfway = (self._wait_until + (self._deadline.when() or 0)) / 2
        with suppress(Error, TimeoutError):
            async with asyncio.timeout_at(halfway):
                element = await frame.frame_element()
                if await element.evaluate(_MARK_FRAME, mark):
                    async with asyncio.timeout(_FRAME_ANSWERS_WITHIN):
                        await self._probe(frame)
                    await self._settle(frame)
                    url, html = await self._read(frame)
                    return mark, "" if url.startswith("chrome-error:") else html
        return mark, ""

    def _response(self, url: str | None, html: str) -> Response:
        document = self.traffic.document
        if document is None:
            raise off_the_web()
        if url and url.startswith("chrome-error:") and document.status >= 400:
            url, html = None, ""
        body = html.encode()
        if len(body) > self._max_bytes:
            raise too_large(self._max_bytes)
        headers = {k: v for k, v in document.headers.items() if k not in _SHELL_HEADERS}
        headers["content-type"] = "text/html; charset=utf-8"
        caching = headers.pop("cache-control", "").lower()
        if kept := [word for word in _RESTRICTIONS if word in caching]:
            headers["cache-control"] = ", ".join(kept)
        final = web_url(url) if url else document.url
        return Response(final, document.status, headers, body, rendered=True)

    async def _capture(self) -> dict[str, bytes] | None:
        page, render = self._tab.page, self._render
        artifacts = {}
        if render.screenshot:
            self._step = "take a screenshot"
            artifacts["screenshot"] = await page.screenshot(
                full_page=render.screenshot == "full_page",
                # The image is cut to the page, and to a size that cannot exhaust memory.
                clip={"x": 0, "y": 0, "width": 4096, "height": _MAX_SCREENSHOT_HEIGHT},
                timeout=0,
            )
        if render.pdf:
            self._step = "print the page"
            artifacts["pdf"] = await page.pdf(print_background=True)
        return artifacts or None
