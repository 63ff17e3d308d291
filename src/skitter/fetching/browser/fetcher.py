"""The browser, behind the same seam as HTTP fetching."""

import functools
import os
import shutil
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from skitter import urls
from skitter.checks import check_count, check_number
from skitter.errors import FetchError, MissingExtraError
from skitter.extras import install_command, needs_extra
from skitter.fetching.browser.options import NavigationHook, Options, no_browser
from skitter.fetching.http import Http
from skitter.fetching.proxies import EnvironmentProxies
from skitter.request import Request, Transfer
from skitter.response import Response

if TYPE_CHECKING:
    from skitter.fetching.browser.pool import Pool

# A guess that saves a tab. If the answer is a page after all, it is rendered.
_FILE_ENDINGS = (
    *(".pdf", ".txt", ".xml", ".json", ".csv", ".md", ".gz", ".zip", ".doc", ".docx", ".xls"),
    *(".xlsx", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".mp3", ".mp4"),
)
_MEMORY_PER_TAB = 256 * 2**20


class Browser:
    """Fetches pages with Chromium, and everything that is not a page over HTTP.

    No browser starts until a page needs one. The deadline, size cap, user agent, default
    headers and further certificates are those of `http`.
    """

    def __init__(
        self,
        *,
        http: Http | None = None,
        max_tabs: int | None = None,
        patience: float = 2,
        load_assets: bool = False,
        viewport: tuple[int, int] = (1280, 800),
        before_navigation: NavigationHook | None = None,
        after_navigation: NavigationHook | None = None,
        executable: str | os.PathLike[str] | None = None,
        args: Sequence[str] = (),
        headless: bool = True,
        recycle_after: int = 1000,
        max_memory: int | None = None,
        idle_timeout: float = 30,
    ) -> None:
        if None in (patience, recycle_after, idle_timeout, *viewport):
            raise TypeError("patience, recycle_after, idle_timeout and viewport take numbers")
        check_count("max_tabs", max_tabs)
        check_number("patience", patience)
        check_count("recycle_after", recycle_after)
        check_count("max_memory", max_memory)
        check_number("idle_timeout", idle_timeout)
        width, height = viewport
        check_count("viewport width", width)
        check_count("viewport height", height)
        if isinstance(args, str) or not all(str(arg).startswith("--") for arg in args):
            raise ValueError(f"args must be a list of flags such as '--lang=de', not {args!r}")
        if executable is not None and not shutil.which(executable):
            raise ValueError(f"executable is not a program: {os.fspath(executable)!r}")
        hooks = {"before_navigation": before_navigation, "after_navigation": after_navigation}
        for name, hook in hooks.items():
            if hook is not None and not callable(hook):
                raise TypeError(f"{name} must be an async function, not {hook!r}")
        self.http = http or Http()
        #: How many pages are rendered at once. Further fetches wait for a tab.
        self.max_tabs = max_tabs or min(max(8, 2 * (os.cpu_count() or 1)), 32)
        headers = dict(self.http.headers)
        for negotiated in ("accept", "accept-encoding"):
            headers.pop(negotiated, None)
        self._environment = EnvironmentProxies()
        self._options = Options(
            executable=None if executable is None else os.fspath(executable),
            args=tuple(args),
            headless=headless,
            user_agent=headers.pop("user-agent", None),
            headers=headers,
            ca_file=self.http.ca_file,
            timeout=self.http.timeout,
            max_bytes=self.http.max_bytes,
            viewport=(width, height),
            load_assets=load_assets,
            patience=patience,
            max_tabs=self.max_tabs,
            max_pages=recycle_after,
            max_memory=max_memory or _MEMORY_PER_TAB * max(self.max_tabs, 4),
            idle_timeout=idle_timeout,
            before_navigation=before_navigation,
            after_navigation=after_navigation,
        )
        self._pool: Pool | None = None

    @property
    def cache_identity(self) -> str:
        """Differs between two fetchers whose responses may differ."""
        options = self._options
        hooks = [_name_of(options.before_navigation), _name_of(options.after_navigation)]
        shape = (options.viewport, options.load_assets, options.patience, options.args, hooks)
        return f"browser {shape} {self.http.cache_identity}"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End every browser. The next fetch starts a new one."""
        pool, self._pool = self._pool, None
        if pool:
            await pool.close()
        await self.http.close()

    async def close_session(self, session_id: str) -> None:
        """Drop a session's tabs, cookies and storage, as soon as its pages in flight are done."""
        if self._pool:
            await self._pool.close_session(session_id)

    def stats(self) -> dict[str, int]:
        """The numbers of `browsers`, of `tabs` and of `busy_tabs` among those."""
        return self._pool.stats() if self._pool else {"browsers": 0, "tabs": 0, "busy_tabs": 0}

    async def fetch(self, request: Request) -> Response:
        render, transfer = request.render, request.transfer
        if (render and render.mode == "never") or (transfer and transfer.sink):
            return await self.fetch_plain(request)
        file = urls.target(request.url).partition("?")[0].lower().endswith(_FILE_ENDINGS)
        if request.method == "GET" and request.payload is None and not file:
            return await self.render(request)
        response = await self.fetch_plain(request)
        if response.body and 200 <= response.status < 300 and "html" in response.media_type:
            return await self.render(request, response)
        return response

    async def fetch_plain(self, request: Request) -> Response:
        """Fetch over HTTP, with the cookies that the session's tabs have got up to now."""
        if self._pool and request.transfer and request.transfer.session:
            await self._pool.catch_up(request.transfer.session)
        return await self.http.fetch(request)

    async def render(self, request: Request, fetched: Response | None = None) -> Response:
        """Load a page in a tab. Given its `fetched` HTML, the host is not asked for it again."""
        started = time.monotonic()
        pool = self._open_pool()
        from skitter.fetching.browser.traffic import NotAPage
        from skitter.fetching.browser.visit import Visit

        transfer, render = request.transfer or Transfer(), request.render
        proxy = transfer.session.proxy if transfer.session else None
        if transfer.egress:
            proxy = await transfer.egress.proxy_for(None, proxy)
        proxy = proxy or self._environment.for_url(request.url)
        assets = self._options.load_assets or bool(render and (render.screenshot or render.pdf))
        lease = await pool.acquire(transfer, proxy, assets)
        assert lease.tab is not None
        visit = Visit(lease.tab, request, fetched, self._options)
        try:
            response = await visit.run()
            await pool.share_cookies(lease)
        except NotAPage:
            await pool.release(lease)
            waited = time.monotonic() - started
            response = await self.http.fetch(_redirected(request, visit.traffic.url))
            response.waited += waited
            return response
        except BaseException as error:
            await pool.release(lease)
            if isinstance(error, FetchError) and error.cause == "proxy" and transfer.egress:
                # Chromium has one error for all of the guard's answers. This raises the exact one.
                await self.http.fetch(
                    replace(_redirected(request, visit.traffic.url), method="HEAD")
                )
            raise
        response.browser_page = lease.tab.page
        response.release = functools.partial(pool.release, lease)
        response.waited = max(time.monotonic() - started - visit.traffic.latency, 0)
        return response

    def _open_pool(self) -> "Pool":
        if self._pool is None:
            try:
                with needs_extra("browser", "Rendering"):
                    from skitter.fetching.browser.pool import Pool
            except MissingExtraError:
                # The service's callers see this, so it has no path.
                command = install_command("browser", "python")
                raise no_browser(f"none is installed: run {command} &&") from None
            self._pool = Pool(self._options)
        return self._pool


def _redirected(request: Request, url: str) -> Request:
    if url == request.url and request.method == "GET":
        return request
    headers = request.headers if urls.origin(url) == urls.origin(request.url) else None
    kept = {k: v for k, v in (headers or {}).items() if not k.startswith(("if-", "content-"))}
    return replace(request, url=url, method="GET", payload=None, headers=kept or None)


def _name_of(hook: NavigationHook | None) -> str | None:
    return getattr(hook, "__qualname__", type(hook).__qualname__) if hook else None
