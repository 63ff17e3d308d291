"""The text, headings and links of a PDF."""

import ctypes
import math
import re
import threading
from collections.abc import Iterator
from contextlib import closing

import pypdfium2
import pypdfium2.raw as pdfium

from skitter.content.converters import Converted, document, urls_in
from skitter.content.pdf_layout import Line, to_html
from skitter.errors import ContentError

# PDFium is not thread-safe, even across documents. The lock is held for one page at a time, so a
# long document does not hold up the others.
_PDFIUM = threading.Lock()
# Pages can share their content, so a small file can hold any amount of text.
_MAX_PAGES = 20_000
_MAX_CHARACTERS = 32 * 2**20
_MONOSPACED = re.compile(rb"mono(?!type)|courier|consol|menlo|cmtt|code", re.IGNORECASE)
_NON_SPACE = re.compile(r"\S")
_LINE = re.compile(r"[^\r\n]+")
# PDFium puts U+FFFE or U+0002 where it joined a word that was broken across lines.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\ud800-\udfff]")
_DATE = re.compile(r"(?:D:)?(\d{4})(\d\d)(\d\d)")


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
        lines, hrefs = _read_pages(pdf)
        with _PDFIUM:
            about = _about(pdf)
    finally:
        with _PDFIUM:
            pdf.close()
    hrefs += urls_in("\n".join(line.text for line in lines))
    return Converted(document(to_html(lines), about, dict.fromkeys(hrefs)))


def _read_pages(pdf: pypdfium2.PdfDocument) -> tuple[list[Line], list[str]]:
    with _PDFIUM:
        count = len(pdf)
    lines: list[Line] = []
    hrefs: list[str] = []
    characters = 0
    for number in range(count):
        if count > _MAX_PAGES or characters > _MAX_CHARACTERS:
            limits = f"{_MAX_PAGES:,} pages or {_MAX_CHARACTERS:,} characters"
            raise ContentError(f"the PDF has more than {limits}", cause="PDF too long")
        try:
            with _PDFIUM, closing(pdf[number]) as page, closing(page.get_textpage()) as text:
                lines += _lines(text)
                hrefs += _links(pdf, page)
                characters += text.count_chars()
        except pypdfium2.PdfiumError:
            message = f"page {number + 1} of the PDF is damaged"
            raise ContentError(message, cause="damaged PDF") from None
    return lines, hrefs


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


def _lines(page: pypdfium2.PdfTextPage) -> Iterator[Line]:
    text = page.get_text_range(errors="replace")
    x, y, matrix = ctypes.c_double(), ctypes.c_double(), pdfium.FS_MATRIX()
    font = ctypes.create_string_buffer(128)

    def measure(position: int) -> tuple[float, bool, float, float]:
        index = pdfium.FPDFText_GetCharIndexFromTextIndex(page, position)
        pdfium.FPDFText_GetCharOrigin(page, index, x, y)
        pdfium.FPDFText_GetMatrix(page, index, matrix)
        size = pdfium.FPDFText_GetFontSize(page, index) * math.hypot(matrix.c, matrix.d)
        named = 0 < pdfium.FPDFText_GetFontInfo(page, index, font, 128, None) <= 128
        if not math.isfinite(size + x.value + y.value):
            return 0, False, 0, 0
        return round(size, 1), named and bool(_MONOSPACED.search(font.value)), x.value, y.value

    shift = 0  # PDFium counts in UTF-16 units
    for found in _LINE.finditer(text):
        line, start = found[0], found.start() + shift
        units = len(line.encode("utf-16-le")) // 2
        shift += units - len(line)
        if words := _UNPRINTABLE.sub("", line).strip():
            # Three samples, since a line may start with a bullet or end in a footnote mark.
            middle = _NON_SPACE.search(line, len(line) // 2)
            first = len(line) - len(line.lstrip())
            last = len(line.rstrip()) - 1 + units - len(line)
            places = (first, middle.start() if middle else last, last)
            sizes, fixed, lefts, heights = zip(*(measure(start + at) for at in places), strict=True)
            yield Line(words, sorted(sizes)[1], all(fixed), lefts[0], heights[0], heights[2])


def _links(pdf: pypdfium2.PdfDocument, page: pypdfium2.PdfPage) -> Iterator[str]:
    position, link = ctypes.c_int(0), pdfium.FPDF_LINK()
    buffer = ctypes.create_string_buffer(8192)
    while pdfium.FPDFLink_Enumerate(page, position, link):
        action = pdfium.FPDFLink_GetAction(link)
        if action and 1 < pdfium.FPDFAction_GetURIPath(pdf, action, buffer, 8192) <= 8192:
            yield buffer.value.decode(errors="replace")
