"""llms.txt, a list of a site's pages, and llms-full.txt, their content in one file."""

import re
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from skitter import urls
from skitter.storage.export.atomic import prepare_parent, replacing
from skitter.storage.export.records import PageRecord, Selection, decode_page, scratch_database

_MARKUP = re.compile(r"[\\`*\[\]<>~]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_ENDS_A_LINK = re.compile(r"[()\\]")


class Llms:
    """Collects pages in any order, and gives both files in the order of their URLs."""

    def __init__(self, database: sqlite3.Connection, spool: IO[bytes]) -> None:
        self._database = database
        self._spool = spool
        self._size = 0
        self._home: tuple[int, str, str, str] | None = None
        database.execute("CREATE TABLE llms (section, url, entry, start, size)")

    def add(self, page: PageRecord, markdown: bytes, link: str) -> None:
        """`page.url` is normalised, and `link` is where the list sends a reader."""
        url = page.url
        title = _literal(page.title) or _literal(url)
        description = _literal(page.fact("description"))
        home = (len(url), url, title, description)
        self._home = min(self._home or home, home)
        link = _ENDS_A_LINK.sub(r"\\\g<0>", link)
        entry = f"- [{title}]({link}){': ' if description else ''}{description}\n"
        size = self._spool.write(f"# {title}\n\nSource: <{url}>\n\n".encode())
        size += self._spool.write(markdown)
        size += self._spool.write(b"\n" if markdown.endswith(b"\n") else b"\n\n")
        section = url.partition("?")[0].partition("://")[2].rpartition("/")[0]
        self._database.execute(
            "INSERT INTO llms VALUES (?, ?, ?, ?, ?)", (section, url, entry, self._size, size)
        )
        self._size += size

    def index(self) -> Iterator[bytes]:
        """The page with the shortest URL names the site. Each of its folders is a section."""
        _, _, title, description = self._home or (0, "", "No pages", "")
        yield (f"# {title}\n\n> {description}\n" if description else f"# {title}\n").encode()
        current = None
        for section, entry in self._in_order("section, entry"):
            if section != current:
                current = section
                yield f"\n## {_literal(section)}\n\n".encode()
            yield entry.encode()

    def full_text(self) -> Iterator[bytes]:
        self._spool.flush()
        # Unbuffered, since each read follows a seek.
        with open(self._spool.fileno(), "rb", buffering=0, closefd=False) as spool:
            for start, size in self._in_order("start, size"):
                spool.seek(start)
                yield spool.read(size)

    def _in_order(self, columns: str) -> sqlite3.Cursor:
        return self._database.execute(f"SELECT {columns} FROM llms ORDER BY section, url, start")


@contextmanager
def collecting(database: sqlite3.Connection, folder: Path) -> Iterator[Llms]:
    # Beside the output, because the system's temporary folder is often held in memory.
    with tempfile.TemporaryFile(dir=folder, prefix=".", buffering=1 << 20) as spool:
        yield Llms(database, spool)


async def write_llms(selection: Selection, target: Path) -> int:
    count = 0
    folder = prepare_parent(target).parent
    with scratch_database() as database, collecting(database, folder) as llms:
        async for batch in selection.kept():
            for page in map(decode_page, batch):
                page.url = urls.normalise(page.url)
                llms.add(page, (page.markdown or "").encode(), page.url)
            count += len(batch)
        full_target = target.with_name(f"{target.stem}-full{target.suffix}")
        async with replacing(target) as index, replacing(full_target) as full:
            index.writelines(llms.index())
            index.flush()
            full.writelines(llms.full_text())
    return count


def _literal(text: str | None) -> str:
    """One line that Markdown shows as it is."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split())) if text else ""
