"""What a request asks of a browser, as plain data.

Nothing here is script text: selectors and typed text reach the page as arguments.
"""

from typing import Literal, get_args

import msgspec

from skitter.checks import check_choice, check_count, check_number

RenderMode = Literal["auto", "never", "always"]
ScreenshotArea = Literal["viewport", "full_page"]


def _check_text(name: str, value: object, *, empty: bool = False) -> None:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    if not empty and not value:
        raise ValueError(f"{name} must not be empty")


class _Action(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Wait(_Action, frozen=True, tag="wait"):
    """Wait until an element exists, or for a fixed time."""

    selector: str | None = None
    seconds: float | None = None

    def __post_init__(self) -> None:
        if (self.selector is None) == (self.seconds is None):
            raise ValueError("Wait takes either a selector or seconds")
        if self.selector is not None:
            _check_text("selector", self.selector)
        check_number("seconds", self.seconds, zero=True)


class Click(_Action, frozen=True, tag="click"):
    """Click the first match. An `optional` click is skipped if nothing visible matches."""

    selector: str
    optional: bool = False

    def __post_init__(self) -> None:
        _check_text("selector", self.selector)


class Type(_Action, frozen=True, tag="type"):
    """Replace the text of the first match. With a selector of None, type where the focus is."""

    selector: str | None
    text: str

    def __post_init__(self) -> None:
        if self.selector is not None:
            _check_text("selector", self.selector)
        _check_text("text", self.text, empty=True)


class Press(_Action, frozen=True, tag="press"):
    """Press a key, such as "Enter" or "ArrowDown", where the focus is."""

    key: str

    def __post_init__(self) -> None:
        _check_text("key", self.key)


class Scroll(_Action, frozen=True, tag="scroll"):
    """Scroll the page, or the first match, by `pixels` or else by its own height."""

    direction: Literal["down", "up"] = "down"
    pixels: int | None = None
    selector: str | None = None

    def __post_init__(self) -> None:
        check_choice("direction", self.direction, ("down", "up"))
        check_count("pixels", self.pixels)
        if self.selector is not None:
            _check_text("selector", self.selector)


class InfiniteScroll(_Action, frozen=True, tag="infinite_scroll"):
    """Scroll the page, or the first match, to its end again and again until it stops growing."""

    max_scrolls: int = 50
    selector: str | None = None

    def __post_init__(self) -> None:
        if self.max_scrolls is None:
            raise TypeError("max_scrolls must be a whole number, not None")
        check_count("max_scrolls", self.max_scrolls)
        if self.selector is not None:
            _check_text("selector", self.selector)


Action = Wait | Click | Type | Press | Scroll | InfiniteScroll


class Render(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """How to render one page. The steps happen in the order of the fields."""

    mode: RenderMode = "auto"
    #: A CSS selector that must match before the page counts as loaded.
    wait_for: str | None = None
    #: Seconds to wait after that.
    wait: float | None = None
    actions: tuple[Action, ...] = ()
    #: Puts a PNG in the response's artifacts, as "screenshot".
    screenshot: ScreenshotArea | None = None
    #: Puts the printed page in the response's artifacts, as "pdf".
    pdf: bool = False

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, get_args(RenderMode))
        if self.wait_for is not None:
            _check_text("wait_for", self.wait_for)
        check_number("wait", self.wait, zero=True)
        if self.screenshot is not None:
            check_choice("screenshot", self.screenshot, get_args(ScreenshotArea))
        msgspec.structs.force_setattr(self, "actions", tuple(self.actions))
        for action in self.actions:
            if not isinstance(action, _Action):
                raise TypeError(f"actions must be Wait, Click, Type and the like, not {action!r}")
        if self.mode == "never" and self.needs_browser:
            raise ValueError("waits, actions, screenshots and PDFs need a mode other than 'never'")

    @property
    def needs_browser(self) -> bool:
        """Whether only a browser can do what is asked, whatever the page is like."""
        return self.mode == "always" or bool(
            self.wait_for or self.wait or self.actions or self.screenshot or self.pdf
        )
