"""The live display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from skitter import HostSnapshot, Snapshot
from skitter.cli.process import printable
from skitter.cli.progress import counts_of, limit_of, pace_of
from skitter.cli.summary import by_cause, duration

_MOST_HOSTS = 8
_NARROW = 60
_WIDEST = 100


@contextmanager
def live_display() -> Iterator[Callable[[Snapshot], None]]:
    console = Console(stderr=True)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield lambda now: live.update(render(now, *console.size), refresh=True)


def render(now: Snapshot, width: int, height: int) -> RenderableType:
    width = min(width, _WIDEST)
    memory = "" if now.memory is None else f", {now.memory / 1e6:,.0f} MB in use"
    parts: list[RenderableType] = [
        Padding(ProgressBar(max(now.total, 1), now.done + now.failed, width=width), 0),
        Text(counts_of(now), "bold"),
        Text(pace_of(now) + memory),
        Text.assemble("Limited by ", (limit_of(now), "cyan")),
    ]
    if errors := now.statistics.errors:
        parts.append(Text(printable(f"Errors: {by_cause(dict(list(errors.items())[:5]))}"), "red"))
    if hosts := now.hosts[: max(0, min(_MOST_HOSTS, height - 11))]:
        parts.append(_host_table(sorted(hosts, key=lambda host: host.host), width))
        if now.host_count > len(hosts):
            parts.append(Text(f"and {now.host_count - len(hosts):,} more hosts", "dim"))
    return Group(*parts)


def _host_table(hosts: list[HostSnapshot], width: int) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim", width=width)
    table.add_column("Host", no_wrap=True, overflow="ellipsis", ratio=1)
    columns = ("At once", "Pace") if width < _NARROW else ("At once", "Latency", "Pace")
    for name in columns:
        table.add_column(name, justify="right", no_wrap=True)
    for host in hosts:
        pace = Text("free")
        if host.paused_for:
            pace = Text(f"wait {duration(host.paused_for)}", "yellow")
        elif host.interval:
            pace = Text(f"{1 / host.interval:.3g}/s", "yellow")
        cells = {
            "At once": Text(f"{host.running}/{host.limit}"),
            "Latency": Text("" if host.latency is None else f"{host.latency * 1000:,.0f} ms"),
            "Pace": pace,
        }
        name = host.host.removesuffix(":443").removesuffix(":80")
        table.add_row(Text(name), *(cells[column] for column in columns))
    return table
