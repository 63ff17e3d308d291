"""The commands, gathered."""

from typing import Annotated

import typer

import skitter
from skitter.cli import crawl, fetch, serve, stored

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("crawl")(crawl.crawl)
app.command("fetch")(fetch.fetch)
app.command("map")(crawl.map_site)
app.command("status")(stored.status)
app.command("export")(stored.export)
app.command("clean")(stored.clean)
app.command("serve")(serve.serve)
app.command("mcp")(serve.mcp)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"skitter {skitter.__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn websites into clean Markdown and structured records."""


def main() -> None:
    app(prog_name="skitter")
