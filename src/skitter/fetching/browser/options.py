"""What the parts of the browser fetcher share: its options, and how a browser is found."""

import os
import shutil
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from skitter.errors import FetchError
from skitter.request import Request
from skitter.response import Response

if TYPE_CHECKING:
    from playwright.async_api import Page

NavigationHook = Callable[["Page", Request], Awaitable[None]]

NO_BROWSER = "no browser"
_FULL_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_HEADLESS_SHELLS = ("chromium-headless-shell", "chrome-headless-shell")


class Options(msgspec.Struct, frozen=True, kw_only=True):
    executable: str | None
    args: tuple[str, ...]
    headless: bool
    #: None for that of an ordinary Chrome.
    user_agent: str | None
    headers: dict[str, str]
    ca_file: Path | None
    timeout: float
    max_bytes: int
    viewport: tuple[int, int]
    load_assets: bool
    patience: float
    max_tabs: int
    max_pages: int
    max_memory: int
    idle_timeout: float
    before_navigation: NavigationHook | None
    after_navigation: NavigationHook | None

    def find_executable(self) -> str | None:
        """The program to launch, or None to leave it to Playwright's own install."""
        if chosen := self.executable or os.environ.get("SKITTER_BROWSER"):
            if found := shutil.which(chosen):
                return found
            raise no_browser("SKITTER_BROWSER names no program: correct it, or unset it and run")
        # The shells start and render faster, but cannot show a window.
        names = (_HEADLESS_SHELLS if self.headless else ()) + _FULL_BROWSERS
        return next(filter(None, map(shutil.which, names)), None)


def is_page(response: Response) -> bool:
    return response.media_type in ("text/html", "application/xhtml+xml", "")


def no_browser(remedy: str) -> FetchError:
    message = f"this page needs a browser, but {remedy} playwright install --only-shell chromium"
    return FetchError(message, cause=NO_BROWSER, retryable=False)
