"""Lends out tabs, and opens, recycles and closes the browsers and contexts behind them.

All bookkeeping is synchronous. Whatever has to wait for a browser runs in a task of the pool's
own, so a caller can be cancelled at any point without leaking a tab.
"""

import asyncio
import gc
import logging
from collections.abc import Coroutine
from contextlib import AsyncExitStack, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import psutil

from skitter.errors import FetchError
from skitter.fetching.browser.chromium import Chromium, Kind
from skitter.fetching.browser.failures import crashed
from skitter.fetching.browser.options import NO_BROWSER, Options
from skitter.fetching.browser.profile import Belongings, Profile
from skitter.fetching.browser.tab import Tab
from skitter.request import Identity, Transfer

log = logging.getLogger(__name__)
T = TypeVar("T")
#: A session and its proxy.
_Key = tuple[Identity | None, str | None]

_OPEN_TIMEOUT = 30
_RESET_TIMEOUT = 5
_CLOSE_TIMEOUT = 10
_UPKEEP_INTERVAL = 2
# Playwright keeps a record of every request until its tab closes.
_MAX_PAGES_PER_TAB = 100
_MACHINE_FULL = 90
# Recycling a browser that has only just started would free nothing.
_MIN_PAGES_TO_RELIEVE = 20


@dataclass(eq=False)
class Lease:
    profile: Profile
    slots: asyncio.Semaphore
    tab: Tab | None = None
    ending: "asyncio.Task[None] | None" = None


class Pool:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._slots = asyncio.Semaphore(options.max_tabs)
        #: For what handlers fetch, since they may be holding all the other tabs.
        self._nested_slots = asyncio.Semaphore(options.max_tabs)
        self._browsers: list[Chromium] = []
        self._current: dict[Kind, Chromium] = {}
        #: Least recently used first.
        self._profiles: dict[_Key, Profile] = {}
        self._belongings: WeakKeyDictionary[Identity, Belongings] = WeakKeyDictionary()
        self._sessionless = Belongings()
        #: The session of each request that waits for a tab.
        self._waiting: list[Identity | None] = []
        self._leases: set[Lease] = set()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._upkeep: asyncio.Task[None] | None = None
        self._no_browser: FetchError | None = None
        self._closed = False

    def stats(self) -> dict[str, int]:
        busy = sum(browser.busy for browser in self._browsers)
        return {
            "browsers": sum(browser.running for browser in self._browsers),
            "tabs": busy + sum(len(profile.spare) for profile in self._profiles.values()),
            "busy_tabs": busy,
        }

    async def acquire(self, transfer: Transfer, proxy: str | None, assets: bool) -> Lease:
        """Wait for a tab. Each lease must be given to `release`."""
        slots = self._nested_slots if transfer.is_nested else self._slots
        stand_by = (slots.locked() and transfer.stand_by) or nullcontext
        async with AsyncExitStack() as on_failure:
            self._waiting.append(transfer.session)
            try:
                async with stand_by():
                    await on_failure.enter_async_context(slots)
            finally:
                self._waiting.remove(transfer.session)
            if self._closed or self._no_browser:
                raise _copy(self._no_browser) if self._no_browser else crashed()
            on_failure.pop_all()
        lease = Lease(self._profile_for(transfer.session, proxy, assets), slots)
        self._leases.add(lease)
        self._count(lease.profile, 1)
        lease.profile.chromium.pages += 1
        if lease.profile.spare:
            lease.tab = lease.profile.spare.pop()
        self._trim()
        opening = self._spawn(self._open(lease))
        try:
            await asyncio.shield(opening)
        except BaseException:
            lease.ending = self._spawn(self._end(lease, opening))
            # A launch can be slow, and is of use to others, so it is not waited for.
            if lease.profile.chromium.running:
                await self.release(lease)
            raise
        return lease

    async def share_cookies(self, lease: Lease) -> None:
        """Bring the session's jar up to date with the browser."""
        profile = lease.profile
        await self._tidy(profile.chromium, profile.share_cookies(from_browser=True))

    async def catch_up(self, session: Identity) -> None:
        """Take into the session's jar whatever its handlers have done in their tabs so far."""
        driven = [lease for lease in self._leases if lease.tab and lease.tab.driven]
        for lease in {lease.profile: lease for lease in driven}.values():
            if lease.profile.session is session:
                await self.share_cookies(lease)

    async def release(self, lease: Lease) -> None:
        lease.ending = lease.ending or self._spawn(self._end(lease))
        try:
            await asyncio.shield(lease.ending)
        except asyncio.CancelledError:
            # Whoever cancels expects the tab to be free afterwards. A second cancel ends the wait.
            await asyncio.shield(lease.ending)
            raise

    async def close_session(self, session_id: str) -> None:
        for session in [each for each in self._belongings if each.id == session_id]:
            del self._belongings[session]
        keys = [key for key in self._profiles if key[0] and key[0].id == session_id]
        await asyncio.shield(asyncio.gather(*filter(None, map(self._retire_profile, keys))))

    async def close(self) -> None:
        self._closed = True
        if self._upkeep:
            self._upkeep.cancel()
        for browser in list(self._browsers):
            self._close_browser(browser)
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _count(self, profile: Profile, change: int) -> None:
        profile.busy += change
        profile.chromium.busy += change
        profile.last_used = profile.chromium.last_used = asyncio.get_running_loop().time()

    def _profile_for(self, session: Identity | None, proxy: str | None, assets: bool) -> Profile:
        belongings = (
            self._belongings.setdefault(session, Belongings()) if session else self._sessionless
        )
        belongings.assets |= assets
        browser = self._browser_for(Kind.of(belongings.assets, proxy))
        key = (session, proxy)
        if (old := self._profiles.get(key)) and (old.retired or old.chromium is not browser):
            self._retire_profile(key)
        profile = self._profiles.pop(key, None) or Profile(browser, session, proxy, belongings)
        self._profiles[key] = profile
        return profile

    def _browser_for(self, kind: Kind) -> Chromium:
        browser = self._current.get(kind)
        if browser:
            browser.notice_death()
            if browser.pages >= self._options.max_pages:
                self._recycle(browser)
        if browser is None or browser.retired:
            browser = self._current[kind] = Chromium(self._options, kind)
            self._browsers.append(browser)
            self._close_drained()
            if self._upkeep is None:
                self._upkeep = self._spawn(self._keep_up())
        return browser

    def _recycle(self, browser: Chromium) -> None:
        """Replace a browser, once the one before it has gone: there are at most two of a kind."""
        if not any(other.retired and other.kind == browser.kind for other in self._browsers):
            browser.retired = True

    def _trim(self) -> None:
        """Close the spare tabs and idle contexts that are over the cap, oldest first."""
        self._close_unwanted()
        excess = self.stats()["tabs"] - self._options.max_tabs
        for key, profile in list(self._profiles.items()):
            while excess > 0 and profile.spare:
                self._spawn(self._tidy(profile.chromium, profile.spare.pop(0).close()))
                excess -= 1
            if not profile.busy and len(self._profiles) > 2 * self._options.max_tabs:
                self._retire_profile(key)

    def _close_unwanted(self) -> None:
        """A retired session's context goes once the requests that it was given are done."""
        for key, profile in list(self._profiles.items()):
            session = profile.session
            if session and session.retired and not profile.busy and session not in self._waiting:
                self._retire_profile(key)

    async def _open(self, lease: Lease) -> None:
        profile = lease.profile
        try:
            await profile.chromium.ready()
            async with asyncio.timeout(_OPEN_TIMEOUT):
                if lease.tab:
                    await lease.tab.unpark()
                    if not lease.tab.reusable:
                        await lease.tab.close()
                        lease.tab = None
                lease.tab = lease.tab or await profile.new_tab()
                await profile.share_cookies(from_browser=False)
        except FetchError as error:
            profile.chromium.retired = True
            if error.cause == NO_BROWSER:
                self._no_browser = error
            raise _copy(error) from None
        except Exception as error:
            if "does not support" in str(error):
                message = "a browser cannot log in to a SOCKS proxy: use an HTTP proxy"
                raise FetchError(message, cause="proxy", retryable=False) from None
            log.debug("Cannot open a tab", exc_info=True)
            profile.chromium.retired = True
            raise crashed() from None

    async def _end(self, lease: Lease, opening: "asyncio.Task[None] | None" = None) -> None:
        if opening:
            await asyncio.gather(opening, return_exceptions=True)
        profile, tab = lease.profile, lease.tab
        try:
            if tab and not self._closed:
                await self._reset(profile, tab)
                await self.share_cookies(lease)
                profile.retired |= profile.keeps_too_much
                if tab.reusable and not (profile.retired or profile.chromium.retired):
                    tab.driven = False
                    tab.park()
                    profile.spare.append(tab)
                else:
                    await self._tidy(profile.chromium, tab.close())
        finally:
            self._leases.remove(lease)
            self._count(profile, -1)
            lease.slots.release()
            self._close_drained()
        if profile.retired and not profile.busy:
            await self._tidy(profile.chromium, profile.close())
        self._close_unwanted()

    async def _reset(self, profile: Profile, tab: Tab) -> None:
        tab.watcher = None
        tab.pages += 1
        try:
            if not tab.stuck:
                async with asyncio.timeout(_RESET_TIMEOUT):
                    profile.belongings.keep(await tab.leave())
        except Exception:
            tab.reusable = False
        if tab.stuck or tab.pages >= _MAX_PAGES_PER_TAB:
            tab.reusable = False

    async def _tidy(self, browser: Chromium, work: Coroutine[Any, Any, None]) -> None:
        """Do something that a sound browser does at once, and give up on one that does not."""
        try:
            async with asyncio.timeout(_CLOSE_TIMEOUT):
                await work
        except TimeoutError:
            self._close_browser(browser)
        except Exception:
            log.debug("The browser has gone", exc_info=True)
            browser.notice_death()

    def _retire_profile(self, key: _Key) -> "asyncio.Task[None] | None":
        profile = self._profiles.pop(key)
        profile.retired = True
        for tab in profile.spare:
            tab.stop_timer()
        if profile.busy or profile.chromium.retired:
            return None
        return self._spawn(self._tidy(profile.chromium, profile.close()))

    def _close_drained(self) -> None:
        for browser in [each for each in self._browsers if each.retired and not each.busy]:
            self._close_browser(browser)

    def _close_browser(self, browser: Chromium) -> None:
        if browser not in self._browsers:
            return
        browser.retired = True
        self._browsers.remove(browser)
        for key in [key for key, each in self._profiles.items() if each.chromium is browser]:
            self._retire_profile(key)
        self._spawn(self._dispose(browser))

    async def _dispose(self, browser: Chromium) -> None:
        await browser.close()
        if not self._closed:
            # Playwright's objects form cycles, and are old enough that Python seldom looks at them.
            gc.collect()

    async def _keep_up(self) -> None:
        options = self._options
        while self._browsers:
            await asyncio.sleep(min(_UPKEEP_INTERVAL, options.idle_timeout / 2))
            long_ago = asyncio.get_running_loop().time() - options.idle_timeout
            for browser in self._browsers:
                if not browser.busy and browser.last_used <= long_ago:
                    browser.retired = True
                elif self._holds_too_much(browser):
                    self._recycle(browser)
            for key, profile in list(self._profiles.items()):
                if not profile.busy and profile.last_used <= long_ago:
                    self._retire_profile(key)
            self._close_unwanted()
            self._close_drained()
        self._upkeep = None
        self._no_browser = None  # one may have been installed since

    def _holds_too_much(self, browser: Chromium) -> bool:
        return browser.memory() > self._options.max_memory or (
            browser.pages >= _MIN_PAGES_TO_RELIEVE
            and psutil.virtual_memory().percent >= _MACHINE_FULL
        )


def _copy(error: FetchError) -> FetchError:
    """An error for each request, since a shared one would collect all their tracebacks."""
    return FetchError(str(error), cause=error.cause, retryable=error.retryable)
