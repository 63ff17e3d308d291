"""From bytes to text and to the tree that a browser would show."""

import re
from functools import lru_cache
from itertools import islice

import turbohtml
from turbohtml import Comment, Document, Element, Node
from turbohtml.detect import detect  # also registers the "whatwg-" codecs

from skitter.content.text import HEADINGS, has_text

_SHADOW_HOSTS = (
    *HEADINGS, "article", "aside", "blockquote", "body", "div", "footer", "header", "main", "nav",
    "p", "section", "span",
)  # fmt: skip
_MAX_FALLBACK = 100  # nodes
_CHARSET = re.compile(r";\s*charset\s*=\s*[\"']?([\w:.-]+)", re.IGNORECASE | re.ASCII)


@lru_cache(256)
def charset_of(content_type: str) -> str | None:
    found = _CHARSET.search(content_type)
    return found[1] if found else None


def parse(markup: str | bytes, charset: str | None = None) -> Document:
    try:
        document = turbohtml.parse(
            markup,
            encoding=charset,
            detect_encoding=True,
            positions=False,
            allow_declarative_shadow_roots=False,
        )
    except LookupError:  # browsers ignore a charset that they do not know
        return parse(markup)
    templates = document.select("template")
    _place_streamed_parts(document, templates)
    for template in reversed(templates):
        _apply_template(template)
    return document


def encoding_of(body: bytes, charset: str | None) -> str:
    """The encoding of a body that is not HTML."""
    if charset is not None and (start := parse(body[:3], charset)).encoding_confidence == "certain":
        return start.encoding or "UTF-8"
    return (detect(body).encoding or "UTF-8").removesuffix("-SIG")


def decode(body: bytes, encoding: str) -> str:
    return body.decode(f"whatwg-{encoding}").removeprefix("\ufeff")


def _place_streamed_parts(document: Document, templates: list[Element]) -> None:
    """React sends a slow part last and hidden, for a script to move to the template of its id."""
    places = [place for place in templates if (place.attr("id") or "").startswith(("B:", "P:"))]
    parts = {part.attr("id"): part for part in document.select('[id^="S:"]')} if places else {}
    for place in places:
        part = parts.pop(f"S:{(place.attr('id') or '')[2:]}", None)
        if part is None or place.parent is None or part in place.ancestors:
            continue
        if (place.attr("id") or "").startswith("B:"):
            for node in _fallback(place):
                node.extract()
        place.insert_before(*part.extract().children)


def _fallback(place: Element) -> list[Node]:
    """What is shown while a part loads, up to the comment that closes it."""
    nodes, depth = list(islice(place.next_siblings, _MAX_FALLBACK)), 1
    for count, node in enumerate(nodes):
        if type(node) is Comment:
            depth += node.data.startswith("$") - (node.data == "/$")
            if not depth:
                return nodes[:count]
    return []


def _apply_template(template: Element) -> None:
    """A shadow root takes the place of its host's children. Any other template is inert."""
    host = template.parent
    template.extract()
    if template.attr("shadowrootmode") is None or not isinstance(host, Element):
        return
    if "-" not in host.tag and host.tag not in _SHADOW_HOSTS:
        return
    assigned: dict[str, list[Node]] = {}
    for child in host.children:
        name = child.attr("slot") if isinstance(child, Element) else None
        assigned.setdefault(name or "", []).append(child.extract())
    for slot in template.select("slot"):
        if filling := assigned.pop(slot.attr("name") or "", None):
            slot.clear()
            slot.extend(filling)
        slot.tag = "span"  # or an outer root would fill it again
    for content in template.children:
        host.extend(content.children)
    if not has_text(host):  # a script was to fill the root
        host.extend(child for children in assigned.values() for child in children)
