"""`skitter fetch`."""

import re
import sys
from typing import Annotated, Any, Literal

import skitter
from skitter.cli import process
from skitter.cli.arguments import Option
from skitter.cli.options import Content, Network, Starts, Storage
from skitter.encoding import to_json
from skitter.storage.sql.backend import DEFAULT_FOLDER

Format = Literal["markdown", "json", "html", "text", "links"]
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
        status = next_index = 0
        ahead: dict[int | None, bytes | None] = {}
        gap = b""
        async with fetcher, crawler, crawler.stream(starts, options=options) as results:
            async for result in results:
                try:
                    ahead[result.index] = await text_of(result)
                except skitter.RequestError as error:
                    process.say(f"skitter: {result.url}: {error}")
                    ahead[result.index], status = None, process.FAILED
                while next_index in ahead:
                    if text := ahead.pop(next_index):
                        await process.write_out(gap + text)
                        gap = b"" if chosen in ("json", "links") else b"\n"
                    next_index += 1
        return status

    process.run(fetch_all)


def _shown(record: dict[str, Any], chosen: Format) -> bytes:
    if chosen == "json":
        return to_json(record) + b"\n"
    text = "\n".join(record["links"]) if chosen == "links" else record[chosen]
    if sys.stdout.isatty():
        text = _CONTROLS.sub("", text)  # A page must not steer the terminal.
    return f"{text.rstrip()}\n".encode() if text else b""
