"""Getting a run's records to where the user wants them."""

import asyncio
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

import skitter
from skitter.cli.process import write_out
from skitter.cli.summary import count
from skitter.storage.export import check_target, export, format_of
from skitter.storage.export.records import Selection

_POLL_SECONDS = 0.05


class _Peek(msgspec.Struct):
    url: str = ""
    change: str = "new"


_peek = msgspec.json.Decoder(_Peek).decode


def _is_changed(record: bytes) -> bool:
    return _peek(record).change != "same"


class Output:
    is_on_screen = False

    def __init__(
        self, target: str, fields: Sequence[str] | None, *, changed_only: bool = False
    ) -> None:
        check_target(target)
        self._target = target
        self._fields = fields and list(dict.fromkeys(fields))
        self._keep = _is_changed if changed_only else None
        #: A sentence on what was written.
        self.outcome: str | None = None

    def start(self, run: skitter.Run, stop: Callable[[], None]) -> None:
        """Called before the first request."""

    async def finish(self, run: skitter.Run) -> None:
        """Called when the run has ended or was interrupted."""

    async def close(self) -> None:
        """Called on every way out."""

    def _narrowed(self, run: skitter.Run) -> Sequence[str] | None:
        """None if the records have just the wanted fields already."""
        shape = run.record.version if isinstance(run.record.version, dict) else {}
        stored = {*shape.get("fields", ()), "change"}
        return None if self._fields and stored == {*self._fields} - {"tokens"} else self._fields


class FileOutput(Output):
    async def finish(self, run: skitter.Run) -> None:
        """A run with little to show, because it failed or was cut short, replaces nothing."""
        is_empty = not (await run.dataset.get_metadata()).item_count
        if is_empty and run.status != "finished":
            return
        if is_empty and run.statistics.failed and not run.statistics.changes.get("gone"):
            return
        is_continued = run.is_resumed or run.record.recrawls
        if run.status == "stopped" and not is_continued and self._holds_records():
            return
        await self.write(run)

    def _holds_records(self) -> bool:
        path = Path(self._target).expanduser()
        return (path / "pages.jsonl" if format_of(path) == "folder" else path).exists()

    async def write(self, run: skitter.Run) -> None:
        is_partial = run.status != "finished"
        async for failure in run.failures():
            # A re-crawl keeps the records of pages that fail. A new run has none to keep.
            is_partial |= not run.record.recrawls and failure.status not in (404, 410)
        result = await export(
            run.dataset.json_batches,
            self._target,
            partial=is_partial,
            fields=self._narrowed(run),
            owner=run.name,
            keep=self._keep,
        )
        self.outcome = f"Wrote {count(result.count, 'record')} to {self._target}"
        details = [
            f"{number:,} {what}"
            for number, what in (
                (result.unchanged, "unchanged"),
                (result.removed, "removed"),
                (result.edited, "left as you edited them"),
            )
            if number
        ]
        self.outcome += (
            f" (files: {result.written:,} written, {', '.join(details)})." if details else "."
        )


class StreamOutput(Output):
    """Writes each record to standard output as soon as it is committed."""

    _follower: "asyncio.Task[None] | None" = None

    @property
    def is_on_screen(self) -> bool:  # type: ignore[override]
        return sys.stdout.isatty()

    def start(self, run: skitter.Run, stop: Callable[[], None]) -> None:
        self._is_over = False
        self._follower = asyncio.create_task(self._follow(run))
        self._follower.add_done_callback(lambda _: stop())

    async def finish(self, run: skitter.Run) -> None:
        self._is_over = True
        assert self._follower is not None
        await asyncio.shield(self._follower)

    async def close(self) -> None:
        if self._follower is not None:
            self._follower.cancel()
            await asyncio.gather(self._follower, return_exceptions=True)

    async def _follow(self, run: skitter.Run) -> None:
        # What a re-crawl leaves unchanged is known only at its end, so those records come last.
        position = old = int(run.tally.get("unchanged_through", 0))
        while True:
            was_over = self._is_over
            position = await self._write(run, position, math.inf)
            if was_over:
                break
            await asyncio.sleep(_POLL_SECONDS)
        if old and self._keep is None and run.status != "stopped":
            await self._write(run, 0, old)

    async def _write(self, run: skitter.Run, position: int, last: float) -> int:
        selection = Selection(run.dataset.json_batches, self._narrowed(run), None)
        while position < last and (rows := await run.dataset.backend.read_after(position)):
            position = rows[-1][0]
            lines = [self._line(selection.narrow(item)) for at, item in rows if at <= last]
            await write_out(b"".join(lines))
        return position

    def _line(self, record: bytes) -> bytes:
        return record + b"\n"


class UrlOutput(StreamOutput):
    def _line(self, record: bytes) -> bytes:
        return f"{_peek(record).url}\n".encode()
