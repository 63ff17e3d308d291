"""GitHub-flavoured Markdown: turbohtml's writer, on a tree that is first mended for it."""

import re
from typing import NamedTuple

from turbohtml import Document, Element, Markdown, Text

from skitter.content.grid import cells_of
from skitter.content.main import keep_main_content
from skitter.content.markdown import structure
from skitter.content.markdown.code import fix_code_blocks, unfold_listing
from skitter.content.markdown.inline import (
    OWN_EMPHASIS,
    fix_breaks,
    plain_scripts,
    write_emphasis,
    write_script,
)
from skitter.content.markdown.links import Addresses, fix_images, fix_links
from skitter.content.markdown.maths import fix_typeset_maths, fix_written_maths
from skitter.content.markdown.raw import RAW, finish, write_raw
from skitter.content.markdown.tables import OWN_TABLE, fix_table, write_table
from skitter.content.options import ContentOptions
from skitter.content.text import BLOCKS, one_line

__all__ = ["Content", "content_of", "fix_typeset_maths", "mend", "narrow", "to_markdown", "to_text"]

_CODE_BLOCKS = ("pre", "xmp", "listing", "plaintext")
_EARLY_TAGS = (*structure.EARLY, *_CODE_BLOCKS, "table", "img", "dialog", "br")
_LATE_TAGS = (*structure.LATE, "table")
_INNER_UNDERSCORES = re.compile(r"\\_(?<=[^\W_]\\_)(?=[^\W_])")
_WIDE_SPACE = re.compile(r"&#(160|819[2-9]|820[0-2]|8239|8287|12288);")
_BLANK_PARAGRAPH = re.compile(r"\n\n[^\S\0-\x7f][^\S\n]*+(?=\n\n|\Z)")
_FENCE = re.compile(r"(```++)[^`\n]*+\n")
_BEFORE_FENCE = re.compile(r"(?:[ >]|[-+*] |\d+[.)] )*+")
_GAP = re.compile(r"\n\n\n+")

_STYLE = Markdown(
    converters={
        RAW: write_raw,
        OWN_TABLE: write_table,
        OWN_EMPHASIS: write_emphasis,
        "sup": write_script,
        "sub": write_script,
    }
)


class Content(NamedTuple):
    """A mended tree."""

    root: Element
    #: Whether its text holds what would pass for the writer's own escapes.
    has_escapes: bool
    has_references: bool


def narrow(document: Document, options: ContentOptions) -> bool:
    """Apply the selectors to drop and keep, in place. True if `keep` matched."""
    if options.drop:
        document.remove(options.drop)
    matches = document.select(options.keep) if options.keep else []
    if not (options.keep and matches):
        return False
    document.prune(options.keep)
    for match in matches:
        parent = match.parent
        if match.tag not in BLOCKS and type(parent) is Element and not parent.closest(options.keep):
            match.wrap(Element("div"))
    return True


def content_of(
    document: Document, base: str, options: ContentOptions, *, whole: bool = False
) -> Content:
    """Cut the document down to the content that `options` choose, ready to be written."""
    encoding = document.encoding
    kept = narrow(document, options)
    typesets = fix_typeset_maths(document)
    root = document.select_one("body")
    if root is None:  # a frameset, whose text for other browsers is left unparsed
        root = Element("div")
        root.set_inner_html("".join(part.text for part in document.select("noframes")))
    elif not (kept or whole or options.full_page):
        root = keep_main_content(document)
    for inner, outer in (("tr", "tbody"), ("tbody", "table")):
        if root.tag == inner:
            root = root.wrap(Element(outer))
    if root.tag != "body":  # so that the fixes, which look below the root, see it too
        root = root.wrap(Element("div")).extract()
    return mend(root, Addresses(base, encoding), typesets=typesets, hidden_too=kept)


def mend(root: Element, addresses: Addresses, *, typesets: bool, hidden_too: bool) -> Content:
    structure.flatten_depths(root)
    found: dict[str, list[Element]] = {"pre": [], "img": [], "dialog": [], "br": []}
    for element in list(root.iter_elements(_EARLY_TAGS)):
        tag = element.tag
        if tag in found:
            found[tag].append(element)
        elif tag in _CODE_BLOCKS:
            element.tag = "pre"
            found["pre"].append(element)
        elif tag != "table":
            if tag in structure.EARLY and element.parent is not None:  # unless a fix has changed it
                structure.EARLY[tag](element)
        elif listing := unfold_listing(element):
            found["pre"].append(listing)
    if not hidden_too:
        structure.drop_hidden(root, found["dialog"])
    fix_code_blocks(root, found["pre"])
    fix_images([image for image in found["img"] if image.parent is not None], addresses)
    text = root.text
    fix_written_maths(root, text, everywhere=typesets)
    fix_links(root, addresses)
    if found["br"]:
        fix_breaks(root)
    tables = []
    fix_for = structure.LATE.get
    for element in list(root.iter_elements(_LATE_TAGS)):
        if fix := fix_for(element.tag):
            fix(element)
        elif element.tag == "table":
            tables.append(element)
    for table in tables:
        if table.tag == "table":  # a table in a cell has become lines by now
            fix_table(table)
    # One character is found many times faster than two.
    return Content(root, "\\" in text and "\\_" in text, "&" in text and "&#" in text)


def to_markdown(content: Content) -> str:
    markdown = finish(content.root.to_markdown(_STYLE))
    # Inside a word an underscore is never emphasis. Escaped, snake_case cannot be searched for.
    if "\\" in markdown and not content.has_escapes:
        markdown = _INNER_UNDERSCORES.sub("_", markdown)
    if "&" in markdown and not content.has_references:
        markdown, spaces = _WIDE_SPACE.subn(lambda space: chr(int(space[1])), markdown)
        if spaces:
            markdown = _BLANK_PARAGRAPH.sub("", f"\n\n{markdown}").lstrip("\n")
    return _close_gaps(markdown)


def _close_gaps(markdown: str) -> str:
    """Drop the blank lines that empty elements leave, but not those in code."""
    pieces = []
    done = at = 0
    for gap in _GAP.finditer(markdown):
        start = gap.start()
        while at < start and (fence := _FENCE.search(markdown, at, start + 1)):
            at = fence.end()
            line = markdown.rfind("\n", 0, fence.start()) + 1
            if _BEFORE_FENCE.fullmatch(markdown, line, fence.start()):
                end = markdown.find(fence[1], at)
                at = end + len(fence[1]) if end >= 0 else len(markdown)
        if at <= start + 1:
            pieces.append(markdown[done:start])
            done = at = gap.end()
    return "\n\n".join([*pieces, markdown[done:]])


def to_text(root: Element) -> str:
    """Plain text, with a tab between the cells of a row. This spoils the tree for Markdown."""
    plain_scripts(root)
    for table in root.select("table"):
        rows = ("\t".join(map(one_line, cells_of(row))) for row in table.select("tr"))
        table.replace_with(Element("pre", None, [Text("\n".join(filter(str.strip, rows)))]))
    return root.to_text()
