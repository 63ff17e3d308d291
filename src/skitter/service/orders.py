"""From a caller's body to the engine's options, within the operator's ceilings."""

from collections.abc import Callable, Sequence
from typing import Any

import re2

from skitter import rendering, urls
from skitter.content import ContentOptions
from skitter.crawler.running import RunOptions
from skitter.engine.plan import FetchOptions
from skitter.rendering import Render, ScreenshotArea
from skitter.request import Request
from skitter.routing.context import Context
from skitter.routing.scope import site_of
from skitter.service import wire
from skitter.service.refusals import bad_field
from skitter.service.settings import Limits

JobBody = wire.Crawl | wire.Batch
_USUAL_TIMEOUT = 30.0
_USUAL_PAGES = 10_000
#: Matching is linear in the URL, times the size of the compiled patterns. This bounds the latter.
_MOST_INSTRUCTIONS = 5000


def within(name: str, value: float, ceiling: float) -> None:
    if value > ceiling:
        raise bad_field(name, f"this service allows at most {ceiling:.12g}")


def timeout_of(milliseconds: int | None, limits: Limits, usual: float) -> float:
    if milliseconds is None:
        return min(usual, limits.max_timeout)
    within("timeout", milliseconds, limits.max_timeout * 1000)
    return milliseconds / 1000


def page_limit(asked: int | None, limits: Limits, usual: int = _USUAL_PAGES) -> int:
    within("limit", asked or 0, limits.max_pages)
    return asked or min(usual, limits.max_pages)


class PageOrder:
    """How to fetch each page, and what to make of it."""

    def __init__(self, body: wire.ScrapeOptions, limits: Limits, *, is_job: bool = False) -> None:
        self.formats = {each.type for each in body.formats} or {"markdown"}
        self.actions = {each.type for each in body.actions}
        waits = sum(each.milliseconds or 0 for each in body.actions if each.type == "wait")
        waiting = (body.wait_for + waits) / 1000
        #: Seconds for a single scrape, with its waiting and retries.
        self.timeout = timeout_of(body.timeout, limits, _USUAL_TIMEOUT + waiting)
        if waiting >= self.timeout:
            raise bad_field("waitFor", f"all waits must fit in the timeout of {self.timeout:g} s")
        self.warning = None
        headers = body.headers
        if body.location is not None:
            if body.location.languages:
                headers = {"accept-language": ", ".join(body.location.languages)} | headers
            if body.location.country:
                self.warning = "location.country has no effect: this service has one location"
        self.content = ContentOptions(
            full_page=not body.only_main_content,
            keep=_joined("includeTags", body.include_tags),
            drop=_joined("excludeTags", body.exclude_tags),
        )
        self.options = FetchOptions(
            content=self.content,
            headers=headers or None,
            # A fetch that times out counts against its host for every caller, so an impatient
            # scrape is cancelled instead.
            timeout=max(self.timeout, 1 if is_job else _USUAL_TIMEOUT),
            render=_render(body),
            cache=None if body.store_in_cache else "bypass",
            fresh_within=None if body.max_age is None else body.max_age / 1000,
        )


def _joined(name: str, selectors: list[str]) -> str | None:
    if not selectors:
        return None
    try:
        return ContentOptions(keep=", ".join(selectors)).keep
    except ValueError:
        raise bad_field(name, "each entry must be a whole CSS selector") from None


def _render(body: wire.ScrapeOptions) -> Render | None:
    shots = [each for each in (*body.formats, *body.actions) if isinstance(each, wire.Screenshot)]
    if not (shots or body.actions or body.wait_for):
        return None
    if len({shot.full_page for shot in shots}) > 1:
        raise bad_field("screenshot", "a page gets one screenshot, so fullPage cannot differ")
    steps = list(body.actions)
    while steps and steps[-1].type in ("screenshot", "pdf"):
        steps.pop()
    area: ScreenshotArea = "full_page" if shots and shots[0].full_page else "viewport"
    return Render(
        mode="always",
        wait=body.wait_for / 1000 or None,
        actions=tuple(map(_step, steps)),
        screenshot=area if shots else None,
        pdf=any(each.type == "pdf" for each in body.actions),
    )


def _step(action: wire.Action) -> rendering.Action:
    match action:
        case wire.Wait(selector=None, milliseconds=int(milliseconds)):
            return rendering.Wait(seconds=milliseconds / 1000)
        case wire.Wait(selector=str(selector), milliseconds=None):
            return rendering.Wait(selector)
        case wire.Wait():
            raise bad_field("actions", "a wait takes either milliseconds or a selector")
        case wire.Click():
            return rendering.Click(action.selector)
        case wire.Write():
            return rendering.Type(action.selector, action.text)
        case wire.Press():
            return rendering.Press(action.key)
        case wire.Scroll():
            return rendering.Scroll(action.direction, selector=action.selector)
    raise bad_field("actions", f"the action {action.type!r} is supported only at the end")


def _matcher(name: str, patterns: Sequence[str]) -> Callable[[str], bool] | None:
    options = re2.Options()
    options.log_errors, options.max_mem = False, 1 << 20
    compiled: list[Any] = []
    size = 0
    for number, pattern in enumerate(patterns):
        if not pattern:
            continue  # A form's empty row.
        try:
            compiled.append(re2.compile(pattern.encode(), options))
        except re2.error:
            problem = "not a regular expression in RE2's syntax, which has no look-around"
            raise bad_field(f"{name}.{number}", problem) from None
        if (size := size + compiled[-1].programsize) > _MOST_INSTRUCTIONS:
            raise bad_field(name, "these regular expressions are too complex")
    if not compiled:
        return None
    return lambda text: any(each.search(text.encode()) for each in compiled)


def _path_of(url: str) -> str:
    return urls.target(url).partition("?")[0]


class Bounds:
    """Which links a crawl follows. As in Firecrawl, /blog leads to what is below /blog/."""

    def __init__(self, body: wire.Crawl, limits: Limits) -> None:
        self._body = body
        self._depth = body.max_discovery_depth
        within("maxDiscoveryDepth", self._depth or 0, limits.max_depth)
        self._deepest = limits.max_depth
        start = urls.split_credentials(urls.from_user(body.url))[0]
        self._site, path = site_of(start), _path_of(start)
        folder, _, last = path.rpartition("/")
        is_file = last.rpartition(".")[2].isalpha() and "." in last
        self._folder = f"{folder}/" if is_file or not last else f"{path}/"
        if body.crawl_entire_domain:
            self._folder = "/"
        self._included = _matcher("includePaths", body.include_paths)
        self._excluded = _matcher("excludePaths", body.exclude_paths)

    @property
    def call(self) -> RunOptions:
        return {
            "scope": "all",
            "include": self.admits,
            "max_depth": self._depth,
            "sitemaps": self._body.sitemap != "skip",
        }

    def _is_own(self, url: str) -> bool:
        site = site_of(url)
        return site == self._site or (
            self._body.allow_subdomains and site.endswith(f".{self._site}")
        )

    def contains(self, url: str) -> bool:
        return self._is_own(url) and f"{_path_of(url)}/".startswith(self._folder)

    def admits(self, url: str) -> bool:
        if not self.contains(url) and (self._is_own(url) or not self._body.allow_external_links):
            return False
        text = url if self._body.regex_on_full_url else _path_of(url)
        if self._excluded is not None and self._excluded(text):
            return False
        return self._included is None or self._included(text)

    async def follow(self, ctx: Context[None]) -> None:
        """Queue a page's links. Those of another site's page lead no further."""
        request = ctx.request
        if self._body.sitemap == "only" or request.depth >= self._deepest:
            return
        if request.is_link and not self._is_own(ctx.response.url):
            return
        if not self._body.ignore_query_parameters:
            await ctx.enqueue_links()
            return
        # A transform is given known links too, so the many that need none go past it.
        await ctx.enqueue_links(exclude=_has_query)
        if _has_query(ctx.page.base_url) or any(map(_has_query, ctx.page.hrefs())):
            await ctx.enqueue_links(include=_has_query, transform=_without_query)

    def departure(self, ctx: Context[None]) -> str | None:
        """A warning, if this is the start page and it has redirected out of bounds."""
        if ctx.request.is_link or self.contains(ctx.response.url):
            return None
        return f"this leaves the crawl: start from {ctx.response.url}"


def _has_query(url: str) -> bool:
    return "?" in url


def _without_query(link: Request) -> Request:
    link.url = link.url.partition("?")[0]
    return link


class JobOrder:
    """A job's body as the engine takes it. Making one checks the body."""

    def __init__(self, body: JobBody, limits: Limits) -> None:
        self.bounds = Bounds(body, limits) if isinstance(body, wire.Crawl) else None
        self.max_concurrency = body.max_concurrency
        if isinstance(body, wire.Crawl):
            within("delay", body.delay, limits.max_timeout)
            self.page = PageOrder(body.scrape_options, limits, is_job=True)
            self.urls, self.pages, self.delay = (
                [body.url],
                page_limit(body.limit, limits),
                body.delay,
            )
        else:
            within("urls", len(body.urls), limits.max_pages)
            self.page = PageOrder(body, limits, is_job=True)
            self.urls, self.pages, self.delay = body.urls, len(body.urls), 0

    def starts(self) -> list[str | Request]:
        if self.bounds is not None:
            return list(self.urls)
        # Its place is its key, so each URL gets a result even if it repeats or redirects.
        return [Request(url, unique_key=str(place)) for place, url in enumerate(self.urls)]

    def source_of(self, request: Request) -> str:
        if self.bounds is None:
            return self.urls[int(request.unique_key)]
        return request.url if request.is_link else self.urls[0]


def drop_invalid_urls(body: wire.Batch) -> list[str]:
    """Take the entries that are no web addresses out of a batch, and return them."""
    valid, invalid = [], []
    for place, url in enumerate(body.urls):
        try:
            valid.append(wire.check_url(url))
        except ValueError as error:
            if not body.ignore_invalid_urls:
                raise bad_field(f"urls.{place}", error) from None
            invalid.append(urls.redact(url))
    if not valid:
        raise bad_field("urls", "none is an http or https URL")
    body.urls = valid
    return invalid
