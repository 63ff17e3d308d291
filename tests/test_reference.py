"""The reference pages name everything that is public."""

import re

import pytest
import typer

import skitter
from skitter.cli.app import app
from skitter.crawler.options import CrawlerOptions
from skitter.crawler.running import RunOptions
from tests.conftest import ROOT


def names_on(page):
    """The words in the page's code spans and headings."""
    text = re.sub(r"```.*?```", "", (ROOT / "docs" / page).read_text("utf-8"), flags=re.DOTALL)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`[^`]+`|\n#+ .*", text))))


def command_line_names():
    commands = typer.main.get_command(app).commands
    # The service has a page of its own.
    described = [each for name, each in commands.items() if name not in ("serve", "mcp")]
    shown = [each for command in described for each in command.params if not each.hidden]
    flags = [flag for each in shown for flag in each.opts if flag.startswith("-")]
    return [*(name for name, each in commands.items() if not each.hidden), *flags]


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("api.md", skitter.__all__),
        ("api.md", CrawlerOptions.__optional_keys__),
        ("runs.md", RunOptions.__optional_keys__),
        ("cli.md", command_line_names()),
    ],
    ids=["exports", "crawler options", "run options", "commands and flags"],
)
def test_every_public_name_is_described(page, names):
    assert set(names) - names_on(page) == set()
