"""Formulas as TeX between dollar signs, from MathML, KaTeX and MathJax."""

import re
from itertools import islice

from turbohtml import Document, Element, Node, Text

from skitter.content.markdown.mathml import to_tex
from skitter.content.markdown.raw import RAW, raw
from skitter.content.text import squeeze

# Around the MathML, these hold a second copy of the formula for the eye.
_WRAPPERS = ".katex, .katex-display, mjx-container, .mwe-math-element, .MathJax, .MathJax_Display"
# No formula runs past another delimiter, which keeps the search linear.
_DELIMITED = re.compile(
    r"\\\((?P<inline>(?:[^\\]|\\[^()])++)\\\)"
    r"|\\\[(?P<display>(?:[^\\]|\\[^][])++)\\\]"
    r"|\$\$(?P<display2>[^$]++)\$\$"
    r"|(?<![\w$])\$(?P<inline2>[^\s$][^$\n]*+)(?<!\s)\$(?![\w$])"
)
_COMMENT = re.compile(r"(?<!\\)%.*")
# TeX ignores a space here, and a reader without maths then sees no tag or link.
_MARKUP = re.compile(r"<(?=[A-Za-z/!?])|\](?=\()")


def formula(tex: str, *, display: bool) -> Node:
    tex = _MARKUP.sub(r"\g<0> ", squeeze(_COMMENT.sub("", tex)))
    if not tex:
        return Text("")
    if tex.endswith("\\"):
        tex += " {}"
    return Element("p", None, [raw(f"$${tex}$$")]) if display else raw(f"${tex}$")


def fix_typeset_maths(document: Document | Element) -> bool:
    """Rewrite formulas whose source is hidden. True if the page typesets TeX in its text."""
    typesets = False
    for script in document.select("script"):
        kind = script.attr("type") or ""
        if kind.startswith("math/tex"):
            _drop_renderings(script)
            script.replace_with(formula(script.text, display="display" in kind))
        else:
            name = (script.attr("src") or kind).lower()
            typesets = typesets or "mathjax" in name or "katex" in name
    done: set[Element] = set()
    for math in document.select("math"):
        if math not in done:
            done.update(math.iter_elements("math"))
            _fix_mathml(math)
    return typesets


def _drop_renderings(script: Element) -> None:
    while type(before := script.previous_sibling) is Element and "MathJax" in (
        before.attr("class") or ""
    ):
        before.extract()


def _fix_mathml(math: Element) -> None:
    source = math.select_one('annotation[encoding*="tex" i]:not([encoding^="text/" i])')
    tex = source.text if source else math.attr("alttext") or to_tex(math)
    display = math.attr("display") == "block"
    whole = math
    for above in list(islice(math.ancestors, 4)):
        if type(above) is not Element or above.tag in ("body", "html"):
            break
        if above.matches(_WRAPPERS):
            whole = above
            display |= above.matches(".katex-display, .MathJax_Display, [display=true]")
    if whole.parent is not None:
        whole.replace_with(formula(tex, display=display))


def fix_written_maths(root: Element, *, everywhere: bool) -> None:
    """Keep TeX that stands in the text from being escaped like prose."""
    for element in root.select(".math") + root.select(".arithmatex"):
        if not element.select_one(f"{RAW}, pre, code"):
            element.normalize()
            for text in [node for node in element if type(node) is Text]:
                if text.data.lstrip().startswith("\\begin{"):
                    text.replace_with(formula(text.data, display=True))
            _split_formulas(element)
    if everywhere and ("$" in (all_text := root.text) or "\\" in all_text):
        _split_formulas(root)


def _split_formulas(root: Element) -> None:
    texts = [node for node in root.descendants if type(node) is Text]
    for text in texts:
        data = text.data
        if "$" not in data and "\\" not in data:
            continue
        nodes: list[Node] = []
        end = 0
        for found in _DELIMITED.finditer(data):
            kind = found.lastgroup or ""
            nodes.append(Text(data[end : found.start()]))
            nodes.append(formula(found[kind], display=kind.startswith("display")))
            end = found.end()
        if nodes and text.parent and not text.parent.closest(f"{RAW}, pre, code"):
            text.replace_with(*nodes, Text(data[end:]))
