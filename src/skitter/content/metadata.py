"""What a page says about itself."""

from collections.abc import Iterator
from typing import Any

import msgspec
from turbohtml import Document, Element, Namespace, unescape

from skitter import urls
from skitter.content.dates import iso_date
from skitter.content.text import one_line, squeeze

_MAX_JSON_DEPTH = 64
# fmt: off
_DESCRIPTION = ("description", "og:description", "twitter:description", "dc.description")
_LANGUAGE = ("content-language", "dc.language", "og:locale")
_AUTHOR = ("author", "article:author", "dc.creator", "citation_author", "parsely-author")
_PUBLISHED = (
    "article:published_time", "datepublished", "citation_publication_date", "citation_date",
    "dcterms.issued", "dcterms.created", "dc.date.issued", "dc.date", "pubdate", "date",
)
_MODIFIED = (
    "article:modified_time", "datemodified", "og:updated_time", "dcterms.modified", "last-modified",
)
# fmt: on
_PUBLISHED_TIME = "time[itemprop~=datePublished], time[pubdate], time.published, time.dt-published"
_MODIFIED_TIME = "time[itemprop~=dateModified], time.updated, time.dt-updated"
_URL_PROPERTIES = ("url", "image", "video", "audio")
# These describe the site or other people's words, not the page.
_ASIDES = ("WebSite", "Organization", "Person", "ImageObject", "Comment", "Review")
_LINE_BREAKS = str.maketrans("\n\r\t", "   ")


def title_of(document: Document) -> str | None:
    for title in document.select("title"):
        if title.namespace is Namespace.HTML and (text := squeeze(title.text)):
            return text
    if text := _meta_tags(document).get("og:title", ""):
        return text
    heading = document.select_one("h1")
    return (one_line(heading) or None) if heading else None


def metadata_of(document: Document, title: str | None, base: str) -> dict[str, Any]:
    tags = _meta_tags(document)
    json_ld = list(_json_ld(document))
    things = _things(json_ld)
    described = [thing for thing in things if thing.get("@type") not in _ASIDES]
    root = document.root
    language = (root and (root.attr("lang") or root.attr("xml:lang"))) or _first(tags, _LANGUAGE)
    times = document.select("time[datetime]")
    canonical = document.select_one('link[rel~="canonical" i][href]')
    return {
        "title": title,
        "description": _first(tags, _DESCRIPTION) or _stated(described, "description"),
        "language": language.strip().replace("_", "-") if language else None,
        "author": _credited(described, things) or _author(document, tags),
        "published": _date(times, tags, _PUBLISHED, described, "datePublished", _PUBLISHED_TIME),
        "modified": _date(times, tags, _MODIFIED, described, "dateModified", _MODIFIED_TIME),
        "canonical_url": canonical and urls.resolve(base, canonical.attr("href") or ""),
        "json_ld": json_ld,
        "open_graph": _open_graph(tags, base),
    }


def _meta_tags(document: Document) -> dict[str, str]:
    tags: dict[str, str] = {}
    for meta in document.select("meta[content]"):
        if content := squeeze(meta.attr("content") or ""):
            for attribute in ("name", "property", "itemprop", "http-equiv"):
                if name := meta.attr(attribute):
                    tags.setdefault(name.lower(), content)
    return tags


def _first(tags: dict[str, str], names: tuple[str, ...]) -> str | None:
    for name in names:
        if name in tags:
            return tags[name]
    return None


def _open_graph(tags: dict[str, str], base: str) -> dict[str, str]:
    graph = {name[3:]: value for name, value in tags.items() if name.startswith("og:")}
    for name in _URL_PROPERTIES:
        if name in graph:
            graph[name] = urls.resolve(base, graph[name]) or graph[name]
    return graph


def _json_ld(document: Document) -> Iterator[Any]:
    for script in document.select('script[type^="application/ld+json" i]'):
        # Sites wrap the JSON in comments and leave raw line breaks in its strings.
        text = script.text.translate(_LINE_BREAKS).strip(" ;/*<>!-")
        text = text.removeprefix("[CDATA[").removesuffix("]]") if "[CDATA[" in text[:7] else text
        try:
            value = msgspec.json.decode(text.strip(" ;/*"))
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            continue
        if _is_shallow(value):
            yield from value if isinstance(value, list) else [value]


def _is_shallow(value: object) -> bool:
    """Whether every writer further on can serialise it without running out of stack."""
    level = [value]
    for _ in range(_MAX_JSON_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return True
    return False


def _things(json_ld: list[Any]) -> list[dict[str, Any]]:
    things = [thing for thing in json_ld if isinstance(thing, dict)]
    for key in ("@graph", "mainEntity"):
        inner = [item for thing in things for item in _as_list(thing.get(key))]
        things += [item for item in inner if isinstance(item, dict)]
    return things


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _stated(things: list[dict[str, Any]], key: str) -> str | None:
    for thing in things:
        if isinstance(value := thing.get(key), str) and value.strip():
            return squeeze(unescape(value))
    return None


def _credited(described: list[dict[str, Any]], things: list[dict[str, Any]]) -> str | None:
    by_id = {str(thing.get("@id")): thing.get("name") for thing in things if "@id" in thing}
    for thing in described:
        names = [
            author.get("name") or by_id.get(str(author.get("@id")))
            if isinstance(author, dict)
            else author
            for author in _as_list(thing.get("author"))
        ]
        distinct = dict.fromkeys(name for name in names if isinstance(name, str) and _is_name(name))
        if distinct:
            return squeeze(unescape(", ".join(distinct)))
    return None


def _author(document: Document, tags: dict[str, str]) -> str | None:
    for name in _AUTHOR:
        if _is_name(tags.get(name, "")):
            return tags[name]
    link = document.select_one("a[rel~=author]")
    return (one_line(link) or None) if link else None


def _is_name(text: str) -> bool:
    return bool(text.strip()) and "://" not in text


def _date(
    times: list[Element],
    tags: dict[str, str],
    names: tuple[str, ...],
    things: list[dict[str, Any]],
    key: str,
    marked: str,
) -> str | None:
    written = [_stated(things, key), *(tags[name] for name in names if name in tags)]
    written += [time.attr("datetime") for time in times if time.matches(marked)][:1]
    if key == "datePublished" and len(times) == 1 and times[0].closest("article"):
        written.append(times[0].attr("datetime"))
    return next(filter(None, map(iso_date, filter(None, written))), None)
