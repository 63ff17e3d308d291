import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from skitter.content import ContentOptions, Page, is_page_type
from skitter.errors import ContentError
from skitter.response import Response


def page(body, content_type, name="file", options=None):
    body = body.encode() if isinstance(body, str) else body
    headers = {"content-type": content_type} if content_type else {}
    return Page.from_response(Response(f"https://example.com/{name}", 200, headers, body), options)


def pdf(lines, trailer="", font="Helvetica"):
    """A one-page PDF of (size, height on the page, text) lines."""
    content = "".join(f"BT /F {size} Tf 50 {y} Td ({text}) Tj ET\n" for size, y, text in lines)
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R"
        f"/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/{font}>>>>>>"
        "/Annots[<</Subtype/Link/Rect[0 0 9 9]/A<</S/URI/URI(/next)>>>>]>>",
        f"<</Length {len(content)}>>stream\n{content}endstream",
        "<</Title(Mill report)/Author(Al)/CreationDate(D:20240305101500Z)>>",
    ]
    body = "".join(f"{number} 0 obj{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R/Info 5 0 R{trailer}>>\n%%EOF".encode()


REPORT = pdf(
    [
        (24, 700, "Water"),
        (10, 660, "The wheel turns quickly when the water is high, and"),
        (10, 648, "the *grain* is done by noon."),
        (10, 620, "See https://example.com/more."),
    ]
)


def test_page_types():
    wanted = ["text/html", "application/pdf", "text/plain", "application/ld+json", "text/xml", ""]
    assert all(map(is_page_type, wanted))
    assert not any(map(is_page_type, ["image/svg+xml", "text/css", "application/octet-stream"]))
    assert is_page_type("application/octet-stream", "https://example.com/a.PDF?v=1")
    assert not is_page_type("application/octet-stream", "https://example.com/a.zip")


@pytest.mark.parametrize("content_type", ["application/pdf", "application/octet-stream", None])
def test_pdf(content_type):
    report = page(REPORT, content_type)
    assert report.markdown == (
        "# Water\n\nThe wheel turns quickly when the water is high, and the \\*grain\\* is done "
        "by noon.\n\nSee https://example.com/more."
    )
    assert report.links == ["https://example.com/next", "https://example.com/more"]
    about = report.metadata
    assert (report.title, about["author"], about["published"]) == (
        "Mill report",
        "Al",
        "2024-03-05",
    )


def test_code_in_a_pdf():
    listing = pdf([(10, 700, "if a:"), (10, 688, "    b"), (10, 664, "c")], font="Courier")
    assert page(listing, "application/pdf").markdown == "```\nif a:\n    b\n\nc\n```"


def test_pdfs_in_threads():
    with ThreadPoolExecutor(4) as pool:
        texts = set(pool.map(lambda _: page(REPORT, "application/pdf").text, range(100)))
    assert texts == {page(REPORT, "application/pdf").text}


MANY_PAGES = b"[" + b"3 0 R " * 20_001 + b"]/Count 20001"
LOCK = f"/ID[<00><00>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'1' * 64}>/U<{'2' * 64}>>>"


@pytest.mark.parametrize(
    ("body", "content_type", "cause"),
    [
        (REPORT[:60], "application/pdf", "damaged PDF"),
        (b"", "application/pdf", "damaged PDF"),
        (REPORT.replace(b"[3 0 R]", b"[9 0 R]"), "application/pdf", "damaged PDF"),
        (REPORT.replace(b"[3 0 R]/Count 1", MANY_PAGES), "application/pdf", "PDF too long"),
        (pdf([], LOCK), "application/pdf", "encrypted PDF"),
        (b"\x89PNG\r\n\x1a\n\0\0", None, "unsupported type"),
    ],
    ids=["cut short", "empty", "lost page", "too many pages", "password", "binary"],
)
def test_an_unreadable_body_names_its_cause(body, content_type, cause):
    with pytest.raises(ContentError) as caught:
        _ = page(body, content_type).markdown
    assert caught.value.cause == cause


def test_html_is_recognised_without_a_type():
    assert page("\n<!doctype html><title>A</title>", None).title == "A"


def test_plain_text_stays_as_written():
    assert page("Crème.\nTwo.\n".encode("cp1252"), "text/plain;charset=latin1").markdown == (
        "Crème.\nTwo."
    )
    text = "# not <b>markup</b>\n\n    (https://example.com/a_(b)).\n"
    notes = page(text, "text/plain")
    assert (notes.markdown, notes.text, notes.title) == (f"```\n{text}```", text, None)
    assert notes.links == ["https://example.com/a_(b)"]
    assert [chunk.headings for chunk in notes.chunks(35)] == [(), ()]


@pytest.mark.parametrize(("kind", "name"), [("text/markdown", "a"), ("text/plain", "llms.txt")])
def test_markdown(kind, name):
    text = "---\nauthor: Al\n---\n\nMill\n====\n\n*See* [this](b.md), not `[that](c.md)`."
    notes = page(text, kind, name)
    assert (notes.markdown, notes.title, notes.metadata["author"]) == (text, "Mill", "Al")
    assert notes.links == ["https://example.com/b.md"]
    assert notes.text == "Mill\n\nSee this, not [that](c.md)."
    assert notes.chunks()[-1].headings == ("Mill",)
    assert page(text, kind, name, ContentOptions(drop="p")).markdown == "# Mill"


def test_json():
    data = page('\ufeff{"a": "é<b>"}', "application/json")
    assert data.json() == {"a": "é<b>"}
    assert data.markdown == '```json\n{"a": "é<b>"}\n```'
    assert page("[1]", "text/html").json() == [1]


@pytest.mark.parametrize("body", ["{", "[" * 100_000], ids=["cut short", "deep"])
def test_bad_json(body):
    with pytest.raises(ContentError, match="not valid JSON"):
        page(body, "application/json").json()


RSS = """<?xml version="1.0" encoding="iso-8859-1"?><rss version="2.0"><channel><title>Café</title>
<item><title>One</title><link>https://example.com/1</link>
<description><![CDATA[<p>It <b>turns]]></description></item></channel></rss>"""
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><title>Café</title><entry><title>One</title>
<link href="/1"/><content type="html">It &lt;b>turns&lt;/b></content></entry></feed>"""
JSON_FEED = {
    "version": "https://jsonfeed.org/version/1.1",
    "title": "Café",
    "items": [{"title": "One", "url": "/1", "content_html": "It <b>turns</b>"}],
}


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (RSS.encode("latin1"), "text/xml"),
        (ATOM, "application/atom+xml"),
        (json.dumps(JSON_FEED), "application/feed+json"),
    ],
    ids=["rss", "atom", "json"],
)
def test_feeds(body, content_type):
    feed = page(body, content_type)
    assert feed.markdown == "# Café\n\n## [One](https://example.com/1)\n\nIt **turns**"
    assert (feed.title, feed.links) == ("Café", ["https://example.com/1"])


def test_other_xml_is_shown_as_code():
    assert page("<a><b/></a>", "application/xml").markdown == "```xml\n<a><b/></a>\n```"


def test_xhtml():
    body = '<html><head><script src="a"/></head><body><p>a<br/><![CDATA[b<c]]></p></body></html>'
    assert page(body, "application/xhtml+xml").text == "a\nb<c"
