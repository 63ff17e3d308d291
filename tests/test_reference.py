"""The reference pages name everything that is public."""

import re

import pytest

import skitter
from skitter.cli.app import COMMANDS, command_named
from skitter.cli.arguments import parser_for
from skitter.crawler.options import CrawlerOptions
from skitter.crawler.running import RunOptions
from tests.conftest import ROOT


def names_on(page):
    """The words in the page's code spans and headings."""
    text = re.sub(r"```.*?```", "", (ROOT / "docs" / page).read_text("utf-8"), flags=re.DOTALL)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`[^`]+`|\n#+ .*", text))))


def command_line_names():
    # The service has a page of its own.
    parsers = [parser_for(name, command_named(name)) for name in COMMANDS.keys() - {"serve", "mcp"}]
    return [*COMMANDS, *sorted({flag for each in parsers for flag in each._option_string_actions})]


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
