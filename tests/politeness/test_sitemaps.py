import gzip
import tracemalloc
from xml.sax.saxutils import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter import urls
from skitter.errors import ContentError
from skitter.politeness import SitemapParser

SITE = "https://example.com"
NS = "http://www.sitemaps.org/schemas/sitemap/0.9"


def read(body, size=None):
    body = body if isinstance(body, bytes) else body.encode()
    parser = SitemapParser(f"{SITE}/maps/sitemap.xml")
    size = size or len(body) or 1
    for offset in range(0, len(body), size):
        parser.feed(body[offset : offset + size])
    parser.close()
    return parser


def urlset(*locations):
    entries = "".join(f"<url><loc>{location}</loc></url>" for location in locations)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<urlset xmlns="{NS}">{entries}</urlset>'


A, B = f"{SITE}/a", f"{SITE}/b"
A_AND_B = {
    "plain": urlset(A, B),
    "mark": "\ufeff" + urlset(A, B),
    "blank lines": "\ufeff\r\n\n  " + urlset(A, B),
    "warning first": "<br />\n<b>Warning</b>: headers already sent<br>" + urlset(A, B),
    "white space": urlset(f"\n\t{A}\n", f" <![CDATA[ {B} ]]>\n"),
    "not normalised": urlset("HTTPS://EXAMPLE.com:443/x/../a#top", "../b"),
    "bad entries": urlset("", A, "mailto:a@example.com", "http://[", "x" * 40_000, B),
    "comments": f"<urlset><!-- <url><loc>{SITE}/c</loc></url> --><url><loc>{SITE}<!-- > -->/a</loc>"
    f"</url><url><loc/></url><url ><loc >{B}</loc ></url></urlset>",
    "prefix": f'<s:urlset xmlns:s="{NS}"><s:url><s:loc>{A}</s:loc></s:url>'
    f"<s:url><s:loc>{B}</s:loc></s:url></s:urlset>",
    "extensions": f"<urlset><url><image:image><image:loc>{SITE}/i</image:loc></image:image>"
    f'<image:loc>{SITE}/j</image:loc><xhtml:link rel="alternate" href="{SITE}/de"/><loc>{A}</loc>'
    f'</url><url><image xmlns="urn:i"><loc>{SITE}/k</loc></image><loc>{B}</loc></url></urlset>',
    "unclosed": f"<urlset><url><loc>{A}</loc><title>1 < 2 <br></title><url><loc>{B}</loc>",
    "text": f"{A}\r\n\r\n# note\nnot a URL\n  {B}",
    "text with a long line": f"\ufeff{A}\n{SITE}/{'x' * 9000}\n{B}\n",
    "rss": f"<rss><channel><link>{SITE}/</link><image><url>{SITE}/i</url></image>"
    f"<item><link>{A}</link><description><![CDATA[<html><link>{SITE}/c</link>]]></description>"
    f'</item><item><atom:link href="{SITE}/d"/><link>{B}</link></item></channel></rss>',
    "rss 1": f"<rdf:RDF><channel><link>{SITE}/</link></channel><item><link>{A}</link></item>"
    f"<item><link>{B}</link></item></rdf:RDF>",
    "atom": f'<feed><link href="{SITE}/"/><entry><link rel="edit" href="{SITE}/e"/>'
    f"<link href='{A}'/></entry><entry><source><link href='{SITE}/s'/></source>"
    f'<link href="{B}" rel="alternate"></link></entry></feed>',
}


@pytest.mark.parametrize("size", [None, 1, 7])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("kind", A_AND_B)
def test_formats(kind, pack, size):
    parser = read(pack(A_AND_B[kind].encode()), size)
    assert (parser.pages, parser.sitemaps) == ([A, B], [])


def test_an_index_gives_sitemaps():
    parser = read(f"<sitemapindex><sitemap><loc>{A}.xml.gz</loc></sitemap></sitemapindex>")
    assert (parser.pages, parser.sitemaps) == ([], [f"{A}.xml.gz"])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("?x=1&amp;y=2", "?x=1&y=2"),
        ("?x=1&copy=2&reg", "?x=1&copy=2&reg"),
        ("?x&#38;y&#x26;z", "?x&y&z"),
        ("<![CDATA[?x&amp;y]]>", "?x&amp;y"),
        ("&#xD800;", "%EF%BF%BD"),
        ("é", "%C3%A9"),
    ],
)
def test_escapes(written, meant):
    assert read(urlset(A + written), 1).pages == [A + meant]


def test_a_stray_byte_spoils_nothing_else():
    assert read(urlset(A, B).encode().replace(b"</url>", b"\xff\x00</url>")).pages == [A, B]


@pytest.mark.parametrize(
    "body",
    [
        "",
        "Not found",
        f'{{"see": "{A}"}}',
        f"<!DOCTYPE html><html><body>\n{A}\n<a href='{A}'>a</a>{urlset(B)}</body></html>",
        f"<h1>Not found</h1>\n{A}\n",
    ],
)
def test_what_is_no_sitemap_gives_nothing(body):
    parser = read(body)
    assert parser.pages == parser.sitemaps == []


@pytest.mark.parametrize(
    "body",
    [
        urlset(f"{A}bc", B).encode(),
        gzip.compress(urlset(f"{A}bc", B).encode()),
        gzip.compress(f"{A}bc\n{B}\n".encode()),
    ],
    ids=["xml", "gzip", "gzip text"],
)
def test_a_truncated_file_keeps_its_whole_urls_only(body):
    results = {tuple(read(body[:length]).pages) for length in range(len(body))}
    assert results == {(), (f"{A}bc",), (f"{A}bc", B)}


@pytest.mark.parametrize("size", [None, 1])
def test_gzip_of_several_members_and_padding(size):
    body = urlset(A, B).encode()
    packed = gzip.compress(body[:130]) + gzip.compress(body[130:]) + b"\0\0<!-- cached -->"
    assert read(packed, size).pages == [A, B]


def test_damaged_gzip_is_an_error():
    with pytest.raises(ContentError, match="damaged"):
        read(b"\x1f\x8b" + b"junk" * 9)


def test_results_come_while_feeding_and_can_be_taken_away():
    parser = SitemapParser(f"{SITE}/sitemap.xml")
    parser.feed(f"<urlset><url><loc>{A}</loc></url>".encode())
    assert parser.pages == [A]
    parser.pages.clear()
    parser.feed(f"<url><loc>{B}</loc></url>".encode())
    assert parser.pages == [B]


def test_entity_definitions_are_refused():
    with pytest.raises(ContentError, match="entities"):
        read('<!DOCTYPE urlset [<!ENTITY a "aaa"><!ENTITY b "&a;&a;">]>' + urlset("&b;"), 3)


@pytest.mark.parametrize(
    "opening", [b"", b"x", b"<urlset><url><loc>", b"<urlset><!--", b"<urlset><url ", b"<html>"]
)
def test_a_gzip_bomb_is_refused_in_little_memory(opening):
    bomb = gzip.compress(opening) + gzip.compress(b" " * 2**22) * 250
    tracemalloc.start()
    try:
        with pytest.raises(ContentError, match="64 MiB"):
            read(bomb)
        assert tracemalloc.get_traced_memory()[1] < 2 * 2**20
    finally:
        tracemalloc.stop()


def test_endless_nesting_is_refused():
    with pytest.raises(ContentError, match="deep"):
        read("<urlset>" + "<a>" * 1000)


def test_relative_urls_cannot_multiply_a_long_base():
    parser = SitemapParser(f"{SITE}/{'x' * 20_000}/sitemap.xml")
    with pytest.raises(ContentError, match="64 MiB"):
        parser.feed(urlset(*"a" * 4000).encode())


def test_a_full_sitemap():
    locations = [f"{SITE}/page/{number}" for number in range(50_000)]
    assert read(gzip.compress(urlset(*locations).encode()), 4096).pages == locations


@given(st.lists(st.text("ab/?&;<>é]-#", max_size=12), max_size=5), st.integers(1, 60))
def test_what_is_written_is_read_back_in_chunks_of_any_size(paths, size):
    locations = [f"{SITE}/{path}" for path in paths]
    pages = read(urlset(*map(escape, locations)), size).pages
    assert pages == [urls.normalise(location) for location in locations]


PIECES = (
    "<urlset> </urlset> <url> </url> <loc> </loc> <loc/> <x> </x> <!-- --> <![CDATA[ ]]> < > a &"
)


@given(st.lists(st.sampled_from(PIECES.split()), max_size=14), st.integers(1, 9))
def test_chunk_size_never_changes_the_reading_of_tag_soup(pieces, size):
    body = f"<urlset><url><loc>{''.join(pieces)}</loc></url><url><loc>b</loc></url>"
    assert read(body, size).pages == read(body).pages
