"""Export generated records. The arguments are the target and their number."""

import asyncio
import base64
import json
import sys

from skitter.storage.export import export

BATCH = 500


def url_of(number: int) -> str:
    return f"https://example.com/part-{number // 1000}/page-{number}.html"


def record(number: int, with_response: bool) -> bytes:
    text = f"# Page {number}\n\nIt follows [another]({url_of(number // 2)}). " + "Some words. " * 30
    fields = {
        "url": url_of(number),
        "requested_url": url_of(number),
        "status": 200,
        "title": f"Page {number}",
        "markdown": text,
        "depth": number % 7,
        "fetched_at": "2025-01-01T00:00:00Z",
        "metadata": {"language": "en"},
    }
    if with_response:
        body = base64.b64encode(text.encode()).decode()
        fields["response"] = {"headers": [["content-type", "text/markdown"]], "body": body}
    return json.dumps(fields, separators=(",", ":")).encode()


async def export_generated(target: str, count: int) -> None:
    async def records():
        for start in range(0, count, BATCH):
            numbers = range(start, min(start + BATCH, count))
            yield [record(number, ".warc" in target) for number in numbers]

    print((await export(records, target)).count)


if __name__ == "__main__":
    asyncio.run(export_generated(sys.argv[1], int(sys.argv[2])))
