"""Pointing a page's Markdown links at the files of other crawled pages.

Each pattern starts with literal text, which the regular expression engine finds many times faster
than a choice of characters. A Markdown parser would take longer than the rest of the crawl.
Repeats that can fail are bounded, or a page could have them tried from each of its characters.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from urllib.parse import quote

_REMEMBERED_LINKS = 20_000
_LONGEST_REMEMBERED = 500

# Ranges compile to a table, and are read twice as fast as a negated set that has `\s`.
_PLAIN = rb"""[!"$-'*-;=?-\[\]-\xff]*+"""  # No blank or control, and none of ()#<>\
_LINK = re.compile(
    rb"""\]\( (?<![^\\]\\\]\()
    ( <?http %b (?: (?: \\[^\s#] | \([^\s()#]*+\) ) %b ){0,100}+ ) (?=[#)>\s])"""
    % (_PLAIN, _PLAIN),
    re.VERBOSE,
)
_AUTOLINK = re.compile(rb"<(?<![\\(]<)(https?://[^\s<>#]*+)([^\s<>]*+)>")
_FENCE_BODY = rb"(?: \n (?! [ \t>]*+ %b++ [ \t\r]*+ (?:\n|\Z) ) [^\n]*+ )*+ \n? [^\n]*+"
_BACKTICKS = rb"""` (?<![^\\]\\`) (?<![^\\]\\\\\\`)
    # Most code is spans without a colon, so without a URL. One match passes a whole run of them.
    (?: [^`\n:]++ `(?!`) (?: %b*+ (?<!\\) ` [^`\n:]++ `(?!`) )*+ (?P<harmless>)
      | (?P<fence>``++) [^`\n]*+ (?=\n) %b
      | (?P<more>`{0,15}+) (?!`) (?: [^`\n]++ | (?!`(?P=more)(?!`)) `++ ){0,64}+ `++
      | `*+ )"""
_BACKTICK_FENCE_BODY = _FENCE_BODY % rb"(?P=fence)`"
_BACKTICK_CODE = re.compile(_BACKTICKS % (b"[^`]", _BACKTICK_FENCE_BODY), re.VERBOSE)
_TILDE_FENCE = re.compile(rb"\n[ \t>]*+ (?P<tildes>~~+) ~ [^\n]*+", re.VERBOSE)
# Slower, and needed only for documents that were Markdown to begin with.
_ANY_CODE = re.compile(
    _BACKTICKS % (b"[^`~]", _BACKTICK_FENCE_BODY)
    + b"|"
    + _TILDE_FENCE.pattern
    + _FENCE_BODY % rb"(?P=tildes)~",
    re.VERBOSE,
)
_INDENTED = re.compile(rb"\n\n(?: {4}|\t)[^\n]*+(?:\n++(?: {4}|\t)[^\n]*+)*+")
_LIST_LINE = re.compile(rb"[ \t:]|[-+*]\s|\d+[.)]\s")
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_NEEDS_ESCAPE = re.compile(rb"[\\`*_\[\]()]")
_ENDS_A_PATH = re.compile(r"[ #%&()`^{}\[\]]")


class Linker:
    """Rewrites links. `file_of` gives the file that holds a URL's page, or None."""

    def __init__(self, file_of: Callable[[str], str | None]) -> None:
        self._file_of = file_of
        self._remembered_file_of = lru_cache(_REMEMBERED_LINKS)(file_of)
        self._by_folder: dict[str, _Destinations] = {}
        self._remembered = 0

    def relink(self, markdown: bytes, file: str) -> bytes:
        """The Markdown as it must read in `file`."""
        if self._remembered > _REMEMBERED_LINKS or len(self._by_folder) > _REMEMBERED_LINKS:
            self._by_folder.clear()
            self._remembered = 0
        folder = file[: file.rfind("/") + 1]
        if folder not in self._by_folder:
            self._by_folder[folder] = _Destinations(folder, self._look_up)
        destinations = self._by_folder[folder]
        text = b"\n\n" + markdown  # The patterns look behind.
        pieces = []
        done = 0
        for start, end in sorted(_code_with_urls(text)):
            if end > done:
                pieces += [
                    _relink_prose(text[done:start], destinations),
                    text[max(start, done) : end],
                ]
                done = end
        pieces.append(_relink_prose(text[done:], destinations))
        return b"".join(pieces)[2:]

    def _look_up(self, url: str) -> str | None:
        self._remembered += 1 + len(url) // _LONGEST_REMEMBERED
        if len(url) > _LONGEST_REMEMBERED:
            return self._file_of(url)
        return self._remembered_file_of(url)


class _Destinations(dict[bytes, bytes]):
    """What takes the place of each link's opening, as seen from one folder."""

    def __init__(self, folder: str, file_of: Callable[[str], str | None]) -> None:
        self._folder = folder
        self._file_of = file_of

    def __missing__(self, written: bytes) -> bytes:
        url = written.decode().removeprefix("<")
        path = self.path_to(_ESCAPE.sub(r"\1", url) if "\\" in url else url)
        opening = b"](<" if written.startswith(b"<") else b"]("
        self[written] = found = opening + path if path else b"](" + written
        return found

    def path_to(self, url: str) -> bytes | None:
        file = self._file_of(url)
        if file is None:
            return None
        shared, climb = self._folder, ""
        while not file.startswith(shared):
            shared = shared[: shared.rfind("/", 0, -1) + 1]
            climb += "../"
        return as_link(climb + file[len(shared) :]).encode()


def as_link(path: str) -> str:
    """A relative path as a link's destination."""
    return _ENDS_A_PATH.sub(lambda char: quote(char[0]), path)


def _code_with_urls(text: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each piece of code that might be mistaken for holding a link."""
    has_tilde_fence = b"~" in text and _TILDE_FENCE.search(text)
    for code in (_ANY_CODE if has_tilde_fence else _BACKTICK_CODE).finditer(text):
        if code.lastgroup != "harmless" and b"://" in code[0]:
            yield code.span()
    for block in _INDENTED.finditer(text):
        if b"://" not in block[0]:
            continue
        # Below a list item, indented lines are the item's prose.
        end = block.start()
        while end and text[end - 1] == ord("\n"):
            end -= 1
        if not _LIST_LINE.match(text, text.rfind(b"\n", 0, end) + 1, end):
            yield block.span()


def _relink_prose(text: bytes, destinations: _Destinations) -> bytes:
    def relink_autolink(link: re.Match[bytes]) -> bytes:
        path = destinations.path_to(link[1].decode())
        if path is None:
            return link[0]
        label, fragment = (_NEEDS_ESCAPE.sub(rb"\\\g<0>", s) for s in (link[0][1:-1], link[2]))
        return b"[%b](%b%b)" % (label, path, fragment)

    parts = _LINK.split(text)
    parts[1::2] = map(destinations.__getitem__, parts[1::2])
    text = b"".join(parts)
    return _AUTOLINK.sub(relink_autolink, text) if b"<" in text else text
