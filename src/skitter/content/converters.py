"""Bodies that are not HTML, as HTML: one tree then serves every kind of page."""

import re
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

import msgspec
import turbohtml

from skitter.content.text import one_line, squeeze
from skitter.errors import ContentError

_VOID = "area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr"
_SELF_CLOSED = re.compile(rf"<(?!(?:{_VOID})\b)([a-zA-Z][\w:-]*+)([^<>]*+)(?<=/)>")
_CDATA = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)", re.DOTALL)
_XML_ENCODING = re.compile(rb"\s*<\?xml[^>]*?encoding\s*=\s*[\"']([\w.:-]+)")
_XHTML_ROOT = re.compile(r"(?:[^<]|<[!?])*+<html[\s>]")
_FRONT_MATTER = re.compile(r"---\n((?:[\w-]+:.*\n(?:[ -] .*\n|\n)*+)++)---\n")
_FRONT_FIELD = re.compile(r"^(title|description|author|date): *(.+)", re.MULTILINE)
_MARKUP = re.compile(r"[\\`*_<\[|~&]|^(?:[ \t]{4}|\t| *+(?:[#>=+-]|\d+[.)]))", re.MULTILINE)
_URL_IN_TEXT = re.compile(r"https?://[^\s<>\"']+")


class Converted(NamedTuple):
    html: str
    #: The Markdown and the text, where the body already is one of them.
    markdown: str | None = None
    text: str | None = None
    #: Whether it has menus and the like around its content.
    is_web_page: bool = False


def document(body: str, about: Mapping[str, str | None], hrefs: Iterable[str] = ()) -> str:
    """An HTML document. `about` gives its title and meta tags."""
    head = [
        f"<title>{escape(value)}</title>"
        if name == "title"
        else f'<meta name="{name}" content="{escape(value)}">'
        for name, value in about.items()
        if value
    ]
    links = "".join(f'<a href="{escape(href)}"></a>' for href in hrefs)
    return f"<!DOCTYPE html><html><head>{''.join(head)}</head><body>{body}{links}</body></html>"


def urls_in(text: str) -> list[str]:
    """The URLs written out in a text, without the punctuation of the sentence around them."""
    found = []
    for written in _URL_IN_TEXT.findall(text):
        url = written.rstrip(".,;:!?])")
        unclosed = max(url.count("(") - url.count(")"), 0)
        found.append(url + ")" * min(unclosed, written.count(")", len(url))))
    return found


def xml_charset(body: bytes) -> str:
    declared = _XML_ENCODING.match(body[:200])
    return declared[1].decode() if declared else "utf-8"


def from_xhtml(text: str) -> Converted:
    """An HTML parser would read all that follows <script/> or <title/> as its content."""
    text = _CDATA.sub(lambda section: escape(section[1], quote=False), text)
    html = _SELF_CLOSED.sub(lambda tag: f"<{tag[1]}{tag[2][:-1]}></{tag[1]}>", text)
    return Converted(html, is_web_page=True)


def from_text(text: str) -> Converted:
    text = text.replace("\r\n", "\n")
    return Converted(document(_code(text), {}, urls_in(text)), literal_markdown(text), text)


def literal_markdown(text: str) -> str:
    """The text unchanged: inside a code fence if Markdown would read some of it as markup."""
    if not _MARKUP.search(text):
        return text.strip()
    return turbohtml.Element("pre", None, [turbohtml.Text(text)]).to_markdown()


def _code(text: str, language: str = "") -> str:
    return f'<pre><code class="language-{language}">{escape(text, quote=False)}</code></pre>'


def markdown_to_html(markdown: str) -> str:
    from pyromark import Options, html  # Most crawls never need it.

    return html(markdown, options=Options.ENABLE_TABLES | Options.ENABLE_STRIKETHROUGH)


def markdown_to_text(markdown: str) -> str:
    """The words of a short piece of Markdown, on one line."""
    return one_line(turbohtml.parse_fragment(markdown_to_html(markdown)))


def from_markdown(text: str) -> Converted:
    text = text.replace("\r\n", "\n")
    about = {}
    if front := _FRONT_MATTER.match(text):
        about = {name: value.strip("\"' ") for name, value in _FRONT_FIELD.findall(front[1])}
    content = text[front.end() :] if front else text
    return Converted(document(markdown_to_html(content), about), text.strip("\n"))


def read_json(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ContentError(f"the body is not valid JSON: {error}", cause="invalid JSON") from None


def from_json(text: str) -> Converted:
    if "jsonfeed.org" in text[:300] and (feed := _json_feed(text)):
        return _from_feed(feed)
    return Converted(document(_code(text, "json"), {}), text=text)


def from_xml(text: str) -> Converted:
    if _XHTML_ROOT.match(text[:2000]):
        return from_xhtml(text)
    if feed := turbohtml.extract.feed(text.lstrip()):
        return _from_feed(feed)
    return Converted(document(_code(text, "xml"), {}), text=text)


class _JsonItem(msgspec.Struct):
    title: str | None = None
    url: str | None = None
    date_published: str | None = None
    summary: str | None = None
    content_html: str | None = None
    content_text: str | None = None


class _JsonFeed(msgspec.Struct):
    title: str
    items: list[_JsonItem]
    home_page_url: str | None = None
    description: str | None = None


def _json_feed(text: str) -> turbohtml.Feed | None:
    try:
        feed = msgspec.json.decode(text, type=_JsonFeed)
    except (msgspec.DecodeError, RecursionError):
        return None
    entries = tuple(
        turbohtml.Entry(
            title=item.title,
            link=item.url,
            id=None,
            updated=None,
            published=item.date_published,
            summary=None,
            content=item.content_html or escape(item.content_text or item.summary or ""),
            author=None,
        )
        for item in feed.items
    )
    return turbohtml.Feed("json", feed.title, feed.home_page_url, feed.description, None, entries)


def _from_feed(feed: turbohtml.Feed) -> Converted:
    parts = [f"<h1>{escape(feed.title or '')}</h1><p>{escape(feed.description or '')}</p>"]
    for entry in feed.entries:
        title = escape(squeeze(entry.title or entry.link or ""))
        if entry.link:
            title = f'<a href="{escape(entry.link)}">{title}</a>'
        byline = ", ".join(filter(None, (entry.author, entry.published or entry.updated)))
        content = entry.content if isinstance(entry.content, str) else None
        # Parsed on its own, so that an unclosed tag stays inside its entry.
        body = turbohtml.parse_fragment(content or entry.summary or "").remove("base, plaintext")
        parts.append(f"<article><h2>{title}</h2><p>{escape(byline)}</p>{body.html}</article>")
    about = {"title": feed.title, "description": feed.description, "last-modified": feed.updated}
    return Converted(document("".join(parts), about, filter(None, [feed.link])))
