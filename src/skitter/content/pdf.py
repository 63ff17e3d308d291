"""The text, headings and links of a PDF."""

import ctypes
import math
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from html import escape
from itertools import pairwise
from typing import NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium

from skitter.content.converters import Converted, document, urls_in
from skitter.errors import ContentError

# PDFium is not thread-safe, even across documents. The lock is held for one page at a time, so a
# long document does not hold up the others.
_PDFIUM = threading.Lock()
# Pages can share their content, so a small file can hold any amount of text.
_MAX_PAGES = 20_000
_MAX_CHARACTERS = 32 * 2**20
_HEADING_SIZE = 1.15  # times the size of the body text
_LINE = re.compile(r"[^\r\n]+")
_BULLET = re.compile(r"[•◦▪‣●■\uf0b7]\s*")
_NUMBERED = re.compile(r"\d{1,3}[.)] ")
# PDFium puts U+FFFE or U+0002 where it joined a word that was broken across lines.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\ud800-\udfff]")
_DATE = re.compile(r"(?:D:)?(\d{4})(\d\d)(\d\d)")


class _Line(NamedTuple):
    text: str
    size: float
    top: float  # the baselines of its first and last characters
    bottom: float


def from_pdf(body: bytes) -> Converted:
    """Raises ContentError if the PDF is damaged, needs a password or is too long."""
    try:
        with _PDFIUM:
            pdf = pypdfium2.PdfDocument(body)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY):
            raise ContentError("the PDF is encrypted", cause="encrypted PDF") from None
        raise ContentError("the PDF is damaged", cause="damaged PDF") from None
    try:
        pages, hrefs = _read_pages(pdf)
        with _PDFIUM:
            about = _about(pdf)
    finally:
        with _PDFIUM:
            pdf.close()
    hrefs += urls_in("\n".join(line.text for page in pages for line in page))
    return Converted(document(_to_html(pages), about, dict.fromkeys(hrefs)))


def _read_pages(pdf: pypdfium2.PdfDocument) -> tuple[list[list[_Line]], list[str]]:
    with _PDFIUM:
        count = len(pdf)
    pages = []
    hrefs: list[str] = []
    characters = 0
    for number in range(count):
        if count > _MAX_PAGES or characters > _MAX_CHARACTERS:
            limits = f"{_MAX_PAGES:,} pages or {_MAX_CHARACTERS:,} characters"
            raise ContentError(f"the PDF has more than {limits}", cause="PDF too long")
        try:
            with _PDFIUM, closing(pdf[number]) as page, closing(page.get_textpage()) as text:
                pages.append(list(_lines(text)))
                hrefs += _links(pdf, page)
                characters += text.count_chars()
        except pypdfium2.PdfiumError:
            message = f"page {number + 1} of the PDF is damaged"
            raise ContentError(message, cause="damaged PDF") from None
    return pages, hrefs


def _about(pdf: pypdfium2.PdfDocument) -> dict[str, str | None]:
    def field(name: str) -> str:
        try:
            return _UNPRINTABLE.sub("", pdf.get_metadata_value(name))
        except UnicodeError:
            return ""

    def day(name: str) -> str | None:
        found = _DATE.match(field(name))
        return "-".join(found.groups()) if found else None

    return {
        "title": field("Title"),
        "author": field("Author"),
        "description": field("Subject"),
        "date": day("CreationDate"),
        "last-modified": day("ModDate"),
    }


def _lines(page: pypdfium2.PdfTextPage) -> Iterator[_Line]:
    text = page.get_text_range(errors="replace")
    x, y, matrix = ctypes.c_double(), ctypes.c_double(), pdfium.FS_MATRIX()

    def measure(position: int) -> tuple[float, float]:
        index = pdfium.FPDFText_GetCharIndexFromTextIndex(page, position)
        pdfium.FPDFText_GetCharOrigin(page, index, x, y)
        pdfium.FPDFText_GetMatrix(page, index, matrix)
        size = pdfium.FPDFText_GetFontSize(page, index) * math.hypot(matrix.c, matrix.d)
        return round(size, 1), y.value

    shift = 0  # PDFium counts in UTF-16 units
    for found in _LINE.finditer(text):
        start = found.start() + shift
        units = len(found[0].encode("utf-16-le")) // 2
        shift += units - len(found[0])
        if words := _UNPRINTABLE.sub("", found[0]).strip():
            first_size, top = measure(start + len(found[0]) - len(found[0].lstrip()))
            last_size, bottom = measure(start + units - 1 - len(found[0]) + len(found[0].rstrip()))
            # The middle one of three, since a line may start with a bullet or end in a footnote.
            size = first_size if first_size == last_size else measure(start + units // 2)[0]
            yield _Line(words, sorted((first_size, size, last_size))[1], top, bottom)


def _links(pdf: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> Iterator[str]:
    position, link = ctypes.c_int(0), pdfium.FPDF_LINK()
    buffer = ctypes.create_string_buffer(8192)
    while pdfium.FPDFLink_Enumerate(page, position, link):
        action = pdfium.FPDFLink_GetAction(link)
        if action and 1 < pdfium.FPDFAction_GetURIPath(pdf, action, buffer, 8192) <= 8192:
            yield buffer.value.decode(errors="replace")


def _to_html(pages: list[list[_Line]]) -> str:
    sizes: Counter[float] = Counter()
    for page in pages:
        for line in page:
            sizes[line.size] += len(line.text)
    usual = max(sizes, key=sizes.__getitem__, default=0)
    larger = sorted((size for size in sizes if size > usual * _HEADING_SIZE), reverse=True)
    levels = {size: min(level, 6) for level, size in enumerate(larger, 1)}
    parts = []
    for page in pages:
        for lines in _paragraphs(page):
            text, size = _join(lines), lines[0].size
            if size in levels and len(lines) <= 3:
                parts.append(f"<h{levels[size]}>{escape(text)}</h{levels[size]}>")
            elif bullet := _BULLET.match(text):
                parts.append(f"<li>{escape(text[bullet.end() :])}</li>")
            else:
                parts.append("<p>" + escape(text).replace("\n", "<br>") + "</p>")
    return "".join(parts)


def _paragraphs(lines: list[_Line]) -> Iterator[list[_Line]]:
    """A paragraph ends at a change of size, a wider gap than usual or the start of an item."""
    gaps = Counter(round(upper.bottom - lower.top) for upper, lower in pairwise(lines))
    usual = max(gaps, key=gaps.__getitem__, default=0)
    paragraph: list[_Line] = []
    for line in lines:
        if paragraph:
            last = paragraph[-1]
            widest = min(max(usual * 1.15, line.size * 1.45), line.size * 2.5)
            near = -line.size < last.bottom - line.top <= widest
            item = _BULLET.match(line.text) or _NUMBERED.match(line.text)
            if item or not near or abs(line.size - last.size) > 0.1 * line.size:
                yield paragraph
                paragraph = []
        paragraph.append(line)
    if paragraph:
        yield paragraph


def _join(lines: list[_Line]) -> str:
    """Join lines that were wrapped, and keep the break after one that stops short."""
    full = max(40, max(len(line.text) for line in lines) * 0.6)
    return "".join(line.text + (" " if len(line.text) >= full else "\n") for line in lines)[:-1]
