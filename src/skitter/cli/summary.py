"""What a command says when a run has ended, and its exit status."""

from collections.abc import Mapping

import skitter
from skitter.cli.process import FAILED, say

_SHOWN_FAILURES = 10
#: Pages that exist but could not be had, though no retry was spent on them.
_WITHHELD = ("blocked", "no browser", "host stalled")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items())


def by_cause(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({number:,})" for name, number in counts.items())


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def describe(failure: skitter.Failure) -> str:
    request = failure.request
    notes = ["now removed"] * failure.gone + ["a sitemap"] * (not request.is_page)
    if request.referrer is not None and not failure.gone:
        notes.append(f"linked from {request.referrer}")
    return f"{request.url}: {failure.message}" + (f" ({'; '.join(notes)})" if notes else "")


def is_serious(failure: skitter.Failure) -> bool:
    """A broken link is the site's fault, and leaves nothing missing from the crawl."""
    request = failure.request
    is_start = request.root is None
    return request.is_page and (is_start or failure.temporary or failure.cause in _WITHHELD)


async def conclude(
    run: skitter.Run, outcome: str | None, seconds: float, *, quiet: bool, is_kept: bool
) -> int:
    serious: list[str] = []
    others: list[str] = []
    total = 0
    async for failure in run.failures():
        total += 1
        kind = serious if is_serious(failure) else others
        if len(kind) < _SHOWN_FAILURES:
            kind.append(describe(failure))
    numbers = run.statistics
    if not numbers.done and total == len(serious) == 1 and not run.notices:
        say(f"skitter: {serious[0]}")
        return FAILED
    if not quiet:
        changes = f": {listed(numbers.changes)}" if run.record.recrawls and numbers.changes else ""
        verb = "Checked" if run.record.recrawls else "Crawled"
        pace = f" in {duration(seconds)}" if not run.is_resumed else " in all"
        say(f"{verb} {count(numbers.done, 'page')}{pace}{changes}.")
        if outcome is not None:
            say(outcome)
        if run.status == "limited":
            left = f"{run.pending:,} still queued" if run.pending else "sitemaps unread"
            say(f"Stopped at --max-pages with {left}; raise it to continue.")
        if numbers.skips:
            say(f"Skipped: {by_cause(numbers.skips)}.")
    for notice in run.notices:
        say(notice)
    if total:
        say(f"Failed: {by_cause(numbers.errors) or count(total, 'sitemap')}.")
        shown = [*serious, *others][:_SHOWN_FAILURES]
        for line in shown:
            say(f"  {line}")
        if total > len(shown):
            hint = f"; `skitter status {run.id}` lists all" if is_kept else ""
            say(f"  and {total - len(shown):,} more{hint}")
    return FAILED if serious or run.status == "stalled" else 0
