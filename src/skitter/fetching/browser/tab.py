"""One tab, which shows one page after another."""

import asyncio
import functools
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import Any, Protocol

from playwright.async_api import BrowserContext, CDPSession, Error, Frame, Page, Request, Response

SCRIPT = files(__package__).joinpath("page.js").read_text("utf-8")
_API = "window[Symbol.for('skitter')]"
_BLANK_AFTER = 1.0
# Left alone, a renderer holds on to dozens of past pages before it collects them.
_COLLECT_EVERY = 10
# Calls whose effect lasts beyond a navigation. A tab on which one was made is not used again.
_LASTING_CALLS = (
    "add_init_script",
    "add_locator_handler",
    "emulate_media",
    "expose_binding",
    "expose_function",
    "on",
    "once",
    "route",
    "route_from_har",
    "route_web_socket",
    "set_default_navigation_timeout",
    "set_default_timeout",
    "set_extra_http_headers",
    "set_viewport_size",
)


class Watcher(Protocol):
    """Follows a tab while it loads one page."""

    #: False once the page is in the hands of a handler.
    loading: bool

    async def on_paused(self, event: dict[str, Any]) -> None: ...
    def on_request(self, request: Request) -> None: ...
    def on_response(self, response: Response) -> None: ...
    def on_request_end(self, request: Request) -> None: ...
    def on_lost(self) -> None: ...


class Tab:
    """Navigates and reads over the DevTools protocol, at half the cost of Playwright's calls."""

    def __init__(self, page: Page, cdp: CDPSession, frame_id: str, assets: bool) -> None:
        self.page = page
        self.frame_id = frame_id
        #: Whether it loads images, fonts and media.
        self.assets = assets
        self.watcher: Watcher | None = None
        self.reusable = True
        #: It may never answer again, so it is closed without being asked anything.
        self.stuck = False
        #: It has made requests in the hands of a handler, which may have changed cookies.
        self.driven = False
        self.pages = 0
        self._cdp = cdp
        self._patterns: list[dict[str, str]] = []
        self._popups: list[Page] = []
        self._blank_timer: asyncio.TimerHandle | None = None
        self._blanking: asyncio.Task[None] | None = None
        cdp.on("Fetch.requestPaused", self._on_paused)
        page.on("request", self._on_request)
        page.on("response", lambda response: self._tell("on_response", response))
        page.on("requestfinished", lambda request: self._tell("on_request_end", request))
        page.on("requestfailed", lambda request: self._tell("on_request_end", request))
        page.on("popup", self._on_popup)
        page.on("crash", self._on_lost)
        page.on("close", self._on_lost)
        for name in _LASTING_CALLS:
            setattr(page, name, self._noting_use(getattr(page, name)))

    @classmethod
    async def open(cls, context: BrowserContext, assets: bool) -> "Tab":
        page = await context.new_page()
        cdp = await context.new_cdp_session(page)
        tree = await cdp.send("Page.getFrameTree")
        return cls(page, cdp, tree["frameTree"]["frame"]["id"], assets)

    def _noting_use(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            self.reusable = False
            return method(*args, **kwargs)

        return call

    def _tell(self, event: str, *args: object) -> None:
        if self.watcher:
            getattr(self.watcher, event)(*args)

    def _on_request(self, request: Request) -> None:
        if self.watcher:
            self.driven |= not self.watcher.loading
            self.watcher.on_request(request)

    def _on_lost(self, _: Page) -> None:
        self.reusable, self.stuck = False, True
        self._tell("on_lost")

    async def _on_popup(self, popup: Page) -> None:
        if self.watcher and not self.watcher.loading:
            self._popups.append(popup)
        else:
            with suppress(Exception):
                await popup.close()

    async def _on_paused(self, event: dict[str, Any]) -> None:
        # The request or the whole tab may be gone by the time it is answered.
        with suppress(Exception):
            if self.watcher:
                await self.watcher.on_paused(event)
            else:
                await self.refuse(event)

    async def send(self, method: str, **params: Any) -> dict[str, Any]:
        return await self._cdp.send(method, params)

    async def refuse(self, event: dict[str, Any]) -> None:
        """Drop a paused request. A navigation that is dropped leaves the page as it was."""
        await self.send("Fetch.failRequest", requestId=event["requestId"], errorReason="Aborted")

    async def intercept(self, patterns: list[dict[str, str]]) -> None:
        if patterns != self._patterns:
            await self.send("Fetch.enable", patterns=patterns)
            self._patterns = patterns

    async def call(self, frame: Frame | None, name: str, number: int = 0) -> Any:
        """Call a function of page.js, in a child frame or else in the main one."""
        expression = f"{_API} ? {_API}.{name}({number:d}) : 'absent'"
        result = await self._evaluate(frame, expression)
        if result == "absent":  # a document whose scripts are turned off
            result = await self._evaluate(frame, f"{SCRIPT}\n{expression}")
        return result

    async def _evaluate(self, frame: Frame | None, expression: str) -> Any:
        if frame:
            return await frame.evaluate(expression)
        reply = await self.send("Runtime.evaluate", expression=expression, returnByValue=True)
        if "exceptionDetails" in reply:
            raise Error("the page's scripts keep it from being read")
        return reply["result"].get("value")

    async def leave(self) -> Any:
        """Reset the tab, and return the page's local storage."""
        while self._popups:
            await self._popups.pop().close()
        storage, _ = await asyncio.gather(
            self.call(None, "leave"), self.send("Page.resetNavigationHistory")
        )
        if self.pages % _COLLECT_EVERY == 0:
            await self.send("HeapProfiler.collectGarbage")
        return storage

    def park(self) -> None:
        """Unload the page unless another replaces it soon, which saves a navigation."""
        self._blank_timer = asyncio.get_running_loop().call_later(_BLANK_AFTER, self._start_blank)

    def _start_blank(self) -> None:
        self._blanking = asyncio.create_task(self._blank())

    async def _blank(self) -> None:
        try:
            await self.send("Page.navigate", url="about:blank")
        except Exception:
            self.reusable = False

    async def unpark(self) -> None:
        blanking, self._blanking = self._blanking, None
        self.stop_timer()
        if blanking:
            await blanking

    def stop_timer(self) -> None:
        if self._blank_timer:
            self._blank_timer.cancel()

    async def close(self) -> None:
        self.stop_timer()
        for page in (self.page, *self._popups):
            await page.close()
