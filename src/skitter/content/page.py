"""A page: everything that can be read from one body, each part computed on first use."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from turbohtml import Document, Element

from skitter import urls
from skitter.checks import check_count
from skitter.content import chunks, converters, forms, links, markdown, nodes, parsing, skim
from skitter.content.chunks import Chunk
from skitter.content.converters import Converted
from skitter.content.formats import Kind, kind_of
from skitter.content.forms import FormValue, Submission
from skitter.content.lazy import lazy
from skitter.content.metadata import metadata_of, title_of
from skitter.content.nodes import Node
from skitter.content.options import ContentOptions
from skitter.content.schema import Schema
from skitter.content.shelf import Shelf
from skitter.content.tables import Table, tables_of
from skitter.response import Response, media_type_of

_DEFAULTS = ContentOptions()
_WHOLE = ContentOptions(full_page=True)
_TREES = ("_tree", "_content")
#: A smaller body is parsed about as quickly as it is skimmed.
_WORTH_SKIMMING = 2048
_CONVERTERS = {
    "xhtml": converters.from_xhtml,
    "text": converters.from_text,
    "markdown": converters.from_markdown,
    "json": converters.from_json,
    "xml": converters.from_xml,
}


class Page:
    """An HTML page, PDF, feed, or file of text, Markdown or JSON.

    Nothing is parsed until it is asked for, and then once. Reading a body that is damaged beyond
    use raises ContentError. Use a page from one thread at a time.
    """

    _on_parse: Callable[[], None] | None = None

    def __init__(
        self,
        body: str | bytes,
        url: str,
        content_type: str,
        options: ContentOptions | None = None,
        *,
        rendered: bool = False,
        shelf: Shelf | None = None,
    ) -> None:
        #: The URL that the body came from, after redirects.
        self.url = url
        self._body = body
        self._content_type = content_type
        self._options = options or _DEFAULTS
        self._rendered = rendered
        self._shelf = shelf
        self._lent = False  # whether the caller holds nodes of the tree
        self._fetched = True

    @classmethod
    def from_html(
        cls, html: str | bytes, url: str = "", options: ContentOptions | None = None
    ) -> Self:
        """A page from markup. Links resolve against `url`; bytes are decoded as a browser would."""
        if not isinstance(html, str | bytes):
            raise TypeError(f"html must be str or bytes, not {type(html).__name__}")
        if url:
            urls.normalise(url)
        body = html.removeprefix("\ufeff") if isinstance(html, str) else html
        page = cls(body, url, "text/html", options)
        page._fetched = False
        return page

    @classmethod
    def from_response(
        cls,
        response: Response,
        options: ContentOptions | None = None,
        *,
        shelf: Shelf | None = None,
    ) -> Self:
        """Of the pages that share a `shelf`, only those that were read last keep their trees."""
        rendered = response.rendered
        kind = "text/html;charset=utf-8" if rendered else response.headers.get("content-type", "")
        return cls(response.body, response.url, kind, options, rendered=rendered, shelf=shelf)

    def __repr__(self) -> str:
        return f"<Page {urls.redact(self.url)}>"

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave the trees behind."""
        state = {name: value for name, value in vars(self).items() if name not in _TREES}
        return {**state, "_shelf": None, "_on_parse": None}

    def _release(self) -> None:
        """Let the trees go. What has been read stays, and the rest takes another parse."""
        for name in _TREES:
            vars(self).pop(name, None)

    @lazy
    def title(self) -> str | None:
        head = None if "_tree" in vars(self) else self._head
        return title_of(self._tree) if head is None else head.title

    @lazy
    def markdown(self) -> str:
        """The content as GitHub-flavoured Markdown."""
        if self._options.query is None:
            return self._markdown
        text, plain = self._divisible()
        relevant = chunks.relevant_markdown(text, self._options.query, plain=plain)
        return converters.literal_markdown(relevant) if plain else relevant

    @lazy
    def text(self) -> str:
        """The content as plain text."""
        if self._options.query is not None:
            return Page.from_html(converters.markdown_to_html(self.markdown), options=_WHOLE).text
        if self._source and self._source.text is not None:
            return self._source.text
        _ = self._markdown  # first, since writing the text spoils the tree
        return markdown.to_text(self._content)

    @lazy
    def html(self) -> str:
        """The whole page as it was sent. Other kinds of body are converted to HTML."""
        if self._source:
            return self._source.html
        body = self._body
        return body if isinstance(body, str) else parsing.decode(body, self.encoding)

    @lazy
    def metadata(self) -> dict[str, Any]:
        """Title, description, language, author, dates, canonical URL, JSON-LD and Open Graph."""
        return metadata_of(self._tree, self.title, self._base)

    @lazy
    def tables(self) -> list[Table]:
        """The data tables of the whole page, within the selectors to keep and drop."""
        if self._options.keep is None and self._options.drop is None:
            return tables_of(self._tree)
        tree = self._parse()
        markdown.narrow(tree, self._options)
        return tables_of(tree)

    @lazy
    def links(self) -> list[str]:
        """The distinct http(s) URLs that the whole page links to, without fragments."""
        return urls.resolve_all(self._base, self._hrefs, self.encoding)

    @lazy
    def base_url(self) -> str:
        """What the page's links resolve against."""
        return links.base_url(self._tree, self.url)

    @lazy
    def encoding(self) -> str:
        """The encoding that the body was read in, as the Encoding Standard names it."""
        head = None if "_tree" in vars(self) else self._head
        return (head and head.encoding) or self._tree.encoding or "UTF-8"

    def hrefs(self, selector: str | None = None) -> list[str]:
        """The links as written. With a selector, those that it matches or that are inside."""
        return self._hrefs.copy() if selector is None else links.hrefs_in(self._tree, selector)

    def _skim(self, on_parse: Callable[[], None]) -> list[str] | None:
        """A superset of `hrefs()`, if the page is unparsed and that can be had without parsing.

        `on_parse` is called if the effort turns out to have been in vain.
        """
        if "_tree" in vars(self) or "_hrefs" in vars(self) or (head := self._head) is None:
            return None
        assert isinstance(self._body, bytes)
        self._on_parse = on_parse
        return skim.possible_hrefs(self._body, head)

    def anchors(self) -> list[tuple[str, str]]:
        """The URL and the text of each link."""
        resolved = [
            (urls.resolve(self._base, href, self.encoding), text)
            for href, text in links.labelled_hrefs(self._tree)
        ]
        return [(url, text) for url, text in resolved if url is not None]

    def css(self, selector: str) -> list[Node]:
        """The elements that match a CSS selector."""
        self._lent = True
        return nodes.css(self._tree, selector)

    def xpath(self, expression: str) -> list[Node]:
        """The results of an XPath 1.0 expression."""
        self._lent = True
        return nodes.xpath(self._tree, expression)

    def json(self) -> Any:
        """The body read as JSON, whatever its type. Raises ContentError."""
        return converters.read_json(self._decoded("utf-8"))

    def chunks(self, max_chars: int = 2000) -> list[Chunk]:
        """The Markdown in pieces that follow its headings.

        Only a piece with a code block or a table can be longer than `max_chars`: those stay whole.
        """
        check_count("max_chars", max_chars)
        text, plain = self._divisible()
        if self._options.query is not None:
            text = chunks.relevant_markdown(text, self._options.query, plain=plain)
        return chunks.chunks_of(text, max_chars, plain=plain)

    def relevant(self, query: str) -> list[Chunk]:
        """The sections of the content that answer a query, the best first."""
        text, plain = self._divisible()
        return chunks.relevant_chunks(text, query, plain=plain)

    def extract(self, schema: Schema | Mapping[str, Any]) -> Any:
        """The JSON-ready data that a schema describes. A missing required field raises."""
        if not isinstance(schema, Schema):
            schema = Schema(schema)
        return schema.read(self._tree, self.base_url)

    def form(
        self,
        selector: str = "form",
        values: Mapping[str, FormValue] | None = None,
        *,
        click: str | None = None,
    ) -> Submission:
        """What a browser would send for this form, with `values` filled in.

        `click` is a CSS selector for the submit button. Raises ContentError if there is no form.
        """
        return forms.submit(
            self._tree, selector, values or {}, click, url=self.url, base=self._base
        )

    @property
    def _base(self) -> str:
        return self.base_url or urls.NO_BASE

    @lazy
    def _kind(self) -> Kind:
        if isinstance(self._body, str):
            return "html"
        return kind_of(media_type_of(self._content_type), self.url, self._body)

    def _decoded(self, usual_charset: str | None) -> str:
        if isinstance(self._body, str):
            return self._body
        charset = parsing.charset_of(self._content_type) or usual_charset
        return parsing.decode(self._body, parsing.encoding_of(self._body, charset))

    @lazy
    def _source(self) -> Converted | None:
        """None for HTML."""
        kind, body = self._kind, self._body
        if kind == "html" or isinstance(body, str):
            return None
        if kind == "pdf":
            from skitter.content.pdf import from_pdf

            return from_pdf(body)
        usual = None if kind in ("text", "markdown") else converters.xml_charset(body)
        return _CONVERTERS[kind](self._decoded(usual))

    @lazy
    def _head(self) -> skim.Head | None:
        body = self._body
        if isinstance(body, str) or len(body) < _WORTH_SKIMMING or self._kind != "html":
            return None
        return skim.read_head(body, parsing.charset_of(self._content_type))

    def _parse(self) -> Document:
        if self._on_parse is not None:
            self._on_parse()
            self._on_parse = None
        if self._shelf is not None:
            self._shelf.put(self._release)
        if source := self._source:
            return parsing.parse(source.html)
        return parsing.parse(self._body, parsing.charset_of(self._content_type))

    @lazy
    def _tree(self) -> Document:
        """The tree as parsed. Only `_content` changes it, having taken it away from here."""
        return self._parse()

    @lazy
    def _hrefs(self) -> list[str]:
        return links.all_hrefs(self._tree)

    @lazy
    def _content(self) -> Element:
        _ = self.base_url, self.title, self.encoding
        if self._fetched:  # a crawl mostly wants these too, and they cost less than another parse
            _ = self.metadata, self._hrefs
        tree = self._parse() if self._lent else vars(self).pop("_tree", None) or self._parse()
        if self._rendered:
            tree.remove("noscript")
        whole = self._source is not None and not self._source.is_web_page
        return markdown.content_of(tree, self.base_url, self._options, whole=whole)

    @lazy
    def _markdown(self) -> str:
        """Before any query."""
        source, options = self._source, self._options
        if source and source.markdown is not None and not (options.keep or options.drop):
            return source.markdown
        return markdown.to_markdown(self._content)

    def _divisible(self) -> tuple[str, bool]:
        """What chunks are cut from, and whether that is plain text."""
        if self._source and self._source.text is not None:
            return self._source.text, True
        return self._markdown, False
