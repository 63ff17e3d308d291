"""The commands that several scenarios measure. Each writes pages.jsonl in its working folder."""

from collections.abc import Sequence

from bench.harness import Bench, Command

TITLES = ("--fields", "url,title")


def command_line(bench: Bench, starts: Sequence[str], *options: object, out="pages.jsonl"):
    return [bench.skitter, "crawl", "--urls-from", bench.file_of(starts), "-o", out, *options]


def library(bench: Bench, starts: Sequence[str], *options: object) -> Command:
    return bench.driver("with_skitter.py", bench.file_of(starts), *options)


def peer(bench: Bench, name: str, starts: Sequence[str], *options: object) -> Command:
    return bench.driver(f"with_{name}.py", bench.file_of(starts), *options, peer=name)
