"""Which files in an output folder are skitter's, and the only code that changes them.

The manifest is JSON Lines: a header, then a line for each file with the digest of its content. A
file is skitter's only while its content matches. A line is appended before its file is written,
so after a kill either the old line or the new one matches. A finished export compacts the lines.
"""

import asyncio
import hashlib
import logging
import os
import re
import sqlite3
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec

from skitter.errors import OutputError
from skitter.storage.export.atomic import BINARY, Draft
from skitter.storage.export.names import fold

logger = logging.getLogger(__name__)

MANIFEST_NAME = ".skitter-manifest"
FORMAT_VERSION = 1
_PAGE_DRAFT_NAME = ".skitter-page.tmp"
_HEADER = b'{"skitter_manifest":%d}\n' % FORMAT_VERSION
_LEAVES_THE_FOLDER = re.compile(r"(?:\A|/)(?:[./]|\Z)|[\\:\x00]")
_EMPTY = hashlib.sha256().hexdigest()[:32]
_ROWS_AT_ONCE = 500


class _Header(msgspec.Struct):
    skitter_manifest: int


class Entry(msgspec.Struct, array_like=True):
    name: str
    #: Which page it holds. Empty for the files that list the pages.
    key: str
    #: The crawls that have this page.
    owners: list[str]
    digest: str


_decode_entry = msgspec.json.Decoder(Entry).decode


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Manifest:
    """The files on disk that are as skitter wrote them. Its user holds the manifest's draft."""

    def __init__(self, root: Path, database: sqlite3.Connection) -> None:
        self.edited = 0
        self._root = root
        self._prefix = os.path.join(root, "")  # noqa: PTH118 (a Path for each file is slow)
        self._database = database
        self._page_draft = self._prefix + _PAGE_DRAFT_NAME
        self.is_real_folder = lru_cache(4096)(self._is_real_folder)
        database.execute("CREATE TABLE files (folded PRIMARY KEY, key, line) WITHOUT ROWID")
        database.execute("CREATE INDEX files_by_key ON files (key)")

    async def load(self) -> None:
        (self._root / _PAGE_DRAFT_NAME).unlink(missing_ok=True)
        path = self._root / MANIFEST_NAME
        check_manifest(self._root)
        if not path.exists():
            return
        self._database.execute("CREATE TABLE edited (name PRIMARY KEY) WITHOUT ROWID")
        with path.open("rb") as file:
            file.readline()
            for number, line in enumerate(file):
                # A kill can leave half a line, whose file was then not yet written.
                with suppress(msgspec.DecodeError, UnicodeDecodeError):
                    self._verify(_decode_entry(line))
                if number % _ROWS_AT_ONCE == 0:
                    await asyncio.sleep(0)
        for (name,) in self._database.execute("SELECT name FROM edited"):
            if self.get(name) is None:
                self.edited += 1
                logger.warning("%s has been edited, so it is left alone", self._root / name)

    def _verify(self, entry: Entry) -> None:
        if _LEAVES_THE_FOLDER.search(entry.name):
            return
        if not self.is_real_folder(entry.name.rpartition("/")[0]):
            return
        found = self._digest_on_disk(entry.name)
        # An empty file is what a power cut leaves of one that was just written.
        if found in (entry.digest, _EMPTY):
            self.put([Entry(entry.name, entry.key, entry.owners, found)])
        elif found is not None:
            self._database.execute("INSERT OR IGNORE INTO edited VALUES (?)", (entry.name,))

    def get(self, name: str) -> Entry | None:
        """The file of this name, or of one that some disk takes for the same."""
        query = "SELECT line FROM files WHERE folded = ?"
        row = self._database.execute(query, (fold(name),)).fetchone()
        return _decode_entry(row[0]) if row else None

    def of_page(self, key: str) -> list[Entry]:
        rows = self._database.execute("SELECT line FROM files WHERE key = ?", (key,))
        return [_decode_entry(line) for (line,) in rows]

    def pages(self) -> Iterator[Entry]:
        """Every page's file. The manifest may be changed meanwhile."""
        query = "SELECT folded, line FROM files WHERE folded > ? AND key != '' ORDER BY 1 LIMIT ?"
        last = ""
        while rows := self._database.execute(query, (last, _ROWS_AT_ONCE)).fetchall():
            last = rows[-1][0]
            yield from (_decode_entry(line) for _, line in rows)

    def put(self, entries: Iterable[Entry]) -> None:
        self._database.executemany(
            "INSERT OR REPLACE INTO files VALUES (?, ?, ?)",
            [(fold(entry.name), entry.key, msgspec.json.encode(entry)) for entry in entries],
        )

    def exists(self, name: str) -> bool:
        """Whether anything at all has this name."""
        return os.path.lexists(self._prefix + name)

    async def announce(self, entries: Sequence[Entry]) -> None:
        """Put on disk that these files are about to be written."""
        with (self._root / MANIFEST_NAME).open("ab") as file:
            file.write(b"\n" if file.tell() else _HEADER)
            file.write(msgspec.json.Encoder().encode_lines(entries))
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
        self.put(entries)

    def write(self, name: str, content: bytes, replaced: Entry | None) -> None:
        """Write an announced file, in one step as readers see it."""
        folder = name.rpartition("/")[0]
        if not self.is_real_folder(folder):
            (self._root / folder).mkdir(parents=True, exist_ok=True)
            self.is_real_folder.cache_clear()
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
        descriptor = os.open(self._page_draft, flags, 0o666)
        try:
            try:
                while content:
                    content = content[os.write(descriptor, content) :]
            finally:
                os.close(descriptor)
            self.check_replaceable(name, replaced)
            os.replace(self._page_draft, self._prefix + name)  # noqa: PTH105
        except BaseException:
            Path(self._page_draft).unlink(missing_ok=True)
            raise

    def check_replaceable(self, name: str, replaced: Entry | None) -> None:
        if self._digest_on_disk(name) not in (None, replaced and replaced.digest):
            raise OutputError(f"{self._root / name} changed during the export: run it again")

    def remove(self, entry: Entry) -> None:
        """Delete a file, and the folders that this leaves empty."""
        self.check_replaceable(entry.name, entry)
        (self._root / entry.name).unlink(missing_ok=True)
        self._database.execute("DELETE FROM files WHERE folded = ?", (fold(entry.name),))
        with suppress(OSError):
            for folder in Path(entry.name).parents[:-1]:
                (self._root / folder).rmdir()
                self.is_real_folder.cache_clear()

    async def compact(self, draft: Draft) -> None:
        content = hashlib.sha256(_HEADER)
        draft.file.write(_HEADER)
        for (line,) in self._database.execute("SELECT line FROM files ORDER BY folded"):
            content.update(line + b"\n")
            draft.file.write(line + b"\n")
        if content.hexdigest()[:32] != self._digest_on_disk(MANIFEST_NAME):
            await draft.publish()

    def _is_real_folder(self, folder: str) -> bool:
        """Whether the folder exists, and no link leads to it."""
        if not folder:
            return True
        if not self.is_real_folder(folder.rpartition("/")[0]):
            return False
        try:
            found = os.lstat(self._prefix + folder)
        except FileNotFoundError:
            return False
        is_junction = getattr(found, "st_reparse_tag", 0) == 0xA0000003
        return stat.S_ISDIR(found.st_mode) and not is_junction

    def _digest_on_disk(self, name: str) -> str | None:
        """None if nothing has this name, and no digest if it is anything but a plain file."""
        path = self._prefix + name
        try:
            if not stat.S_ISREG(os.lstat(path).st_mode):
                return "not a file"
        except FileNotFoundError:
            return None
        content = hashlib.sha256()
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            while piece := file.read(1 << 16):
                content.update(piece)
        return content.hexdigest()[:32]


def check_manifest(root: Path) -> None:
    """Refuse a folder whose manifest this version cannot read."""
    path = root / MANIFEST_NAME
    if path.is_symlink():
        raise OutputError(f"{path} is a link, not a file that skitter wrote: remove it")
    if not path.exists():
        return
    with path.open("rb") as file:
        line = file.readline(1000)
    if not line:
        return
    try:
        version = msgspec.json.decode(line, type=_Header).skitter_manifest
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise OutputError(f"{path} is damaged: choose another folder, or empty this one") from None
    if version > FORMAT_VERSION:
        raise OutputError(
            f"{path.parent} was written by a newer skitter (format {version}; this one reads "
            f"{FORMAT_VERSION}): upgrade, or choose another folder"
        )
