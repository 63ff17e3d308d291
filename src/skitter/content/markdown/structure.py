"""Elements that Markdown lacks, or that pages misuse, rewritten as ones that it has."""

import re
from collections.abc import Callable

from turbohtml import Element, Node, Text, XPath

from skitter.content.markdown.code import fix_code_span
from skitter.content.markdown.inline import (
    KINDS,
    fix_emphasis,
    fix_script,
    part_from_block,
)
from skitter.content.markdown.links import move_link
from skitter.content.markdown.raw import RAW, raw
from skitter.content.text import (
    BLOCKS,
    HEADINGS,
    first_text,
    is_blank,
    squeeze,
)

_UNSEEN_STYLE = re.compile(r"(?:^|;)\s*(?:display\s*:\s*none|visibility\s*:\s*hidden)")
_NOT_IN_TERM = "b, strong, p, div, ul, ol, dl, pre, table, h1, h2, h3, h4, h5, h6"
_WRAPPERS = ("div", "span", "font", "center", "section", "article")
_MAX_FORMATTING = 12  # levels, below those of _DEEP
_DEEP = XPath("." + "/*" * 64)
# turbohtml would write the whole list as HTML, were it to hold a ninth level.
_TOO_DEEP = ":is(ul, ol) " * 8 + "*"
_NEVER_SHOWN = "script, style, svg, select"
_TASK = ':is(li, li > p:first-child) > [type="checkbox" i]:first-child'
_FOLDED = re.compile(
    r"accordion|collaps|expand|toggle|spoiler|answer|faq|pane|content|(?<![a-z])tabs?(?![a-z])"
    r"|more|^S:[0-9a-f]+ ",
    re.IGNORECASE,
)
_POPUP = re.compile("dialog|modal|popup|menu|tooltip|cookie|consent", re.IGNORECASE)
_SPACE = " \t\r\n\xa0"
_NOTICES = ("note", "tip", "important", "caution", "warning")
NOTICE_BOX = ", ".join(f".{name}" for name in (*_NOTICES, "admonition", "callout", "alert"))
_INTEGER = re.compile(r"\s*(-?\d{1,9})\s*")


def drop_hidden(root: Element, dialogs: list[Element]) -> None:
    """Drop what no reader sees. What a click or a script is to reveal stays."""
    # Two plain selectors cost half as much as a list of both.
    hidden = [dialog for dialog in dialogs if dialog.attr("open") is None]
    hidden += [part for part in root.select("[hidden]") if part.attr("hidden") != "until-found"]
    for part in root.select("[style]"):
        style = (part.attr("style") or "").lower()
        if ("none" in style or "hidden" in style) and _UNSEEN_STYLE.search(style):
            hidden.append(part)
    if hidden := [element for element in hidden if not _is_folded(element)]:
        size = len(root.text)
        for element in [element for element in hidden if len(element.text) * 2 <= size]:
            element.extract()


def _is_folded(element: Element) -> bool:
    """A closed tab or accordion, or a part that the server streamed ahead of its script."""
    names = " ".join(element.attr(name) or "" for name in ("id", "class", "role"))
    if _POPUP.search(names):
        return False
    return bool(
        _FOLDED.search(names)
        or element.attr("aria-labelledby")
        or element.matches(":is([aria-expanded], :has(> [aria-expanded])) + *")
        or _follows_question(element)
    )


def _follows_question(element: Element) -> bool:
    before = next((node for node in element.previous_siblings if type(node) is Element), None)
    return before is not None and before.text.rstrip(_SPACE + "+").endswith(("?", "？"))


def flatten_depths(root: Element) -> None:
    """Keep only the text and blocks of formatting that is nested absurdly deep.

    Most fixes read all that is below their element, which in such a tree is all of it each time.
    Plain wrappers cost nothing, so a page that merely forgets to close them loses nothing.
    """
    for deep in _DEEP(root):  # type: ignore[union-attr]
        assert isinstance(deep, Element)
        depths: dict[Node | None, int] = {}
        for element in list(deep.remove(_NEVER_SHOWN).iter_elements()):
            depth = depths.get(element.parent, 0)
            plain = element.tag in _WRAPPERS
            if plain or (depth >= _MAX_FORMATTING and element.tag not in ("img", "br")):
                element.tag = "div" if element.tag in BLOCKS else "span"
                element.attrs.clear()
            depths[element] = depth + (not plain)


def _to_block(element: Element) -> None:
    element.tag = "div"


def _to_code(element: Element) -> None:
    element.tag = "code"


def _fix_key(key: Element) -> None:
    if type(before := key.previous_sibling) is Element and before.tag == "code":
        key.insert_before(Text(" "))
    key.tag = "code"


def _keep_apart(element: Element) -> None:
    element.insert_before(Text(" "))
    element.insert_after(Text(" "))


def _fix_button(button: Element) -> None:
    if squeeze(button.text).lower() in ("copy", "copy code", "copy to clipboard", "copied!"):
        button.extract()
    else:
        _keep_apart(button)


def _fix_embed(embed: Element) -> None:
    """A player or a titled frame becomes a link to what it shows."""
    source = embed if embed.attr("src") else embed.select_one("source[src]")
    label = embed.attr("title") or embed.attr("aria-label")
    if embed.tag != "iframe":
        label = label or embed.tag.capitalize()
    if source is None or not label:
        embed.extract()
    else:
        link = Element("a", {"href": source.attr("src")}, [Text(label)])
        embed.replace_with(Text(" "), link, Text(" "))


def _fix_term(term: Element) -> None:
    """A term is set in bold above its definition, and an API signature as code."""
    if term.has_class("sig"):
        term.set_text(squeeze(term.remove("a.headerlink, .viewcode-link").text))
        term.wrap_children(Element("code"))
    elif term.select_one(_NOT_IN_TERM):
        return
    elif (italic := term.select_one("em, i")) and italic.text.strip() == term.text.strip():
        italic.tag = "span"  # bold sets it off already, and both together need HTML
    term.wrap_children(Element("strong"))


def _fix_contents(entries: Element) -> None:
    """DocBook writes a table of contents as terms, which are a nested list to a reader."""
    if not entries.closest(".toc"):
        return
    entries.tag = "ul"
    item = None
    for part in [part for part in entries if type(part) is Element]:
        if part.tag == "dd" and item is not None:
            part.tag = "div"
            item.append(part)
        elif part.tag in ("dt", "dd"):
            part.tag = "li"
            item = part


def _fix_list(items: Element) -> None:
    if is_blank(items):
        items.extract()
    elif items.matches(_TOO_DEEP):
        for part in (items, *items.select(":scope > li")):
            part.tag = "div"
    elif items.tag == "ol":
        _fix_numbers(items)
    else:
        items.tag = "ul"


def _fix_numbers(items: Element) -> None:
    """Markdown only counts upwards by one, so any other numbers are written out."""
    step = 1 if items.attr("reversed") is None else -1
    entries = [item for item in items if type(item) is Element and item.tag == "li"]
    number = _integer(items.attr("start"), 1 if step == 1 else len(entries)) - step
    numbers = []
    for item in entries:
        number = _integer(item.attr("value"), number + step)
        numbers.append(number)
        item.attrs.pop("value", None)
    items.attrs.pop("reversed", None)
    first = numbers[0] if numbers else 1
    if first >= 0 and numbers == list(range(first, first + len(numbers))):
        items.attrs["start"] = str(first)
        return
    items.tag = "ul"
    for number, item in zip(numbers, entries, strict=True):
        if text := first_text(item):
            text.insert_before(Text(f"{number}. "))


def _integer(text: str | None, default: int) -> int:
    found = _INTEGER.fullmatch(text) if text else None
    return int(found[1]) if found else default


def _fix_item(item: Element) -> None:
    holder = item.parent
    if not item.text.strip() and (len(item) or item.attrs) and is_blank(item):
        item.extract()  # it held an icon or a control
    elif (
        type(holder) is Element and holder.tag not in ("ul", "ol") and not holder.closest("ul, ol")
    ):
        before = item.previous_sibling
        while type(before) is Text and not before.data.strip():
            before = before.previous_sibling
        if type(before) is Element and before.tag == "ul":
            before.append(item)
        else:
            item.wrap(Element("ul"))


def _fix_checkbox(box: Element) -> None:
    """A list item that starts with a checkbox is a task."""
    before = box.previous_sibling
    if (before is None or not before.text.strip()) and box.matches(_TASK):
        box.replace_with(raw("[ ]" if box.attr("checked") is None else "[x]"), Text(" "))


def _fix_heading(heading: Element) -> None:
    text = heading.text
    if not text.strip("\u200b" + _SPACE) and not heading.select_one("img"):
        heading.extract()
        return
    if link := heading.closest("a[href]"):
        move_link(link, heading)
    if "\xa0" in text:
        for node in heading.descendants:
            if type(node) is Text:
                node.data = node.data.replace("\xa0", " ")
    # The label of a note does not start a section: the text after the note is not about it.
    if text.strip().lower() in _NOTICES and heading.parent and heading.parent.matches(NOTICE_BOX):
        heading.tag = "p"
        heading.wrap_children(Element("strong"))


Fix = Callable[[Element], object]

#: Run before links are resolved.
EARLY: dict[str, Fix] = {
    **dict.fromkeys(
        (
            "svg",
            "select",
            "datalist",
            "textarea",
            "canvas",
            "noembed",
            "noframes",
            "title",
            "script",
            "style",
        ),
        Element.extract,
    ),
    **dict.fromkeys(("iframe", "video", "audio"), _fix_embed),
    **dict.fromkeys(
        ("center", "form", "fieldset", "legend", "hgroup", "search"),
        _to_block,
    ),
    "button": _fix_button,
    "label": _keep_apart,
    "tt": _to_code,
    "samp": _to_code,
    "kbd": _fix_key,
    "dl": _fix_contents,
    "dt": _fix_term,
}
#: Run once links, images and code blocks are final.
LATE: dict[str, Fix] = {
    **dict.fromkeys(HEADINGS, _fix_heading),
    **dict.fromkeys(("ul", "ol", "menu", "dir"), _fix_list),
    **dict.fromkeys(KINDS, fix_emphasis),
    "code": fix_code_span,
    RAW: part_from_block,
    "sup": fix_script,
    "sub": fix_script,
    "li": _fix_item,
    "input": _fix_checkbox,
}
