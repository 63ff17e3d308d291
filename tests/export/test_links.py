from pathlib import Path
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from skitter.storage.export import export
from skitter.storage.export.links import Linker
from tests.export.sources import body, names, page, source

URL = "https://a.test/b"
LINK = f"[b]({URL})"


def relink(markdown):
    return Linker({URL: "b.md"}.get).relink(markdown.encode(), "a.md").decode()


def destinations(markdown):
    inlines = (token.children or [] for token in MarkdownIt().parse(markdown))
    return [t.attrs["href"] for tokens in inlines for t in tokens if t.type == "link_open"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("[x](https://a.test/)", "[x](../../index.md)"),
        ('[x](https://a.test/d/f/g#part "Title")', '[x](../f/g.md#part "Title")'),
        ("[x](https://a.test/d/e/here#top)", "[x](here.md#top)"),
        ("[x](<https://a.test/old#a(>)", "[x](<../f/g.md#a(>)"),
        (
            "[x](https://a.test/q?b=2&utm_source=x&a=1)",
            "[x](../../q_a=1&b=2.md)".replace("&", "%26"),
        ),
        ("[x](https://a.test/dir)", "[x](../../dir/index.md)"),
        ("<https://a.test/#a_b>", r"[https://a.test/#a\_b](../../index.md#a\_b)"),
        ("[x](https://a.test/uncrawled) <https://b.test/> [y](http://[)", None),
    ],
)
async def test_links_to_crawled_pages_become_relative(written, expected):
    others = [page("/"), page("/q?a=1&b=2"), page("/dir/")]
    moved = page("/d/f/g", requested_url="https://a.test/old")
    await export(source([page("/d/e/here", written), moved, *others]), "out")
    assert body("d/e/here.md") == f"{expected or written}\n"


async def test_a_markdown_reader_finds_files_with_awkward_names():
    paths = ["/a_(b)", "/a%20b/%23c", "/100%25", "/%E6%97%A5", "/x)", "/a&amp;b", "/A_(b)"]
    written = [path.replace("x)", r"x\)").replace("&", r"\&") for path in paths]
    text = " ".join(f"[x](https://a.test{path})" for path in written)
    await export(source([page("/", text), *map(page, paths)]), "out")
    opened = [unquote(href) for href in destinations(body("index.md"))]
    assert opened == [names()[f"https://a.test{path}"] for path in paths]
    in_index = destinations(Path("out/llms.txt").read_text("utf-8"))
    assert sorted(map(unquote, in_index)) == sorted(names().values())


BLOCKS = [
    f"```\n{LINK}\n<{URL}>\n```",
    f"````md\n```\n{LINK}\n```\n{LINK}\n````",
    f"~~~\n{LINK} `\n~~~",
    f"```\n~~~\n```\n{LINK}",
    f"~~~\n```\n~~~\n{LINK}",
    f"> ```\n> {LINK}\n> ```\n> {LINK}",
    f"- ```\n  {LINK}\n\n  ```\n- {LINK}",
    f"`a`\n\n~~~\n`b` {LINK}\n~~~",
    f"Code:\n\n    {LINK}\n\n    {LINK}",
    f"1. One\n   - Two\n\n     {LINK}",
    f"`{LINK}` {LINK}",
    f"`` ` {LINK} `` {LINK}",
    f"``` {LINK} ``` {LINK}",
    f"\\` {LINK} \\`",
    f"\\\\`{LINK}`",
    f"`\\` {LINK} `a`",
    f"`` {LINK} `",
    f"[`code`]({URL}) `<{URL}>`",
    f"\\[b\\]({URL}) \\<{URL}>",
    f"[b\\\\]({URL})",
    f"[![b](https://a.test/b.png)]({URL})",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(BLOCKS), min_size=1, max_size=4))
def test_only_what_a_markdown_parser_calls_a_link_changes(blocks):
    markdown = "\n\n".join(blocks)
    expected = MarkdownIt().render(markdown).replace(f'href="{URL}"', 'href="b.md"')
    assert MarkdownIt().render(relink(markdown)) == expected


@pytest.mark.parametrize(
    "piece",
    ["`", "` ``", "\\``a", "](http", "](http(", "](http\\)", "<http://", "\n\n    a", "\n~~~~ "],
)
def test_long_runs_of_markup_pass_through(piece):
    assert relink(piece * 100_000) == piece * 100_000
