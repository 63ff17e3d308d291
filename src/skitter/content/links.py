"""The links of a tree, as written."""

from turbohtml import Document, Element, Namespace, XPath

from skitter import urls
from skitter.content.text import one_line

_MAX_BASE_LENGTH = 2048  # every link of the page repeats it
_ANCHOR_HREFS = XPath("//a/@href")
_TARGETS = {"a": "href", "area": "href", "iframe": "src", "frame": "src"}


def base_url(document: Document, url: str) -> str:
    for base in document.select("base"):
        href = base.attr("href")
        if href is not None and base.namespace is Namespace.HTML:
            resolved = urls.resolve(url or urls.NO_BASE, href, document.encoding)
            return resolved if resolved and len(resolved) <= _MAX_BASE_LENGTH else url
    return url


def all_hrefs(document: Document) -> list[str]:
    hrefs: list[str] = _ANCHOR_HREFS(document)  # type: ignore[assignment]
    hrefs += [href for href, _ in _other_links(document)]
    return hrefs


def hrefs_in(document: Document, selector: str) -> list[str]:
    """The links that match, and those inside the other elements that match."""
    hrefs = []
    seen: set[Element] = set()
    for match in document.select(selector):
        if match in seen:
            continue
        if (href := match.attr(_TARGETS.get(match.tag, "href"))) is not None:
            hrefs.append(href)
            continue
        for element in match.iter_elements():
            seen.add(element)
            if element.tag in _TARGETS and (href := element.attr(_TARGETS[element.tag])):
                hrefs.append(href)
    return hrefs


def labelled_hrefs(document: Document) -> list[tuple[str, str]]:
    anchors = [(link.attr("href") or "", link) for link in document.select("a[href]")]
    return [(href, _label(link)) for href, link in anchors + _other_links(document)]


def _other_links(document: Document) -> list[tuple[str, Element]]:
    # One query a tag: those are answered from an index, where a list of tags walks the tree.
    found = []
    for tag in ("area", "iframe", "frame"):
        for element in document.select(tag):
            if href := element.attr(_TARGETS[tag]):
                found.append((href, element))  # noqa: PERF401
    for meta in document.select('meta[http-equiv="refresh" i]')[:1]:
        if (refresh := document.meta_refresh()) and refresh[1]:
            found.append((refresh[1], meta))  # noqa: PERF401
    return found


def _label(link: Element) -> str:
    if link.tag == "a" and (text := one_line(link)):
        return text
    image = link.select_one("img[alt]") or link
    return (link.attr("aria-label") or image.attr("alt") or link.attr("title") or "").strip()
