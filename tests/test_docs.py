"""The examples in the README and the docs run, against the example site.

A page's `python` blocks and the `skitter` lines of its `sh` blocks run in order, in one namespace
and one empty folder. Commands that cannot run here, such as servers, go in `console` blocks.
"""

import ast
import asyncio
import inspect
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import types

import pytest
from markdown_it import MarkdownIt

from examples.demo_site import serve
from tests.conftest import ROOT, missing

USES_BROWSER = re.compile(r"\bBrowser\(|/app/|--render[ =]always")
SKITTER_COMMAND = re.compile(r"(^|\| *)(\w+=\S+ +)*skitter ")
BROWSERS = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")


def examples(markdown):
    """Yield the language, line number and source of everything on a page that should run."""
    for token in MarkdownIt().parse(markdown):
        if token.type == "fence" and token.info == "python":
            yield "python", token.map[0] + 2, token.content
        elif token.type == "fence" and token.info == "sh":
            for line in token.content.replace("\\\n", " ").splitlines():
                if SKITTER_COMMAND.search(line):
                    yield "sh", token.map[0] + 2, line


def on_example_site(source, origin):
    source = re.sub(r"https://shop\.example(\.com)?(/shop)?/?", f"{origin}/shop/", source)
    source = re.sub(r"https://(docs\.)?example\.com", origin, source)
    source = re.sub(r"(?<= )(docs\.)?example\.com\b", origin, source)
    bare = re.findall(r"^skitter .* ([\w.-]+\.(?:com|org|net|io|dev|example))(?![\w.])", source)
    for host in re.findall(r"https?://(?:[^/@\s]*@)?([\w.-]+)", source) + bare:
        assert host in ("127.0.0.1", "localhost"), f"an example would leave loopback for {host}"
    return source


def run_command(line):
    shell = shutil.which("sh") or pytest.skip("the commands in the docs need a POSIX shell")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    done = subprocess.run(
        [shell, "-c", line],
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=100,
    )
    assert done.returncode == 0, f"{line}\n{done.stderr.decode(errors='replace')}"


def run_page(path, origin, monkeypatch):
    # A real module, because dataclasses and pydantic look their annotations up in one.
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with asyncio.Runner() as runner:
        for language, line, text in examples(path.read_text("utf-8")):
            source = on_example_site(text, origin)
            if language == "sh":
                runner.run(asyncio.to_thread(run_command, source))
                continue
            padded = "\n" * (line - 1) + source
            code = compile(padded, path, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if code.co_flags & inspect.CO_COROUTINE:
                runner.run(eval(code, vars(module)))
            else:
                exec(code, vars(module))


@pytest.fixture
def origin():
    with serve() as origin:
        yield origin


PAGES = [
    path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if any(examples(path.read_text("utf-8")))
]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_examples_run(path, origin, monkeypatch):
    sources = [source for _, _, source in examples(path.read_text("utf-8"))]
    if any(map(USES_BROWSER.search, sources)) and not any(map(shutil.which, BROWSERS)):
        missing("Chromium is not installed")
    run_page(path, origin, monkeypatch)


@pytest.mark.parametrize(
    ("markdown", "error"),
    [
        ("```python\nimport asyncio\n```\n```python\nawait asyncio.sleep(0)\n1 / 0\n```", "zero"),
        ("- Nested:\n\n  ```python\n  1 / 0\n  ```", "zero"),
        ("```sh\nskitter no-such-command\n```", "no-such-command"),
        ("```python\nurl = 'https://elsewhere.invalid/'\n```", "leave loopback"),
        ("```sh\nskitter --help elsewhere.example/guide/\n```", "leave loopback"),
    ],
)
def test_a_broken_example_fails(markdown, error, origin, tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    page.write_text(markdown)
    with pytest.raises((AssertionError, ZeroDivisionError), match=error):
        run_page(page, origin, monkeypatch)
