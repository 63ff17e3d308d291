"""File names for URLs that are safe on Linux, macOS and Windows. Nothing here touches a disk."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from urllib.parse import unquote

from skitter import urls

MAX_SEGMENT_BYTES = 120
MAX_FOLDERS_BYTES = 200

_UNSAFE = re.compile(r'[<>:"/\\|?*]|\A[. -]|[. ]\Z|~(?=\d)')
_DEVICE = re.compile(
    r"(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[\d¹²³])(?= *(?:\.|\Z))", re.I
)
_PAGE_ENDING = re.compile(r"(?<=.)\.(?:[sx]?html?|md|markdown|php|aspx?|jsp)\Z", re.I)
# Only files end like this, so no file can need a folder's name.
_FILE_ENDINGS = (".md", ".jsonl", ".txt")


def host_folder(url: str) -> str:
    return _folder_name(urls.origin(url).partition("://")[2].rpartition("@")[2])


def natural_name(url: str) -> str:
    """The path below its host's folder that a page has when nothing is in the way."""
    path, _, query = urls.target(url).partition("?")
    *segments, last = map(_decoded, path.split("/"))
    stem = _PAGE_ENDING.sub("", last) or "index"
    if query:
        stem += "_" + _decoded(query)
    folders = ""
    for segment in filter(None, segments):
        deeper = f"{folders}{_folder_name(segment)}/"
        if len(deeper.encode()) > MAX_FOLDERS_BYTES:
            return f"{folders}{_safe(stem)}-{_tag(url)}.md"
        folders = deeper
    return f"{folders}{_safe(stem)}.md"


def candidates(name: str, key: str) -> Iterator[str]:
    """The name, then endless others that depend only on the page."""
    yield name
    tagged = tagged_stem(name, key)
    yield f"{tagged}.md"
    for number in count(2):
        yield f"{tagged}-{number}.md"


def tagged_stem(name: str, key: str) -> str:
    return f"{name.removesuffix('.md')}-{_tag(key)}"


def fold(name: str) -> str:
    """Equal for names that some disk takes for the same."""
    if name.isascii():
        return name.lower()
    # Windows compares upper case, macOS folded case.
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).upper().casefold())


@lru_cache(1024)
def _folder_name(segment: str) -> str:
    name = _safe(segment)
    return f"{name}_" if fold(name).endswith(_FILE_ENDINGS) else name


def _decoded(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text


def _safe(text: str) -> str:
    name = unicodedata.normalize("NFC", text)
    if not name.isprintable():
        name = "".join([char if char.isprintable() else "_" for char in name])
    name = _UNSAFE.sub("_", name)
    if device := _DEVICE.match(name):
        name = f"{device[0]}_{name[device.end() :]}"
    encoded = name.encode()
    if len(encoded) > MAX_SEGMENT_BYTES:
        return f"{encoded[: MAX_SEGMENT_BYTES - 9].decode(errors='ignore')}-{_tag(text)}"
    return name


def _tag(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
