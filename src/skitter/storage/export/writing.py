"""Checking a target, and sending records to the writer of its format."""

import errno
import importlib
import os
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from skitter.checks import check_choice
from skitter.errors import InvalidUrlError, OutputError
from skitter.storage.export.atomic import is_stream, replacing
from skitter.storage.export.formats import FORMATS, STANDARD_OUTPUT, format_of
from skitter.storage.export.json_text import write_json, write_json_lines
from skitter.storage.export.records import ExportResult, Records, Selection


async def export(
    records: Records,
    target: str | Path,
    *,
    format: str | None = None,
    partial: bool = False,
    fields: Sequence[str] | None = None,
    owner: str = "",
    keep: Callable[[bytes], bool] | None = None,
) -> ExportResult:
    """Write the records to a file, to a folder, or to standard output if the target is "-".

    `fields` and `keep` choose what is shown. A folder gains files only for kept records and lists
    only those in pages.jsonl, but the files that it already has for the others stay up to date.

    A folder loses the files that `owner` wrote for pages that are no longer among the records,
    unless `partial` says that there may be more pages.
    """
    if fields is not None:
        if isinstance(fields, str) or not fields:
            raise ValueError(f"fields must be a list of at least one name, not {fields!r}")
        fields = list(dict.fromkeys(fields))
    format_name = _format_for(target, format)
    check_target(target, format=format_name)
    selection = Selection(records, fields, keep)
    with _one_line_errors(target):
        if target == STANDARD_OUTPUT:
            count = await _write_file(selection, format_name, sys.stdout.buffer, "")
            sys.stdout.buffer.flush()
            return ExportResult(count)
        path = _path_of(target)
        if format_name == "folder":
            from skitter.storage.export.folder import write_folder

            return await write_folder(selection, path, owner=owner, partial=partial)
        if format_name == "llms":
            from skitter.storage.export.llms import write_llms

            return ExportResult(await write_llms(selection, path))
        async with replacing(path) as file:
            return ExportResult(await _write_file(selection, format_name, file, path.name))


def check_target(target: str | Path, *, format: str | None = None) -> None:
    """Raise now what an export would raise for this target later. It leaves nothing on disk."""
    format_name = _format_for(target, format)
    if format_name == "parquet":
        importlib.import_module("skitter.storage.export.parquet")
    if target == STANDARD_OUTPUT:
        return
    with _one_line_errors(target):
        path = _path_of(target)
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # From Python 3.14, the questions below hide errors such as a long name.
        if format_name != "folder" and is_stream(path):
            return
        path = Path(os.path.realpath(path))
        if format_name == "folder":
            from skitter.storage.export.manifest import check_manifest

            check_manifest(path)
        elif path.is_dir():
            raise OSError(errno.EISDIR, "it is a folder")
        elif path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        else:
            path = path.parent
        nearest = next(place for place in (path, *path.parents) if place.exists())
        if not nearest.is_dir():
            raise OSError(errno.ENOTDIR, f"{nearest.name!r} is a file, not a folder")
        with tempfile.TemporaryFile(dir=nearest, prefix=".", buffering=0) as probe:
            probe.write(b"\n")


def _format_for(target: str | Path, chosen: str | None) -> str:
    if chosen is None:
        return format_of(target)
    check_choice("format", chosen, FORMATS)
    if target == STANDARD_OUTPUT and chosen in ("folder", "llms"):
        raise ValueError(f"the {chosen} format is several files and cannot go to standard output")
    return chosen


def _path_of(target: str | Path) -> Path:
    return Path(os.path.expanduser(target))  # noqa: PTH111 (Path's raises for "~name")


async def _write_file(selection: Selection, format_name: str, file: BinaryIO, name: str) -> int:
    if format_name == "parquet":
        from skitter.storage.export.parquet import write_parquet

        return await write_parquet(selection, file)
    if format_name == "warc":
        from skitter.storage.export.warc import write_warc

        return await write_warc(selection, file, compress=not name.lower().endswith(".warc"))
    if format_name == "csv":
        from skitter.storage.export.csv_table import write_csv

        return await write_csv(selection, file)
    return await (write_json if format_name == "json" else write_json_lines)(selection, file)


@contextmanager
def _one_line_errors(target: str | Path) -> Iterator[None]:
    where = "standard output" if target == STANDARD_OUTPUT else repr(os.fspath(target))
    try:
        yield
    except OSError as error:
        if isinstance(error, BrokenPipeError) and target == STANDARD_OUTPUT:
            raise  # A reader such as `head` has seen enough, which is no failure.
        raise OutputError(f"cannot write {where}: {error.strerror or error}") from error
    except sqlite3.OperationalError as error:
        raise OutputError(f"cannot write {where}: in the temporary folder, {error}") from error
    except (msgspec.ValidationError, InvalidUrlError) as error:
        raise OutputError(f"cannot write {where}: a record does not fit: {error}") from error
