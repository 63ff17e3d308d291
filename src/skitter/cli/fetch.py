"""`skitter fetch`."""

import re
import sys
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import IO, Annotated, Any, Literal

import skitter
from skitter.cli import process
from skitter.cli.arguments import Option
from skitter.cli.options import Content, Network, Starts, Storage
from skitter.encoding import to_json
from skitter.storage.sql.backend import DEFAULT_FOLDER

Format = Literal["markdown", "json", "html", "text", "links"]
_EARLY_IN_MEMORY = 16 << 20
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def fetch(
    starts: Starts,
    content: Content,
    network: Network,
    format: Annotated[
        Format | None,
        Option("json is one record a line. Default: markdown, or json for records."),
    ] = None,
    storage: Storage = DEFAULT_FOLDER,
) -> None:
    """Write pages to standard output, in the order given."""
    with process.checking_usage():
        wants_record = content.fields or content.schema or content.chunk_size
        if wants_record and format not in (None, "json"):
            raise ValueError("--fields, --schema and --chunk-size need --format json")
        chosen = format or ("json" if wants_record else "markdown")
        reader = content.reader(content.shown_fields() if chosen == "json" else [chosen])
        options, fetcher = network.options(content.options()), network.fetcher()
        crawler = skitter.Crawler(
            **network.collaborators() | {"fetcher": fetcher, "storage": storage}
        )

    async def text_of(result: skitter.Result) -> bytes:
        page = result.page
        assert result.request is not None
        assert result.response is not None
        return _shown(
            await reader.read(page, result.request, result.response, crawler.send), chosen
        )

    async def fetch_all() -> int:
        status, gap = 0, b""
        async with fetcher, crawler, crawler.stream(starts, options=options) as results:
            async for result in results:
                try:
                    text = await text_of(result)
                except skitter.RequestError as error:
                    process.say(f"skitter: {result.url}: {error}")
                    text, status = b"", process.FAILED
                for due in filter(None, in_order.add(result.index or 0, text)):
                    await process.write_out(gap + due)
                    gap = b"" if chosen in ("json", "links") else b"\n"
        return status

    with SpooledTemporaryFile(_EARLY_IN_MEMORY) as file:
        in_order = _InOrder(file)
        process.run(fetch_all)


class _InOrder:
    """Keeps texts that come early in a file, since a whole list may overtake one slow URL."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[int, tuple[int, int]] = {}
        self._next = self._end = 0

    def add(self, index: int, text: bytes) -> Iterator[bytes]:
        """The texts whose turn has now come."""
        try:
            self._file.seek(self._end)
            self._places[index] = (self._end, self._file.write(text))
            self._end += len(text)
            while place := self._places.pop(self._next, None):
                self._next += 1
                self._file.seek(place[0])
                yield self._file.read(place[1])
        except OSError as error:
            raise skitter.OutputError(f"cannot hold pages back: {error.strerror}") from error
        if not self._places:
            self._end = 0


def _shown(record: dict[str, Any], chosen: Format) -> bytes:
    if chosen == "json":
        return to_json(record) + b"\n"
    text = "\n".join(record["links"]) if chosen == "links" else record[chosen]
    if sys.stdout.isatty():
        text = _CONTROLS.sub("", text)  # A page must not steer the terminal.
    return f"{text.rstrip()}\n".encode() if text else b""
