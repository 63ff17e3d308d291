"""A session's place in a browser: a context with its cookies, storage and spare tabs."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, cast

import msgspec
from playwright.async_api import BrowserContext, Error, StorageState

from skitter.fetching.browser.chromium import Chromium
from skitter.fetching.browser.tab import SCRIPT, Tab
from skitter.request import Identity

_Cookies = dict[tuple[str, str, str], Mapping[str, Any]]
_MAX_ORIGINS = 8
_LONG_AGO = 1


class _LocalStorage(msgspec.Struct):
    origin: str
    items: list[tuple[str, str]]


class Belongings:
    """What a session takes from one browser to the next, so that recycling logs no one out.

    Its cookies are not here, since they are in its jar.
    """

    def __init__(self) -> None:
        #: Once a session has needed images it keeps them, rather than move between two browsers.
        self.assets = False
        self._storage: dict[str, list[tuple[str, str]]] = {}

    def keep(self, reported: object) -> None:
        if reported is None:
            return
        storage = msgspec.convert(reported, _LocalStorage)
        self._storage.pop(storage.origin, None)
        if storage.items:
            self._storage[storage.origin] = storage.items
        if len(self._storage) > _MAX_ORIGINS:
            del self._storage[next(iter(self._storage))]

    def storage_state(self) -> StorageState:
        return {
            "origins": [
                {"origin": origin, "localStorage": [{"name": k, "value": v} for k, v in items]}
                for origin, items in self._storage.items()
            ]
        }


class Profile:
    def __init__(
        self,
        chromium: Chromium,
        session: Identity | None,
        proxy: str | None,
        belongings: Belongings,
    ) -> None:
        self.chromium = chromium
        self.session = session
        self.belongings = belongings
        self.spare: list[Tab] = []
        #: Tabs that are being opened or are in use.
        self.busy = 0
        #: It takes no more pages, and closes when its last one is done.
        self.retired = False
        self.last_used = chromium.last_used
        self._proxy = proxy
        self._context: BrowserContext | None = None
        self._lock = asyncio.Lock()
        self._in_jar: _Cookies = {}
        self._in_browser: _Cookies = {}

    async def new_tab(self) -> Tab:
        async with self._lock:
            if self._context is None:
                storage = self.belongings.storage_state()
                self._context = await self.chromium.new_context(self._proxy, storage)
                await self._context.add_init_script(SCRIPT)
        return await Tab.open(self._context, self.chromium.kind.assets)

    async def share_cookies(self, *, from_browser: bool) -> None:
        """Pass on what has changed in the session's jar, and optionally in the browser.

        Only changes travel, so neither side undoes what the other has learnt meanwhile.
        """
        if self.session is None or self._context is None:
            return
        jar = self.session.cookies
        async with self._lock:
            in_browser = _keyed(await self._context.cookies()) if from_browser else self._in_browser
            in_jar = _keyed(jar.export())
            to_browser = _changes(self._in_jar, in_jar)
            changed = _changes(self._in_browser, in_browser)
            if to_jar := [cookie for key, cookie in changed.items() if key not in to_browser]:
                jar.update(to_jar)
                in_jar = _keyed(jar.export())
            if to_browser:
                await _add_cookies(self._context, list(to_browser.values()))
                added = _keyed(await self._context.cookies())
                in_browser = {key: c for key, c in in_browser.items() if key not in to_browser}
                in_browser |= {key: added[key] for key in to_browser if key in added}
            self._in_jar, self._in_browser = in_jar, in_browser

    @property
    def keeps_too_much(self) -> bool:
        """Whether it has cookies though the session's jar takes none."""
        return bool(self._in_browser) and not self._in_jar

    async def close(self) -> None:
        if self._context:
            await self._context.close()


def _keyed(cookies: Iterable[Mapping[str, Any]]) -> _Cookies:
    # A partitioned cookie belongs to one embedding site, which the jar cannot express.
    return {(c["name"], c["domain"], c["path"]): c for c in cookies if not c.get("partitionKey")}


def _changes(before: _Cookies, after: _Cookies) -> _Cookies:
    """The cookies to set, with those that are gone as expired ones."""
    gone = {key: {**old, "expires": _LONG_AGO} for key, old in before.items() if key not in after}
    return {key: cookie for key, cookie in after.items() if before.get(key) != cookie} | gone


async def _add_cookies(context: BrowserContext, cookies: list[Mapping[str, Any]]) -> None:
    try:
        await context.add_cookies(cast(Any, cookies))
    except Error:
        # One cookie that Chromium will not have fails them all.
        for cookie in cookies:
            with suppress(Error):
                await context.add_cookies(cast(Any, [cookie]))
