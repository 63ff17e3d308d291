"""A page: everything that can be read from one body, each part computed on first use."""

from typing import Any, Self

import turbohtml
from turbohtml import Document

from skitter import urls
from skitter.content import nodes
from skitter.content.main import keep_main_content
from skitter.content.nodes import Node
from skitter.content.options import ContentOptions
from skitter.response import Response


class Page:
    def __init__(
        self, body: str | bytes, url: str, content_type: str, options: ContentOptions | None
    ) -> None:
        self.url = url
        self.options = options or ContentOptions()
        self._body = body
        self._charset = content_type.partition("charset=")[2] or None
        self._tree = self._parse()

    @classmethod
    def from_html(
        cls, html: str | bytes, url: str = "", options: ContentOptions | None = None
    ) -> Self:
        return cls(html, url, "text/html", options)

    @classmethod
    def from_response(cls, response: Response, options: ContentOptions | None = None) -> Self:
        return cls(response.body, response.url, response.headers.get("content-type", ""), options)

    def _parse(self) -> Document:
        return turbohtml.parse(self._body, encoding=self._charset, positions=False)

    @property
    def encoding(self) -> str:
        return self._tree.encoding or "UTF-8"

    @property
    def base_url(self) -> str:
        return self._tree.base_url(self.url)

    @property
    def title(self) -> str | None:
        title = self._tree.find("title")
        return None if title is None else title.text

    @property
    def html(self) -> str:
        return self._tree.html

    @property
    def markdown(self) -> str:
        return keep_main_content(self._parse()).to_markdown()

    @property
    def text(self) -> str:
        return keep_main_content(self._parse()).to_text()

    @property
    def metadata(self) -> dict[str, Any]:
        return {"title": self.title}

    def hrefs(self, selector: str | None = None) -> list[str]:
        found = [link.attr("href") for link in self._tree.select(selector or "a")]
        return [href for href in found if href is not None]

    @property
    def links(self) -> list[str]:
        return urls.resolve_all(self.base_url, self.hrefs(), self.encoding)

    def css(self, selector: str) -> list[Node]:
        return nodes.css(self._tree, selector)

    def xpath(self, expression: str) -> list[Node]:
        return nodes.xpath(self._tree, expression)
