"""Deciding which file each page of a folder goes to, before any is written."""

import asyncio
import sqlite3
from functools import lru_cache
from itertools import count

import msgspec

from skitter import urls
from skitter.storage.export.manifest import Entry, Manifest
from skitter.storage.export.names import candidates, fold, host_folder, natural_name, tagged_stem
from skitter.storage.export.records import Selection

_ROWS_AT_ONCE = 500


class _Address(msgspec.Struct):
    url: str
    #: Not read here, but a record without it must fail before the folder changes.
    markdown: msgspec.Raw
    requested_url: str | None = None


def key_of(url: str) -> str:
    return urls.unique_key(urls.normalise(url))


def _identity(key: str, earlier: int) -> str:
    """Tells apart records of one URL, such as the answers to two POSTs. Keys have no fragment."""
    return f"{key}#{earlier + 1}" if earlier else key


class Layout:
    """The names depend on the set of pages and on what the folder holds, not on their order."""

    def __init__(
        self, database: sqlite3.Connection, manifest: Manifest, owner: str, partial: bool
    ) -> None:
        self.removed = 0
        self._database = database
        self._manifest = manifest
        self._owner = owner
        self._partial = partial
        self._nested = False
        self._host_folder = lru_cache(1024)(host_folder)
        self._usable_folder = lru_cache(4096)(self._find_usable_folder)
        for table in (
            "pages (key, kept)",
            "aliases (alias, key, PRIMARY KEY (alias, key)) WITHOUT ROWID",
            "names (folded PRIMARY KEY, name, key, identity, used)",
        ):
            database.execute(f"CREATE TABLE {table}")
        database.execute("CREATE INDEX pages_by_key ON pages (key)")
        database.execute("CREATE INDEX names_by_key ON names (key, used)")

    async def plan(self, selection: Selection) -> None:
        self._nested = self._needs_host_folders(await self._read_pages(selection))
        # The shortest URL has the first claim to a contested name.
        query = "SELECT key, kept FROM pages ORDER BY length(key), key, rowid"
        last, earlier = None, 0
        for number, (key, kept) in enumerate(self._database.execute(query)):
            last, earlier = key, earlier + 1 if key == last else 0
            if kept or self._manifest.of_page(_identity(key, earlier)):
                self._assign(_identity(key, earlier))
            if number % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)

    def take(self, key: str, kept: bool) -> tuple[str, str] | None:
        """A record's file name and identity. None if it is neither kept nor in the folder."""
        query = "SELECT rowid, name, identity FROM names WHERE key = ? AND used = 0 LIMIT 1"
        row = self._database.execute(query, (key,)).fetchone()
        if row is not None:
            self._database.execute("UPDATE names SET used = 1 WHERE rowid = ?", row[:1])
            return row[1], row[2]
        if not kept:
            return None
        # It reached a live dataset after the first pass.
        query = "SELECT count(*) FROM names WHERE key = ?"
        self._assign(_identity(key, self._database.execute(query, (key,)).fetchone()[0]))
        self._database.execute("INSERT INTO pages VALUES (?, 1)", (key,))
        return self.take(key, kept)

    def file_of(self, url: str) -> str | None:
        """The file that a link to this URL should open."""
        try:
            key = key_of(url)
        except ValueError:
            return None
        # A crawl keeps one record for /guide and the /guide/ that it redirects to.
        row = self._database.execute(
            """SELECT name FROM names WHERE key = ?1
            UNION ALL SELECT name FROM aliases CROSS JOIN names USING (key) WHERE alias = ?1
            UNION ALL SELECT name FROM names WHERE key = ?1 || '/' LIMIT 1""",
            (key,),
        ).fetchone()
        return row[0] if row else None

    def has_page(self, identity: str) -> bool:
        query = "SELECT 1 FROM pages WHERE key = ?"
        return self._database.execute(query, (identity.partition("#")[0],)).fetchone() is not None

    def is_assigned(self, name: str) -> bool:
        query = "SELECT 1 FROM names WHERE folded = ?"
        return self._database.execute(query, (fold(name),)).fetchone() is not None

    async def remove_leftovers(self) -> None:
        """Give up the files of this crawl that no page has. The last owner to do so deletes."""
        if self._partial:
            return
        for number, entry in enumerate(self._manifest.pages()):
            if self._owner in entry.owners and not self.is_assigned(entry.name):
                entry.owners.remove(self._owner)
                if entry.owners:
                    self._manifest.put([entry])
                else:
                    self._remove(entry)
            if number % _ROWS_AT_ONCE == 0:
                await asyncio.sleep(0)

    async def _read_pages(self, selection: Selection) -> set[str]:
        """Note every page. Returns their hosts, or two of them if there are more."""
        decode = msgspec.json.Decoder(_Address).decode
        hosts: set[str] = set()
        async for batch in selection.everything():
            pages, aliases = [], []
            for item in batch:
                address = decode(item)
                key = key_of(address.url)
                pages.append((key, selection.keep is None or bool(selection.keep(item))))
                if address.requested_url not in (None, address.url):
                    aliases.append((key_of(address.requested_url or key), key))
                if len(hosts) < 2:
                    hosts.add(self._host_of(key))
            self._database.executemany("INSERT INTO pages VALUES (?, ?)", pages)
            self._database.executemany("INSERT OR IGNORE INTO aliases VALUES (?, ?)", aliases)
        return hosts

    def _needs_host_folders(self, hosts: set[str]) -> bool:
        if len(hosts) > 1:
            return True
        for entry in self._manifest.pages():
            host = self._host_of(entry.key)
            if host in hosts:
                continue
            if self._owner in entry.owners:
                if self._partial:
                    return True
            elif not entry.name.startswith(f"{host}/"):
                return True  # Another crawl's site has the top of the folder.
        return False

    def _host_of(self, key: str) -> str:
        return self._host_folder(urls.origin(key) + "/")

    def _assign(self, identity: str) -> None:
        key = identity.partition("#")[0]
        wanted = natural_name(key)
        if self._nested:
            wanted = f"{self._host_of(key)}/{wanted}"
        folder, slash, file = wanted.rpartition("/")
        wanted = self._usable_folder(folder) + slash + file
        # A page keeps the name that it has, even once the reason for a suffix is gone.
        for entry in self._manifest.of_page(identity):
            fits = entry.name == wanted or entry.name.startswith(tagged_stem(wanted, identity))
            if fits and self._claim(entry.name, identity):
                return
        for name in candidates(wanted, identity):
            if self._make_room(name) and self._claim(name, identity):
                return

    def _claim(self, name: str, identity: str) -> bool:
        query = "INSERT OR IGNORE INTO names VALUES (?, ?, ?, ?, 0)"
        row = (fold(name), name, identity.partition("#")[0], identity)
        return self._database.execute(query, row).rowcount == 1

    def _make_room(self, name: str) -> bool:
        """Whether the disk has room for this name, after removing a page that is gone."""
        holder = self._manifest.get(name)
        if holder is not None:
            if self._partial or holder.owners != [self._owner] or self.has_page(holder.key):
                return False
            self._remove(holder)
        in_new_folder = not self._manifest.is_real_folder(name.rpartition("/")[0])
        return in_new_folder or not self._manifest.exists(name)

    def _remove(self, entry: Entry) -> None:
        self._manifest.remove(entry)
        self.removed += 1

    def _find_usable_folder(self, folder: str) -> str:
        """The folder, with a number added wherever a file or a link has its name."""
        if not folder:
            return folder
        parent, slash, name = folder.rpartition("/")
        wanted = path = self._usable_folder(parent) + slash + name
        numbers = count(2)
        while self._manifest.exists(path) and not self._manifest.is_real_folder(path):
            path = f"{wanted}-{next(numbers)}"
        return path
