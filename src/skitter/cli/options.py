"""The options that several commands share, in groups, and what they build."""

import json
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import skitter
from skitter import urls
from skitter.cli.arguments import Option
from skitter.cli.process import say
from skitter.crawler.options import CrawlerOptions, CrawlOptions
from skitter.fetching.cache import CacheMode
from skitter.routing.scope import ScopeName
from skitter.site import DEFAULT_FIELDS, FIELDS

Storage = Annotated[
    str,
    Option(
        metavar="PATH_OR_URL",
        variable="SKITTER_STORAGE",
        help="Where runs are kept: a folder, or postgresql://... for several machines.",
    ),
]
Quiet = Annotated[bool, Option(short="-q", help="Report only what went wrong.")]


_scope = partial(Option, section="Scope")
_content = partial(Option, section="Content")
_network = partial(Option, section="Network")


@dataclass
class Starts:
    """The start URLs. A long list is kept in a temporary file, and can be read again."""

    url: Annotated[
        list[str] | None,
        Option(
            is_positional=True, metavar="URL", help="Where to start. A bare host gets https://."
        ),
    ] = None
    urls_from: Annotated[
        str | None,
        Option(metavar="FILE", help="URLs, one a line or as a CSV column; - reads input."),
    ] = None

    def __post_init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(1 << 20, "w+", encoding="ascii")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.writelines(f"{urls.from_user(url)}\n" for url in self.url or ())
        if self.urls_from is not None:
            from skitter.routing.url_lists import read_urls

            for found in read_urls(self.urls_from):
                if isinstance(found, str):
                    self._file.write(f"{found}\n")
                else:
                    say(f"{self.urls_from}, {found}")
        if not self._file.tell():
            raise ValueError(f"no URLs in {self.urls_from}" if self.urls_from else "give a URL")

    def __iter__(self) -> Iterator[str]:
        self._file.seek(0)
        return (line[:-1] for line in self._file)


@dataclass
class Bounds:
    scope: Annotated[
        ScopeName, _scope("Follow links below the start URL's folder, on its host, or further.")
    ] = "path"
    include: Annotated[
        list[str] | None, _scope("Follow only links that match. Repeatable.", metavar="GLOB")
    ] = None
    exclude: Annotated[
        list[str] | None, _scope("Follow no links that match. Repeatable.", metavar="GLOB")
    ] = None
    max_pages: Annotated[int | None, _scope("Stop at this many pages.", least=1)] = None
    max_depth: Annotated[
        int | None,
        _scope("0 is the start URLs alone. Pages in sitemaps have depth 1.", least=0),
    ] = None
    no_sitemap: Annotated[bool, _scope("Do not look for sitemaps.")] = False

    def call(self) -> CrawlOptions:
        if "" in (*(self.include or ()), *(self.exclude or ())):
            raise ValueError("--include and --exclude cannot be empty")
        return {
            "scope": self.scope,
            "include": self.include,
            "exclude": self.exclude,
            "max_pages": self.max_pages,
            "max_depth": self.max_depth,
            "sitemaps": not self.no_sitemap,
        }


@dataclass
class Content:
    fields: Annotated[
        str | None, _content(f"Keep only these of: {', '.join(FIELDS)}.", metavar="A,B")
    ] = None
    full_page: Annotated[bool, _content("The whole page instead of its main content.")] = False
    keep: Annotated[str | None, _content("Take this as the content.", metavar="CSS")] = None
    drop: Annotated[str | None, _content("Leave this out.", metavar="CSS")] = None
    query: Annotated[
        str | None, _content("Keep only the sections about these words.", metavar="WORDS")
    ] = None
    chunk_size: Annotated[
        int | None, _content("Add the field chunks, of at most N characters.", least=1)
    ] = None
    schema: Annotated[
        Path | None,
        _content(
            "Add the field data, from selectors or, with --llm, a JSON Schema.", metavar="FILE"
        ),
    ] = None
    llm: Annotated[str | None, _content("The model that fills --schema.", metavar="MODEL")] = None
    llm_url: Annotated[
        str | None,
        _content("Its OpenAI-compatible endpoint.", metavar="URL", variable="OPENAI_BASE_URL"),
    ] = None

    def options(self) -> skitter.ContentOptions:
        return skitter.ContentOptions(self.full_page, self.keep, self.drop, self.query)

    def shown_fields(self) -> list[str]:
        added = ["chunks"] * (self.chunk_size is not None) + ["data"] * (self.schema is not None)
        return [*(DEFAULT_FIELDS if self.fields is None else split_fields(self.fields)), *added]

    def reader(self, fields: Sequence[str]) -> skitter.PageReader:
        more: dict[str, Any] = {"chunk_size": self.chunk_size} if self.chunk_size else {}
        if self.schema is not None:
            try:
                more["schema"] = json.loads(self.schema.read_bytes())
            except (OSError, ValueError) as error:
                reason = getattr(error, "strerror", error)
                raise ValueError(f"cannot read the schema in {self.schema}: {reason}") from None
        if self.llm is not None:
            if self.llm_url is None:
                raise ValueError("--llm needs --llm-url")
            more["llm"] = skitter.LlmExtractor(self.llm, self.llm_url)
        return skitter.PageReader(fields, **more)


def split_fields(text: str) -> list[str]:
    if not (names := text.replace(",", " ").split()):
        raise ValueError("--fields needs at least one name")
    return names


@dataclass
class Network:
    render: Annotated[
        Literal["auto", "never", "always"],
        _network("When to use a browser; auto is for the pages that need one."),
    ] = "auto"
    wait_for: Annotated[
        str | None, _network("Render each page until this element is there.", metavar="CSS")
    ] = None
    max_concurrency: Annotated[int | None, _network("A ceiling on requests at once.", least=1)] = (
        None
    )
    max_per_host: Annotated[int, _network("The same for each host.", least=1)] = 8
    delay: Annotated[float, _network("Between requests to a host.", metavar="SECONDS")] = 0
    timeout: Annotated[float, _network("For each whole download.", metavar="SECONDS")] = 30
    max_bytes: Annotated[int, _network("The largest page, unpacked.", least=1)] = 32 << 20
    retries: Annotated[int, _network("After network errors and 5xx.", least=0)] = 3
    header: Annotated[
        list[str] | None,
        _network("For the start URLs' origins. Repeatable.", short="-H", metavar="'NAME: VALUE'"),
    ] = None
    user_agent: Annotated[str | None, _network("Replaces skitter's own.", metavar="TEXT")] = None
    impersonate: Annotated[
        str | None, _network("Look like this browser, such as chrome.", metavar="BROWSER")
    ] = None
    proxy: Annotated[
        list[str] | None, _network("HTTP or SOCKS. Repeat it to rotate.", metavar="URL")
    ] = None
    ca_file: Annotated[Path | None, _network("Trust these certificates.", metavar="FILE")] = None
    cache: Annotated[CacheMode, _network("Keep responses in the storage.")] = "disabled"
    max_age: Annotated[
        float | None, _network("Serve cached responses up to this old.", metavar="SECONDS")
    ] = None
    ignore_robots: Annotated[bool, _network("For sites that you own.")] = False

    def fetcher(self) -> skitter.Http | skitter.Adaptive | skitter.Browser:
        http = skitter.Http(
            timeout=self.timeout,
            max_bytes=self.max_bytes,
            user_agent=self.user_agent,
            impersonate=self.impersonate,
            ca_file=self.ca_file,
        )
        if self.render == "never":
            return http
        return (skitter.Adaptive if self.render == "auto" else skitter.Browser)(http=http)

    def collaborators(self) -> CrawlerOptions:
        mode = "enabled" if self.max_age is not None and self.cache == "disabled" else self.cache
        return {
            "max_concurrency": self.max_concurrency,
            "politeness": skitter.Politeness(
                self.max_per_host, self.delay, obey_robots=not self.ignore_robots
            ),
            "retry": skitter.Retry(max_retries=self.retries),
            "sessions": skitter.Sessions(proxies=self.proxy or None),
            "cache": skitter.Cache(mode, max_age=self.max_age),
        }

    def options(self, content: skitter.ContentOptions | None = None) -> skitter.FetchOptions:
        headers = {}
        for line in self.header or ():
            name, colon, value = line.partition(":")
            if not colon:
                raise ValueError("--header must look like 'Name: value'")
            headers[name.strip()] = value.strip()
        render = None
        if self.wait_for is not None or self.render == "always":
            render = skitter.Render(mode=self.render, wait_for=self.wait_for)
        return skitter.FetchOptions(content=content, headers=headers or None, render=render)
