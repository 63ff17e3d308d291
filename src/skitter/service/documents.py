"""A page as the document that Firecrawl's clients expect."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import Any

from turbohtml import Element

from skitter import urls
from skitter.content import ContentOptions, Page, markdown, parsing
from skitter.content.main import keep_main_content
from skitter.response import Response
from skitter.service.orders import PageOrder

#: Stores an artifact with its media type, and returns its URL.
Keep = Callable[[bytes, str], Awaitable[str]]

#: A body this large is read in a thread, so that other callers are served meanwhile.
_LARGE = 1 << 20
_NAMES = {
    "title": "title",
    "description": "description",
    "language": "language",
    "author": "author",
    "published": "publishedTime",
    "modified": "modifiedTime",
    "canonical_url": "canonicalUrl",
}
_OPEN_GRAPH = {
    name: f"og{name.title().replace('_', '')}"
    for name in ("title", "description", "url", "image", "audio", "video", "locale", "site_name")
}


async def document_of(
    page: Page, response: Response, source_url: str, order: PageOrder, keep: Keep, readers: Executor
) -> dict[str, Any]:
    if len(response.body) > _LARGE or response.body.startswith(b"%PDF"):
        document = await asyncio.get_running_loop().run_in_executor(readers, _read, page, order)
    else:
        document = _read(page, order)
    document["metadata"] |= {
        "sourceURL": urls.redact(source_url),
        "url": response.url,
        "statusCode": response.status,
        "contentType": response.headers.get("content-type", ""),
    }
    warnings = [order.warning] if order.warning else []
    artifacts = response.artifacts or {}
    if "screenshot" in artifacts:
        link = await keep(artifacts["screenshot"], "image/png")
        if "screenshot" in order.formats:
            document["screenshot"] = link
        if "screenshot" in order.actions:
            document["actions"] = {"screenshots": [link]}
    if "pdf" in artifacts:
        link = await keep(artifacts["pdf"], "application/pdf")
        document.setdefault("actions", {})["pdfs"] = [link]
    if order.options.render is not None and not response.rendered:
        warnings.append("this is not a web page, so it had no actions and no screenshot")
    if warnings:
        document["warning"] = "; ".join(warnings)
    return document


def _read(page: Page, order: PageOrder) -> dict[str, Any]:
    formats = order.formats
    document: dict[str, Any] = {}
    if "markdown" in formats:
        document["markdown"] = page.markdown
    if "html" in formats:
        document["html"] = _content_html(page, order.content)
    if "rawHtml" in formats:
        document["rawHtml"] = page.html
    if "links" in formats:
        document["links"] = page.links
    if "images" in formats:
        sources = [
            image.attrs.get("data-src") or image.attrs.get("src") for image in page.css("img")
        ]
        document["images"] = urls.resolve_all(page.base_url, filter(None, sources), page.encoding)
    stated, graph = page.metadata, page.metadata["open_graph"]
    document["metadata"] = {ours: stated[name] for name, ours in _NAMES.items() if stated[name]} | {
        ours: graph[name] for name, ours in _OPEN_GRAPH.items() if name in graph
    }
    return document


def _content_html(page: Page, options: ContentOptions) -> str:
    """The part that the Markdown is made from, without scripts and with absolute links."""
    tree = parsing.parse(page.html)
    is_kept = markdown.narrow(tree, options)
    root: Element | None = tree.select_one("body")
    if root is None:
        return ""
    if not (is_kept or options.full_page):
        root = keep_main_content(tree)
    root.remove("script, style, template, noscript")
    for name in ("href", "src"):
        for element in root.select(f"[{name}]"):
            if target := urls.join(page.base_url, element.attr(name) or "", page.encoding):
                element.attrs[name] = target
    return root.html
