"""The results of CSS and XPath queries: read-only views of a page's tree."""

from collections.abc import Mapping

import turbohtml
from turbohtml import Element

from skitter.content.text import one_line


class Node:
    """An element, or the string or number that an XPath expression gave."""

    __slots__ = ("_value",)

    def __init__(self, value: Element | str) -> None:
        self._value = value

    @property
    def tag(self) -> str | None:
        """The element's name. None for a string."""
        return None if isinstance(self._value, str) else self._value.tag

    @property
    def attrs(self) -> Mapping[str, str]:
        """The attributes as written."""
        element = self._value
        if isinstance(element, str):
            return {}
        return {name: element.attr(name) or "" for name in element.attrs}

    @property
    def text(self) -> str:
        """The text as a reader sees it, on one line. Preformatted text keeps its whitespace."""
        value = self._value
        return value if isinstance(value, str) else one_line(value)

    @property
    def html(self) -> str:
        """The markup, with the element's own tags."""
        value = self._value
        return turbohtml.escape(value) if isinstance(value, str) else value.html

    def css(self, selector: str) -> list["Node"]:
        """The descendants that match a CSS selector."""
        return [] if isinstance(self._value, str) else css(self._value, selector)

    def xpath(self, expression: str) -> list["Node"]:
        """The results of an XPath 1.0 expression. Start it with "." to stay inside this node."""
        return [] if isinstance(self._value, str) else xpath(self._value, expression)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<Node {self.tag or 'string'} {self.text[:40]!r}>"


def css(root: turbohtml.Node, selector: str) -> list[Node]:
    return [Node(element) for element in root.select(selector)]


def xpath(root: turbohtml.Node, expression: str) -> list[Node]:
    return [Node(value) for value in xpath_values(root.xpath(expression))]


def xpath_values(found: list[turbohtml.Node | str] | str | float | bool) -> list[Element | str]:
    """Any XPath result as elements and strings, which are spelt as XPath's string() does."""
    if isinstance(found, list):
        return [item if isinstance(item, Element | str) else item.text for item in found]
    if isinstance(found, bool):
        return ["true" if found else "false"]
    if isinstance(found, float):
        return [str(int(found)) if found.is_integer() else str(found)]
    return [str(found)]


def check_css(name: str, selector: str) -> None:
    if not isinstance(selector, str):
        raise TypeError(f"{name} must be a CSS selector in one string, not {selector!r}")
    try:
        Element("p").matches(selector)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{name} is not a valid CSS selector: {error}") from None
