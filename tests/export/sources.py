"""Records for the tests of exports."""

import json
from pathlib import Path


def source(items, size=2):
    """The items as an export takes them, in small batches with an empty one among them."""
    encoded = [json.dumps(i, separators=(",", ":"), ensure_ascii=False).encode() for i in items]

    async def records():
        yield []
        for start in range(0, len(encoded), size):
            yield encoded[start : start + size]

    return records


def page(address, markdown=None, **fields):
    url = address if "://" in address else f"https://a.test{address}"
    return {"url": url, "title": "A page", "markdown": markdown or f"Text of {url}\n", **fields}


def files(folder="out"):
    """Every file's content by its relative path, hidden ones included."""
    found = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def listed(folder="out", name="pages.jsonl"):
    return [json.loads(line) for line in Path(folder, name).read_bytes().splitlines()]


def names(folder="out"):
    return {record["url"]: record["file"] for record in listed(folder)}


def markdown_files(folder="out"):
    return sorted(name for name in files(folder) if name.endswith(".md"))


def body(name, folder="out"):
    return Path(folder, name).read_bytes().decode().partition("\n---\n\n")[2]
