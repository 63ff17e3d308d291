"""Links and images: absolute addresses, real pictures, and nothing that leads nowhere."""

import re
from itertools import islice

from turbohtml import Element, Text

from skitter import urls
from skitter.content.markdown.maths import formula
from skitter.content.text import BLOCKS, HEADINGS, has_blocks, has_text, squeeze

_DEAD_SCHEMES = ("javascript:", "vbscript:", "data:", "blob:", "about:", "file:")
_PERMALINK_MARKS = "¶§#🔗⚓∞↩↑^\ufe0e\ufe0f\u200b\u200c\u200d\xa0 \n\t\uf0c1"
_PERMALINK_CLASS = re.compile(r"header-?link|hash-?link|permalink|anchor", re.IGNORECASE)
_PERMALINK_TEXT = re.compile(r"permalink|link\b|anchor|direct link|section titled", re.IGNORECASE)
_TITLED = ", ".join((*HEADINGS, "dt", "caption", "figcaption"))
_LONG_LINK = 300
# A start for the URL parser, and a rest in which it would change nothing.
_PLAIN_ADDRESS = re.compile(
    r"((?:https?:)?//[\w.:-]++/|/(?!/)|(?:\.\./)*+)"
    r"((?:[\w~-][\w.~+,=%-]*+/?)++(?:\?[\w.~+,=%&/:-]++)?)",
    re.ASCII,
)
_LAZY_SOURCES = ("data-src", "data-lazy-src", "data-original", "data-lazy", "data-echo")
_SOURCE_SETS = ("data-srcset", "data-lazy-srcset", "srcset")
_CANDIDATE = re.compile(r"[\s,]*+(\S++)(?:(?<=,)|\s*+(\d{1,9}(?:\.\d{1,9})?)?[^,]*+)")


class Addresses:
    """Resolves the references of one page, each target once."""

    def __init__(self, base: str, encoding: str | None) -> None:
        self._base = base
        self._on_web = base.startswith("http")
        self._encoding = encoding
        self._known: dict[str, str | None] = {}

    def absolute(self, href: str) -> str | None:
        target, _, fragment = href.partition("#")
        url = self._known.get(target) or self._resolve(target)
        if url is None or not fragment:
            return url
        return f"{url}#{fragment if fragment.isprintable() else squeeze(fragment)}".rstrip()

    def _resolve(self, target: str) -> str | None:
        if self._on_web and (plain := _PLAIN_ADDRESS.fullmatch(target)):
            start = plain[1] or "./"
            folder = self._known.get(start) or self._resolve(start)
            url = folder and folder + plain[2]
        else:
            base = self._base or urls.NO_BASE
            url = urls.resolve(base, target, self._encoding) or urls.join(base, target)
            if url is None and not self._base:
                url = squeeze(target)  # without a base, a relative address is the best there is
            elif url is not None and url.startswith(_DEAD_SCHEMES):
                url = None
        self._known[target] = url
        return url


def fix_links(root: Element, addresses: Addresses) -> None:
    absolute = addresses.absolute
    last = None
    for link in list(root.iter_elements("a")):
        href = link.attr("href")
        if href is None:
            link.tag = "span"
            continue
        text = link.text.strip()
        if len(text) < 4 or href[:1] == "#":
            if _is_ornament(link, href, text):
                link.replace_with(Text(" " if link.text[:1].isspace() else ""))
                continue
            if href == "#" or _links_to_own_heading(link, href):
                link.tag = "span"
                continue
        url = absolute(href)
        if url is None:
            link.tag = "span"
            continue
        link.attrs["href"] = url
        if (title := link.attr("title")) is not None and title.endswith(text.removesuffix("()")):
            del link.attrs["title"]
        # Menus and tags leave the gap between their links to a style sheet.
        if text[:1].isupper() and last and last.next_sibling == link:
            link.insert_before(Text(" "))
        last = link
        if len(text) > _LONG_LINK and (block := next(link.iter_elements(BLOCKS), None)):
            move_link(link, block)


def move_link(link: Element, block: Element) -> None:
    """Markdown's links hold no blocks, so a link around a card moves to the first part of it."""
    href = link.attr("href")
    link.tag = "span"
    for part in (block, *block.iter_elements(BLOCKS)):
        if part.tag != "pre" and not has_blocks(part) and has_text(part):
            part.wrap_children(Element("a", {"href": href}))
            return


def _is_ornament(link: Element, href: str, text: str) -> bool:
    """A link with nothing to show, or the mark that sites put beside a heading."""
    if not text:
        return not link.select_one("img") or ("#" in href and link.closest(_TITLED) is not None)
    if "#" not in href:
        return False
    if not text.strip(_PERMALINK_MARKS):
        return True
    if not (_PERMALINK_TEXT.match(text) and _PERMALINK_CLASS.search(link.attr("class") or "")):
        return False
    return link.previous_sibling is not None or link.next_sibling is not None


def _links_to_own_heading(link: Element, href: str) -> bool:
    heading = link.parent
    if not (type(heading) is Element and heading.tag in HEADINGS and href[:1] == "#"):
        return False
    holders = (link, heading, heading.parent)
    return link.matches(".toc-backref") or any(
        type(holder) is Element and href[1:] in (holder.attr("id"), holder.attr("name"))
        for holder in holders
    )


def fix_images(images: list[Element], addresses: Addresses) -> None:
    shown = None
    for image in images:
        alt = squeeze(image.attr("alt") or "")
        source = image_source(image)
        url = addresses.absolute(source) if source else None
        fallback = image.parent is not None and image.parent.matches("noscript")
        if alt and image.matches(".math, .latex, .tex, .math > p > *"):
            image.replace_with(formula(alt.strip("$"), display=image.matches(".math > p > *")))
        elif alt and (image.matches(".emoji, .wp-smiley") or not (url or _has_fallback(image))):
            image.replace_with(Text(alt))
        elif not url or _is_pixel(image, source) or (fallback and url == shown):
            image.extract()
        else:
            image.attrs["src"] = shown = url
            image.attrs["alt"] = alt
            if image.attr("title") == alt:
                del image.attrs["title"]


def _has_fallback(image: Element) -> bool:
    return image.matches(":has(+ noscript)")


def _is_pixel(image: Element, source: str | None) -> bool:
    tiny = image.attr("width") in ("0", "1") and image.attr("height") in ("0", "1")
    return tiny and source == image.attr("src")


def image_source(image: Element) -> str | None:
    for name in _LAZY_SOURCES:
        if _is_file(source := image.attr(name)) and source not in ("true", "false", "1"):
            return source
    source = image.attr("src")
    if _is_file(source) and not image.attr("data-srcset"):
        return source
    others = (node for node in islice(image.previous_siblings, 3) if type(node) is Element)
    for element in (image, next((node for node in others if node.tag == "source"), None)):
        for name in _SOURCE_SETS:
            if element and (largest := _largest(element.attr(name) or "")):
                return largest
    return source if _is_file(source) else None


def _is_file(source: str | None) -> bool:
    return source is not None and source.strip()[:5].lower() not in ("", "data:")


def _largest(source_set: str) -> str | None:
    candidates = [
        (float(size or 1), url.rstrip(","))
        for url, size in _CANDIDATE.findall(source_set.rstrip(", \t\n"))
        if _is_file(url)
    ]
    return max(candidates)[1] if candidates else None
