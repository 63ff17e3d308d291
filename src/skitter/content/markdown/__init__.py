"""GitHub-flavoured Markdown: turbohtml's writer, on a tree that is first mended for it."""

import re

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

__all__ = ["content_of", "fix_typeset_maths", "mend", "narrow", "to_markdown", "to_text"]

_CODE_BLOCKS = ("pre", "xmp", "listing", "plaintext")
_EARLY_TAGS = (*structure.EARLY, *_CODE_BLOCKS, "table", "img")
_LATE_TAGS = (*structure.LATE, "table")
_INNER_UNDERSCORES = re.compile(r"\\_(?<=[^\W_]\\_)(?=[^\W_])")
_WIDE_SPACE = re.compile(r"&#(160|819[2-9]|820[0-2]|8239|8287|12288);")
_BLANK_PARAGRAPH = re.compile(r"(?:\A|\n\n)[^\S\0-\x7f][^\S\n]*+(?=\n\n|\Z)")
_FENCED_OR_GAP = re.compile(
    r"\n(?:(?:[ >]|[-+*] |\d+[.)] )*+(`{3,}+)[^`\n]*+\n(?s:.*?)(?:\1|\Z)|\n+(?=\n))"
)


_STYLE = Markdown(
    converters={
        RAW: write_raw,
        OWN_TABLE: write_table,
        OWN_EMPHASIS: write_emphasis,
        "sup": write_script,
        "sub": write_script,
    }
)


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
    mend(root, Addresses(base, encoding), typesets=typesets, hidden_too=kept)
    return root


def mend(root: Element, addresses: Addresses, *, typesets: bool, hidden_too: bool) -> None:
    structure.flatten_depths(root)
    images = []
    for element in list(root.iter_elements(_EARLY_TAGS)):
        tag = element.tag
        if element.parent is None:  # an earlier fix removed it
            continue
        if tag in _CODE_BLOCKS:
            element.tag = "pre"
        elif tag == "table":
            unfold_listing(element)
        elif tag == "img":
            images.append(element)
        else:
            structure.EARLY[tag](element)
    text = root.text
    if not hidden_too:
        structure.drop_hidden(root, len(text))
    fix_code_blocks(root)
    if "\\" in text or "$" in text:
        fix_written_maths(root, everywhere=typesets)
    fix_images([image for image in images if image.parent is not None], addresses)
    fix_links(root, addresses)
    fix_breaks(root)
    tables = []
    for element in list(root.iter_elements(_LATE_TAGS)):
        tag = element.tag
        if tag == "table":
            tables.append(element)
        elif tag in structure.LATE and element.parent is not None:  # unless a fix has changed it
            structure.LATE[tag](element)
    for table in tables:
        if table.tag == "table":  # a table in a cell has become lines by now
            fix_table(table)


def to_markdown(root: Element) -> str:
    markdown = finish(root.to_markdown(_STYLE))
    # Inside a word an underscore is never emphasis. Escaped, snake_case cannot be searched for.
    if "\\_" in markdown and "\\_" not in root.text:
        markdown = _INNER_UNDERSCORES.sub("_", markdown)
    if "&#" in markdown and "&#" not in root.text:
        markdown = _WIDE_SPACE.sub(lambda space: chr(int(space[1])), markdown)
        markdown = _BLANK_PARAGRAPH.sub("", markdown).lstrip("\n")
    if "\n\n\n" in markdown:  # left by empty elements
        markdown = _FENCED_OR_GAP.sub(
            lambda found: found[0] if found[1] else "\n", "\n" + markdown
        )[1:]
    return markdown


def to_text(root: Element) -> str:
    """Plain text, with a tab between the cells of a row. This spoils the tree for Markdown."""
    plain_scripts(root)
    for table in root.select("table"):
        rows = ("\t".join(map(one_line, cells_of(row))) for row in table.select("tr"))
        table.replace_with(Element("pre", None, [Text("\n".join(filter(str.strip, rows)))]))
    return root.to_text()
