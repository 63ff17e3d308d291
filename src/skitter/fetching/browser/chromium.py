"""One Chromium with a Playwright driver of its own.

Each is tied to its parent by a pipe and exits when the pipe closes, so neither outlives this
process however it ends. A driver apiece means that a stuck one holds up no other browser, and that
recycling a browser frees its driver's memory too.
"""

import asyncio
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import psutil
from playwright.async_api import (
    Browser,
    BrowserContext,
    Error,
    Playwright,
    ProxySettings,
    StorageState,
    async_playwright,
)

from skitter.errors import FetchError
from skitter.fetching.browser.options import Options, no_browser

log = logging.getLogger(__name__)

_LAUNCH_TIMEOUT = 60
_CLOSE_TIMEOUT = 5
_LOOPBACK = "127.0.0.1"
# The browser's own traffic (updates, sign-in, safe browsing) goes to this proxy, whose name never
# resolves. Every context sets its own route.
_NOWHERE = "nowhere.invalid"
_FLAGS = (
    f"--proxy-server=http://{_NOWHERE}",
    "--disable-quic",
    # The headless shell and the full browser spell this differently.
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-domain-reliability",
    "--no-pings",
    # Keeping a tab's frame from page to page saves a quarter of a page's CPU time. This replaces
    # Playwright's list of features, so the one that screenshots need is repeated.
    "--enable-features=RenderDocument:level/crashed-frame,CDPScreenshotNewSurface",
)
# Playwright's own value for --blink-settings, which ours replaces: the device has a mouse.
_MOUSE = "primaryHoverType=2,availableHoverTypes=2,primaryPointerType=4,availablePointerTypes=4"


class Kind(NamedTuple):
    """The launch options that vary by request. Browsers are pooled by them."""

    #: Loads images, fonts and media.
    assets: bool
    #: Resolves no names itself, since all its traffic leaves by a proxy on loopback.
    sealed: bool

    @classmethod
    def of(cls, assets: bool, proxy: str | None) -> "Kind":
        return cls(assets, proxy is not None and urlsplit(proxy).hostname == _LOOPBACK)

    def flags(self) -> list[str]:
        settings = "dnsPrefetchingEnabled=false,lazyLoadEnabled=false"
        unresolved = "* ~NOTFOUND, EXCLUDE " + _LOOPBACK if self.sealed else f"{_NOWHERE} ~NOTFOUND"
        flags = [*_FLAGS, f"--host-resolver-rules=MAP {unresolved}"]
        if self.assets:
            return [*flags, f"--blink-settings={settings},{_MOUSE}"]
        return [
            *flags,
            f"--blink-settings={settings},{_MOUSE},imagesEnabled=false",
            "--disable-remote-fonts",
        ]


class Chromium:
    def __init__(self, options: Options, kind: Kind) -> None:
        self.kind = kind
        self.pages = 0
        #: Tabs that are being opened or are in use.
        self.busy = 0
        self.last_used = asyncio.get_running_loop().time()
        #: It takes no more pages, and closes when its last one is done.
        self.retired = False
        self._options = options
        self._user_agent = options.user_agent
        self._driver: Playwright | None = None
        self._process: psutil.Process | None = None
        self._home: TemporaryDirectory[str] | None = None
        self._launched = asyncio.create_task(self._launch())

    @property
    def running(self) -> bool:
        return self._process is not None

    def notice_death(self) -> None:
        """Retire it if its process has ended, which a dead driver cannot report."""
        try:
            self.retired |= bool(self._process and self._process.status() == psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            self.retired = True

    async def _launch(self) -> Browser:
        options = self._options
        executable = options.find_executable()
        environment: dict[str, str | float | bool] = dict(os.environ)
        if options.ca_file and sys.platform == "linux":
            self._home = TemporaryDirectory(prefix="skitter-", ignore_cleanup_errors=True)
            await _trust(options.ca_file, self._home.name)
            environment["HOME"] = self._home.name
        self._driver = await async_playwright().start()
        try:
            browser = await self._driver.chromium.launch(
                executable_path=executable,
                args=[*self.kind.flags(), *options.args],
                env=environment,
                headless=options.headless,
                # Chromium refuses to start its sandbox as root.
                chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
                # Ctrl-C reaches the driver too, and pages in flight should still finish.
                handle_sigint=False,
                timeout=_LAUNCH_TIMEOUT * 1000,
            )
        except Error as error:
            raise _launch_failure(error) from None
        browser.on("disconnected", self._on_disconnected)
        cdp = await browser.new_browser_cdp_session()
        if self._user_agent is None:
            own = (await cdp.send("Browser.getVersion"))["userAgent"]
            self._user_agent = own.replace("HeadlessChrome", "Chrome")
        processes = (await cdp.send("SystemInfo.getProcessInfo"))["processInfo"]
        self._process = psutil.Process(next(p["id"] for p in processes if p["type"] == "browser"))
        return browser

    def _on_disconnected(self, _: Browser) -> None:
        self.retired = True

    async def ready(self) -> Browser:
        return await asyncio.shield(self._launched)

    async def new_context(self, proxy: str | None, storage: StorageState) -> BrowserContext:
        browser = await self.ready()
        width, height = self._options.viewport
        return await browser.new_context(
            proxy=_proxy_settings(proxy),
            storage_state=storage,
            user_agent=self._user_agent,
            viewport={"width": width, "height": height},
            accept_downloads=False,
            # A service worker would answer navigations before they can be checked.
            service_workers="block",
        )

    def memory(self) -> int:
        """Bytes that its processes hold, not counting what they share."""
        total = 0
        for process in self._tree():
            with suppress(psutil.Error):
                info = process.memory_info()
                total += info.rss - getattr(info, "shared", 0)
        return total

    def _tree(self) -> list[psutil.Process]:
        with suppress(psutil.Error):
            if self._process:
                return [self._process, *self._process.children(recursive=True)]
        return []

    async def close(self) -> None:
        self.retired = True
        # A launch that is cut short leaves a driver that nothing can stop, so let it end.
        await asyncio.wait([self._launched])
        self._launched.exception()
        # Nothing in a browser is kept, and killing it is the one way that works on a stuck one.
        tree = self._tree()
        for process in tree:
            with suppress(psutil.Error):
                process.kill()
        if self._driver:
            with suppress(Exception):
                async with asyncio.timeout(_CLOSE_TIMEOUT):
                    await self._driver.stop()
        if self._home:
            self._home.cleanup()
        self._process = None


async def _trust(ca_file: Path, home: str) -> None:
    """Chromium's flags can only make it skip its checks, those of names and dates too."""
    script = Path(__file__).with_name("authorities.py")
    child = await asyncio.create_subprocess_exec(sys.executable, "-I", script, ca_file, home)
    if await child.wait():
        message = "the browser cannot take the certificates of ca_file"
        raise FetchError(message, cause="browser launch", retryable=False)


def _proxy_settings(proxy: str | None) -> ProxySettings:
    if proxy is None:
        return {"server": f"http://{_NOWHERE}", "bypass": "*"}
    parts = urlsplit(proxy)
    # Chromium always lets a SOCKS5 proxy resolve names, and has no "h" to say so.
    scheme = {"socks5h": "socks5", "socks4a": "socks4"}.get(parts.scheme, parts.scheme)
    server = f"{scheme}://{parts.netloc.rpartition('@')[2]}"
    settings: ProxySettings = {"server": server, "bypass": "<-loopback>"}
    if parts.username:
        settings["username"] = unquote(parts.username)
        settings["password"] = unquote(parts.password or "")
    return settings


def _launch_failure(error: Error) -> FetchError:
    if "Executable doesn't exist" in error.message:
        return no_browser("none is installed: run")
    # The details name paths on this machine, so they stay out of the request's error.
    log.warning("The browser did not start: %s", error.message)
    if "sandbox" in error.message.partition("<launched>")[2].lower():
        message = "the browser cannot start its sandbox: allow unprivileged user namespaces"
        return FetchError(message, cause="browser launch", retryable=False)
    return FetchError("the browser did not start: the log says why", cause="browser launch")
