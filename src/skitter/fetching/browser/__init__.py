"""Fetching with Chromium. Playwright is imported only when the first page is rendered."""

from skitter.fetching.browser.fetcher import Browser

__all__ = ["Browser"]
