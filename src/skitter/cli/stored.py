"""`skitter status`, `export` and `clean`: the runs in storage."""

from collections.abc import Iterable
from typing import Annotated

import skitter
from skitter.cli import process, summary
from skitter.cli.arguments import Option
from skitter.cli.options import Storage, split_fields
from skitter.cli.outputs import FileOutput
from skitter.encoding import to_json
from skitter.storage.sql.backend import DEFAULT_FOLDER, open_storage

_RUN_HELP = "A run's id, or a crawl's name for its latest run."


def _show(line: str) -> None:
    print(process.printable(line))


async def _state_of(run: skitter.Run) -> str:
    if await run.is_live():
        return "running"
    return "unfinished" if run.status in ("running", "stopped") else run.status


def status(
    run: Annotated[str | None, Option(is_positional=True, metavar="RUN", help=_RUN_HELP)] = None,
    json: Annotated[bool, Option(help="One JSON object for each run.")] = False,
    storage: Storage = DEFAULT_FOLDER,
) -> None:
    """List the stored runs, or show one with all its failures."""

    async def command() -> int:
        async with backend:
            if run is None:
                runs = await skitter.list_runs(backend)
            else:
                runs = [await skitter.open_run(run, backend)]
            if json:
                for each in runs:
                    print((await _as_json(each, with_failures=run is not None)).decode())
            elif run is not None:
                await _show_run(runs[0])
            else:
                await _show_table(runs)
        return 0

    with process.checking_usage():
        backend = open_storage(storage)
    process.run(command)


async def _as_json(run: skitter.Run, *, with_failures: bool) -> bytes:
    about = {
        "id": run.id,
        "name": run.name,
        "status": await _state_of(run),
        "started_at": run.record.started_at,
        "start_urls": run.record.start_urls,
        "records": (await run.dataset.get_metadata()).item_count,
        "queued": run.pending,
        "statistics": run.statistics,
    }
    if with_failures:
        about["failures"] = [
            {"url": f.url, "cause": f.cause, "message": f.message, "status": f.status}
            | {"gone": f.gone, "referrer": f.request.referrer}
            async for f in run.failures()
        ]
    return to_json(about)


async def _show_table(runs: list[skitter.Run]) -> None:
    if not runs:
        process.say("No runs are stored.")
        return
    rows = [("RUN", "STATUS", "DONE", "FAILED", "QUEUED", "STARTED", "START URL")]
    for run in runs:
        done, failed, queued = (
            f"{n:,}" for n in (run.statistics.done, run.statistics.failed, run.pending)
        )
        started = f"{run.record.started_at.astimezone():%Y-%m-%d %H:%M}"
        url = next(iter(run.record.start_urls), "")
        rows.append((run.id, await _state_of(run), done, failed, queued, started, url))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        _show(
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


async def _show_run(run: skitter.Run) -> None:
    numbers = run.statistics
    facts = {
        "Run": f"{run.id}, {await _state_of(run)}",
        "Started": f"{run.record.started_at.astimezone():%Y-%m-%d %H:%M}",
        "From": " ".join(run.record.start_urls),
        "Requests": f"{numbers.done:,} done, {numbers.failed:,} failed, {run.pending:,} queued",
        "Records": f"{(await run.dataset.get_metadata()).item_count:,}",
        "Changes": summary.listed(numbers.changes),
        "Time": summary.duration(numbers.seconds),
        "Retries": f"{numbers.retries:,}, and {numbers.throttled:,} after being throttled",
        "Answers": summary.by_cause({str(code): n for code, n in numbers.statuses.items()}),
        "Skipped": summary.by_cause(numbers.skips),
        "Failed": summary.by_cause(numbers.errors),
    }
    for name, fact in facts.items():
        if fact:
            _show(f"{name:<9} {fact}")
    async for failure in run.failures():
        _show(f"  {summary.describe(failure)}")


def export(
    run: Annotated[
        str | None,
        Option(is_positional=True, metavar="RUN", help=f"{_RUN_HELP} Default: the latest."),
    ] = None,
    output: Annotated[str, Option(short="-o", metavar="OUT", help="As for crawl.")] = "-",
    fields: Annotated[str | None, Option(metavar="A,B", help="Keep only these.")] = None,
    changed_only: Annotated[bool, Option(help="Write only new and changed pages.")] = False,
    storage: Storage = DEFAULT_FOLDER,
) -> None:
    """Write a stored run's records, in any format."""

    async def command() -> int:
        async with backend:
            stored = await skitter.open_run(run, backend)
            if absent := await _absent_fields(stored, wanted or ()):
                process.say(f"skitter: no record of {stored.id} has the field {absent[0]!r}")
                return process.BAD_USAGE
            await target.write(stored)
        if output != "-":
            process.say(target.outcome or "")
        return 0

    with process.checking_usage():
        backend = open_storage(storage)
        wanted = None if fields is None else split_fields(fields)
        target = FileOutput(output, wanted, changed_only=changed_only)
    process.run(command)


async def _absent_fields(run: skitter.Run, wanted: Iterable[str]) -> list[str]:
    """The fields that no record has. The first record usually settles it."""
    absent, has_records = list(wanted), False
    async for record in run.dataset.values():
        absent, has_records = [name for name in absent if name not in record], True
        if not absent:
            break
    return absent if has_records else []


def clean(
    runs: Annotated[
        list[str] | None,
        Option(is_positional=True, metavar="RUN", help="Ids of runs, or names of crawls."),
    ] = None,
    all: Annotated[bool, Option(help="Every run, and the cache.")] = False,
    cache: Annotated[bool, Option(help="The response cache.")] = False,
    storage: Storage = DEFAULT_FOLDER,
) -> None:
    """Remove stored runs. Exported files stay."""

    async def command() -> int:
        async with backend:
            stored = await skitter.list_runs(backend)
            for wanted in runs or ():
                if not any(wanted in (run.id, run.name) for run in stored):
                    raise skitter.StorageError(f"there is no run {wanted!r}")
            for run in stored:
                if all or {run.id, run.name} & {*(runs or ())}:
                    await run.remove()
                    process.say(f"Removed {run.id}.")
            if backend.database.exists():
                if all or cache:
                    await backend.cache.clear()
                await backend.database.shrink()
        return 0

    with process.checking_usage():
        if not (runs or all or cache):
            raise ValueError("name the runs to remove, or give --all or --cache")
        backend = open_storage(storage)
    process.run(command)
