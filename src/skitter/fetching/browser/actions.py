"""Carries out declarative actions. Selectors and text are always arguments, never script.

Playwright's own timeouts are off: the request's deadline covers them all.
"""

import asyncio
from collections.abc import Awaitable, Callable

from playwright.async_api import Error, Locator, Page

from skitter.errors import FetchError
from skitter.rendering import Action, Click, InfiniteScroll, Press, Render, Scroll, Type, Wait

_FIRST_INVALID = """selectors => selectors.find(selector => {
  try { document.createDocumentFragment().querySelector(selector); } catch { return true; }
})"""
# A screen at a time, with a frame drawn after each, so that whatever loads on sight is seen.
# Returns the height there is to scroll, which tells whether a list has grown.
_SCROLL = """async (element, [sign, pixels]) => {
  const scrolls = e => e.scrollHeight > e.clientHeight + 1;
  const panes = () => [...document.querySelectorAll("body, body *")]
    .filter(e => scrolls(e) && /auto|scroll/.test(getComputedStyle(e).overflowY))
    .sort((a, b) => b.clientWidth * b.clientHeight - a.clientWidth * a.clientHeight);
  const page = document.scrollingElement ?? element;
  const whole = element === document.documentElement;
  const pane = !whole ? element : scrolls(page) ? page : panes()[0] ?? page;
  const screen = Math.max(pane.clientHeight, 100);
  const height = pane.scrollHeight;
  // New rows can come in above the screen, with the mark that asks for more, while a footer shows.
  const tail = Math.min(pane.scrollTop, height - 5 * screen);
  if (pixels === "all") pane.scrollTo({ top: tail, behavior: "instant" });
  let rest = pixels === "all" ? height - pane.scrollTop : pixels ?? screen;
  for (let moved = true; rest > 0 && moved; rest -= screen) {
    const before = pane.scrollTop;
    pane.scrollBy({ top: sign * Math.min(rest, screen), behavior: "instant" });
    moved = pane.scrollTop !== before;
    await new Promise(drawn => requestAnimationFrame(() => requestAnimationFrame(drawn)));
  }
  return height;
}"""


def selectors_of(render: Render) -> list[str]:
    found = [render.wait_for, *(getattr(action, "selector", None) for action in render.actions)]
    return [selector for selector in found if selector]


async def check_selectors(page: Page, selectors: list[str]) -> None:
    """Accept CSS alone: Playwright would also take XPath and selector engines of its own."""
    if invalid := await page.evaluate(_FIRST_INVALID, selectors):
        message = f"not a valid CSS selector: {invalid[:200]!r}"
        raise FetchError(message, cause="invalid selector", retryable=False)


def _matches(page: Page, selector: str | None) -> Locator:
    return page.locator(f"css={selector or ':root'}")


def _visible(page: Page, selector: str) -> Locator:
    return _matches(page, selector).filter(visible=True).first


async def perform(action: Action, page: Page, settle: Callable[[], Awaitable[bool]]) -> None:
    """Do one action and wait for its effects. `settle` says whether there is time for more."""
    try:
        match action:
            case Wait(selector=None, seconds=seconds):
                await asyncio.sleep(seconds or 0)
            case Wait(selector):
                await _matches(page, selector).first.wait_for(state="attached", timeout=0)
            case Click(selector, optional):
                if not optional or await _visible(page, selector).count():
                    await _visible(page, selector).click(timeout=0)
            case Type(selector, text):
                await _type(page, selector, text)
            case Press(key):
                await page.keyboard.press(key)
            case Scroll(direction, pixels, selector):
                sign = 1 if direction == "down" else -1
                await _matches(page, selector).first.evaluate(_SCROLL, [sign, pixels], timeout=0)
            case InfiniteScroll():
                await _scroll_to_end(action, page, settle)
                return
    except Error as error:
        if "Unknown key" in error.message or "Element is not an" in error.message:
            message = f"cannot {describe(action)}: no such key, or not a field that takes text"
            raise FetchError(message, cause="invalid action", retryable=False) from None
        raise
    await settle()


async def _type(page: Page, selector: str | None, text: str) -> None:
    if selector is None:
        await page.keyboard.type(text)
        return
    # A real key press follows, for pages that listen to keys rather than to input.
    await _visible(page, selector).fill(text, timeout=0)
    await page.keyboard.press("End")


async def _scroll_to_end(
    action: InfiniteScroll, page: Page, settle: Callable[[], Awaitable[bool]]
) -> None:
    pane = _matches(page, action.selector).first
    await page.evaluate("window[Symbol.for('skitter')]?.keepRows()")
    for _ in range(action.max_scrolls):
        height = await pane.evaluate(_SCROLL, [1, "all"], timeout=0)
        if not await settle() or await pane.evaluate(_SCROLL, [1, 0]) == height:
            return


def describe(action: Action) -> str:
    """For errors. It leaves out typed text, which may be a password."""
    if isinstance(action, Press):
        return f"press {action.key[:200]!r}"
    verbs = {Wait: "wait for", Click: "click", Type: "type in"}
    target = repr(action.selector[:200]) if action.selector else "the page"
    return f"{verbs.get(type(action), 'scroll')} {target}"
