"""Which format a target asks for, and what that format needs of a record."""

import os
from pathlib import Path

from skitter.checks import check_choice

STANDARD_OUTPUT = "-"

_REQUIRED_FIELDS: dict[str, tuple[str, ...]] = {
    "folder": ("url", "title", "markdown"),
    "jsonl": (),
    "json": (),
    "csv": (),
    "parquet": (),
    "warc": ("url", "fetched_at", "status", "response"),
    "llms": ("url", "title", "markdown"),
}
FORMATS = tuple(_REQUIRED_FIELDS)

_ENDINGS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".parquet": "parquet",
    ".warc.gz": "warc",
    ".warc": "warc",
}
# Whoever types one of these expects a file, and would be surprised by a folder of that name.
_UNSUPPORTED_ENDINGS = (
    *(".xlsx", ".xls", ".ods", ".tsv", ".xml", ".yaml", ".yml", ".toml", ".jl", ".jsonlines"),
    *(".txt", ".md", ".markdown", ".html", ".htm", ".pdf", ".doc", ".docx", ".epub"),
    *(".db", ".sqlite", ".sqlite3", ".sql", ".arrow", ".feather", ".avro", ".pkl", ".pickle"),
    *(".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".wacz", ".har"),
)


def format_of(target: str | Path) -> str:
    """The format that a target's name asks for. Raises ValueError for one that skitter lacks."""
    text = os.fspath(target)
    if not text:
        raise ValueError("the output's name is empty")
    if text == STANDARD_OUTPUT:
        return "jsonl"
    if text.endswith(("/", os.sep)):
        return "folder"
    name = Path(text).name.lower()
    if name == "llms.txt":
        return "llms"
    for ending, format_name in _ENDINGS.items():
        if name.endswith(ending):
            return format_name
    if name.endswith(_UNSUPPORTED_ENDINGS) and not Path(text).is_dir():
        raise ValueError(
            f"cannot tell how to write {text!r}: name a .jsonl, .json, .csv, .parquet or "
            ".warc.gz file, llms.txt, or a folder (ending in /)"
        )
    return "folder"


def required_fields(format_name: str) -> tuple[str, ...]:
    """The fields that every record must have to be written in a format."""
    check_choice("format", format_name, FORMATS)
    return _REQUIRED_FIELDS[format_name]
