"""A folder: a Markdown file for each page, and the files that list them."""

import asyncio
import hashlib
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import msgspec

from skitter import urls
from skitter.storage.export.atomic import drafting, prepare_parent
from skitter.storage.export.layout import Layout
from skitter.storage.export.links import Linker, as_link
from skitter.storage.export.llms import Llms, collecting
from skitter.storage.export.manifest import MANIFEST_NAME, Entry, Manifest, digest_of
from skitter.storage.export.records import (
    ExportResult,
    PageRecord,
    Selection,
    decode_page,
    decode_shallow,
    scratch_database,
)

# No times: the file of an unchanged page stays the same, byte for byte.
_FRONT_MATTER_FACTS = ("description", "language", "author")
# JSON allows these raw in a string. YAML forbids them, or takes them for line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")

Write = Callable[[bytes], None]


class _Listed(msgspec.Struct):
    file: msgspec.Raw = msgspec.Raw()


_decode_listed = msgspec.json.Decoder(_Listed).decode


async def write_folder(
    selection: Selection, target: Path, *, owner: str, partial: bool
) -> ExportResult:
    root = prepare_parent(target / "any").parent
    # Holding the manifest's draft keeps other exports out of the folder.
    async with drafting(root / MANIFEST_NAME) as manifest_draft:
        with scratch_database() as database, collecting(database, root) as llms:
            manifest = Manifest(root, database)
            await manifest.load()
            layout = Layout(database, manifest, owner, partial)
            await layout.plan(selection)
            result = await _Folder(root, selection, manifest, layout, llms, owner).write()
            await manifest.compact(manifest_draft)
    return result


class _Folder:
    def __init__(
        self,
        root: Path,
        selection: Selection,
        manifest: Manifest,
        layout: Layout,
        llms: Llms,
        owner: str,
    ) -> None:
        self._root = root
        self._selection = selection
        self._manifest = manifest
        self._layout = layout
        self._llms = llms
        self._owner = owner
        self._linker = Linker(layout.file_of)
        self._count = self._written = self._unchanged = 0

    async def write(self) -> ExportResult:
        async with self._listing("pages.jsonl") as write:
            async for batch in self._selection.everything():
                await self._write_pages(batch, write)
            await self._layout.remove_leftovers()
            if self._selection.keep is None:
                await self._list_other_pages(write)
        for name, pieces in (
            ("llms.txt", self._llms.index),
            ("llms-full.txt", self._llms.full_text),
        ):
            async with self._listing(name) as write:
                for number, piece in enumerate(pieces()):
                    write(piece)
                    if number % 500 == 0:
                        await asyncio.sleep(0)
        return ExportResult(
            self._count, self._written, self._unchanged, self._layout.removed, self._manifest.edited
        )

    async def _write_pages(self, batch: list[bytes], list_page: Write) -> None:
        keep = self._selection.keep
        changed = []
        for item in batch:
            page = decode_page(item)
            page.url = urls.normalise(page.url)
            kept = keep is None or keep(item)
            place = self._layout.take(urls.unique_key(page.url), kept)
            if place is None:
                continue
            name, identity = place
            markdown = (page.markdown or "").encode()
            self._llms.add(page, markdown, as_link(name))
            if kept:
                list_page(_line(self._selection.narrow(item), name, has_file=bool(page.file)))
                self._count += 1
            body = self._linker.relink(markdown, name)
            content = b"".join([_front_matter(page), body, b"" if body.endswith(b"\n") else b"\n"])
            old = self._manifest.get(name)
            owners = sorted({self._owner, *old.owners}) if old else [self._owner]
            new = Entry(name, identity, owners, digest_of(content))
            if old is None or old.digest != new.digest:
                changed.append((new, old, content))
                continue
            self._unchanged += 1
            if old != new:
                self._manifest.put([new])
        if changed:
            await self._manifest.announce([new for new, _, _ in changed])
            for new, old, content in changed:
                self._manifest.write(new.name, content, old)
            self._written += len(changed)

    async def _list_other_pages(self, list_page: Write) -> None:
        """Carry over the records of files that stay though this export does not have them."""
        name, old = self._listing_name("pages.jsonl")
        if old is None or all(self._layout.is_assigned(e.name) for e in self._manifest.pages()):
            return
        with (self._root / name).open("rb") as lines:
            for number, line in enumerate(lines):
                file = msgspec.json.decode(_decode_listed(line).file)
                entry = self._manifest.get(file)
                if entry and entry.name == file and not self._layout.has_page(entry.key):
                    list_page(line)
                    # The record may have been narrowed to other fields.
                    known = {"url": entry.key, "markdown": None} | msgspec.json.decode(line)
                    del known["file"]
                    page = msgspec.convert(known, PageRecord)
                    page.url = urls.normalise(page.url)
                    self._llms.add(page, (page.markdown or "").encode(), as_link(file))
                if number % 500 == 0:
                    await asyncio.sleep(0)

    @asynccontextmanager
    async def _listing(self, wanted: str) -> AsyncIterator[Write]:
        """Write a file that lists the pages, unless it would come out as it is."""
        name, old = self._listing_name(wanted)
        content = hashlib.sha256()
        async with drafting(self._root / name) as draft:

            def write(piece: bytes) -> None:
                content.update(piece)
                draft.file.write(piece)

            yield write
            new = Entry(name, "", [], content.hexdigest()[:32])
            if new != old:
                self._manifest.check_replaceable(name, old)
                await self._manifest.announce([new])
                await draft.publish()

    def _listing_name(self, wanted: str) -> tuple[str, Entry | None]:
        """The name itself, or one with a number if the user has a file of that name."""
        stem, _, ending = wanted.partition(".")
        name, numbers = wanted, count(2)
        while (entry := self._manifest.get(name)) is None and self._manifest.exists(name):
            name = f"{stem}-{next(numbers)}.{ending}"
        return name, entry


def _line(item: bytes, name: str, *, has_file: bool) -> bytes:
    """The record with the file that it went to."""
    if item == b"{}" or has_file:
        return msgspec.json.encode({**decode_shallow(item), "file": name}) + b"\n"
    return b'%b,"file":%b}\n' % (item[:-1], msgspec.json.encode(name))


def _front_matter(page: PageRecord) -> bytes:
    facts = {"title": page.title, "url": page.url}
    facts.update((name, page.fact(name)) for name in _FRONT_MATTER_FACTS)
    # A JSON string is also a YAML string.
    lines = [f"{name}: {msgspec.json.encode(v).decode()}\n" for name, v in facts.items() if v]
    text = _NOT_YAML.sub(lambda char: f"\\u{ord(char[0]):04x}", "".join(lines))
    return f"---\n{text}---\n\n".encode()
