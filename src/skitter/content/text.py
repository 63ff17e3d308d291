"""The plain text of a tree."""

from turbohtml import Element

_PREFORMATTED = frozenset({"pre", "textarea", "script", "style"})


def one_line(element: Element) -> str:
    """The words of an element, apart wherever a browser sets them apart."""
    if element.tag in _PREFORMATTED:
        return element.text
    return " ".join((element.to_text() or element.text).split())
