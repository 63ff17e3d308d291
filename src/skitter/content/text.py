"""The plain text of a tree."""

from turbohtml import Element, Text

# fmt: off
HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
BLOCKS = frozenset({
    *HEADINGS, "address", "article", "aside", "blockquote", "caption", "center", "dd", "details",
    "dialog", "dir", "div", "dl", "dt", "fieldset", "figcaption", "figure", "footer", "form",
    "header", "hgroup", "hr", "legend", "li", "main", "menu", "nav", "ol", "p", "pre", "search",
    "section", "summary", "table", "tbody", "td", "tfoot", "th", "thead", "tr", "ul",
})
# fmt: on
_APART = BLOCKS | {"br", "option"}
_UNSEEN = frozenset({"script", "style"})
_PREFORMATTED = _UNSEEN | {"pre", "textarea"}


def squeeze(text: str) -> str:
    return " ".join(text.split())


def has_text(element: Element) -> bool:
    return next(element.stripped_strings, None) is not None


def has_blocks(element: Element) -> bool:
    return len(element) > 0 and any(part.tag in BLOCKS for part in element.iter_elements())


def is_blank(element: Element) -> bool:
    """Whether it shows nothing at all."""
    return not has_text(element) and not element.select_one("img, input, hr, br")


def first_text(element: Element) -> Text | None:
    texts = (node for node in element.descendants if type(node) is Text)
    return next((text for text in texts if text.data.strip()), None)


def one_line(element: Element) -> str:
    """The words of an element, apart wherever a browser sets them apart."""
    if element.tag in _PREFORMATTED:
        return text_with_breaks(element)
    return squeeze(text_with_breaks(element))


def text_with_breaks(element: Element) -> str:
    """The text with its whitespace, and a line break for each <br> and between blocks."""
    if len(element) == 1 and type(element[0]) is Text:
        return element.text
    parts = ["\n"]
    stack = [(iter(element), False)]
    while stack:
        children, apart = stack[-1]
        for node in children:
            if type(node) is Text:
                parts.append(node.data)
            elif type(node) is Element and (tag := node.tag) not in _UNSEEN:
                if tag == "br" or (tag in _APART and not parts[-1].endswith("\n")):
                    parts.append("\n")
                stack.append((iter(node), tag in _APART))
                break
        else:
            stack.pop()
            if apart and not parts[-1].endswith("\n"):
                parts.append("\n")
    return "".join(parts[1:])
