"""GitHub-flavoured Markdown: turbohtml's writer, on a tree that is first mended for it."""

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
from skitter.content.markdown.raw import RAW, SHIELD, finish, write_raw
from skitter.content.markdown.tables import OWN_TABLE, fix_table, write_table
from skitter.content.options import ContentOptions
from skitter.content.text import BLOCKS, one_line

__all__ = ["content_of", "fix_typeset_maths", "mend", "narrow", "to_markdown", "to_text"]

_CODE_BLOCKS = ("pre", "xmp", "listing", "plaintext")
_EARLY_TAGS = (*structure.EARLY, *_CODE_BLOCKS, "table", "img", "dialog", "br")
_LATE_TAGS = (*structure.LATE, "table")
_WRITERS = {
    RAW: write_raw,
    OWN_TABLE: write_table,
    OWN_EMPHASIS: write_emphasis,
    "sup": write_script,
    "sub": write_script,
}
_STYLE = Markdown(converters=_WRITERS)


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
) -> Element:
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


def mend(root: Element, addresses: Addresses, *, typesets: bool, hidden_too: bool) -> Element:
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
    fix_code_blocks(found["pre"], found["br"])
    fix_images([image for image in found["img"] if image.parent is not None], addresses)
    fix_written_maths(root, everywhere=typesets)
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
    return root


def to_markdown(root: Element) -> str:
    """Write a mended tree."""
    # Converters slow the writer by a third, and few pages need one.
    style = _STYLE if next(root.iter_elements(_WRITERS), None) else None
    return finish(root.to_markdown(style))


def to_text(root: Element) -> str:
    """Plain text, with a tab between the cells of a row. This spoils the tree for Markdown."""
    plain_scripts(root)
    for table in root.select("table"):
        rows = ("\t".join(map(one_line, cells_of(row))) for row in table.select("tr"))
        table.replace_with(Element("pre", None, [Text("\n".join(filter(str.strip, rows)))]))
    return root.to_text().replace(SHIELD, "")
