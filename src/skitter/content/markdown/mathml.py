"""TeX for MathML that comes without its source."""

import re

from turbohtml import Element, Text

from skitter.content.text import squeeze

_MAX_DEPTH = 60
_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "{}#$%&_"}
    | {"\\": r"\backslash ", "−": "-", "′": "'", "∑": r"\sum ", "∏": r"\prod ", "∫": r"\int "}
    | dict.fromkeys("\u2061\u2062\u2063\u2064", "")  # invisible operators
)
_TEMPLATES = {
    "mfrac": (2, r"\frac{{{1}}}{{{2}}}"),
    "mroot": (2, r"\sqrt[{2}]{{{1}}}"),
    "msup": (2, "{0}^{{{2}}}"),
    "msub": (2, "{0}_{{{2}}}"),
    "msubsup": (3, "{0}_{{{2}}}^{{{3}}}"),
    "munder": (2, r"\underset{{{2}}}{{{1}}}"),
    "mover": (2, r"\overset{{{2}}}{{{1}}}"),
    "munderover": (3, "{0}_{{{2}}}^{{{3}}}"),
}
_ACCENTS = {
    "^": "hat", "ˆ": "hat", "¯": "overline", "‾": "overline", "―": "overline", "~": "tilde",
    "˜": "tilde", "→": "vec", "\u20d7": "vec", "˙": "dot", "¨": "ddot",
}  # fmt: skip
_FONTS = {"bold": "mathbf", "double-struck": "mathbb", "script": "mathcal", "fraktur": "mathfrak"}
_SILENT = ("annotation", "annotation-xml", "mphantom", "none", "mprescripts")
_ONE_SYMBOL = re.compile(r".|\\[a-z]+ ?|\\operatorname\{\w+\}")


def to_tex(element: Element, depth: int = 0) -> str:
    tag = element.tag
    if tag in _SILENT:
        return ""
    if tag in ("mi", "mn", "mo", "mtext", "ms") or depth > _MAX_DEPTH:
        return _token(element)
    parts = [
        to_tex(child, depth + 1)
        if type(child) is Element
        else child.text.strip().translate(_ESCAPES)
        for child in element
        if type(child) is Element or (type(child) is Text and child.data.strip())
    ]
    if tag == "mover" and len(parts) == 2 and parts[1] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1]]}{{{parts[0]}}}"
    if tag in _TEMPLATES and len(parts) == _TEMPLATES[tag][0]:
        base = parts[0] if _ONE_SYMBOL.fullmatch(parts[0]) else f"{{{parts[0]}}}"
        return _TEMPLATES[tag][1].format(base, *parts)
    return _group(element, parts)


def _group(element: Element, parts: list[str]) -> str:
    match element.tag:
        case "msqrt":
            return rf"\sqrt{{{''.join(parts)}}}"
        case "mtable":
            return r"\begin{matrix}" + r" \\ ".join(parts) + r"\end{matrix}"
        case "mtr" | "mlabeledtr":
            return " & ".join(parts)
        case "mfenced":
            opening = (element.attr("open", "(") or "").translate(_ESCAPES)
            closing = (element.attr("close", ")") or "").translate(_ESCAPES)
            return opening + ",".join(parts) + closing
        case "mspace":
            return r"\ "
        case _:
            return "".join(parts)


def _token(element: Element) -> str:
    text = squeeze(element.text)
    tex = text.translate(_ESCAPES)
    if element.tag in ("mtext", "ms"):
        return rf"\text{{{element.text.translate(_ESCAPES)}}}" if text else r"\ "
    if font := _FONTS.get(element.attr("mathvariant") or ""):
        return f"\\{font}{{{tex}}}"
    return rf"\operatorname{{{tex}}}" if len(text) > 1 and text.isalpha() else tex
