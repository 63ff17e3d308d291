"""What a run is made of: the crawler's collaborators, and the options of one call."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypedDict

from skitter.checks import check_choice, check_count, check_number
from skitter.concurrency import Governor
from skitter.content import ContentOptions
from skitter.engine.settle import Retry
from skitter.fetching.cache import CACHE_MODES, Cache, CacheMode, CacheStore
from skitter.fetching.fetcher import Fetcher
from skitter.fetching.sessions import Sessions
from skitter.politeness import Politeness
from skitter.rendering import Render
from skitter.request import Egress, check_headers
from skitter.routing.patterns import Pattern, UrlTest, as_patterns, compile_pattern
from skitter.routing.scope import Filters, Scope

if TYPE_CHECKING:
    from skitter.engine.monitor import Snapshot
    from skitter.engine.shares import HostShares
    from skitter.errors import RequestError


@dataclass(frozen=True, kw_only=True)
class FetchOptions:
    """How to fetch and read the URLs that `match` accepts; without `match`, all URLs.

    `headers` that may be credentials go only to the origin of the start URL, never to another that
    a link or a redirect leads to. A request's own fields outrank these.
    """

    match: Pattern | None = None
    content: ContentOptions | None = None
    headers: Mapping[str, str] | None = None
    timeout: float | None = None
    max_bytes: int | None = None
    render: Render | None = None
    cache: CacheMode | None = None
    #: Replaces the lifetime that a cached response's headers give it.
    max_age: float | None = None
    #: Can only shorten that lifetime.
    fresh_within: float | None = None
    _test: UrlTest | None = field(init=False, repr=False, compare=False, default=None)

    def __post_init__(self) -> None:
        check_number("timeout", self.timeout)
        check_count("max_bytes", self.max_bytes)
        check_number("max_age", self.max_age, zero=True)
        check_number("fresh_within", self.fresh_within, zero=True)
        if self.cache is not None:
            check_choice("cache", self.cache, CACHE_MODES)
        for name, kind in (("content", ContentOptions), ("render", Render)):
            if not isinstance(getattr(self, name), kind | None):
                raise TypeError(f"{name} must be {kind.__name__}, not {getattr(self, name)!r}")
        if self.headers:
            check_headers(self.headers)
            object.__setattr__(self, "headers", {k.lower(): v for k, v in self.headers.items()})
        if self.match is not None:
            [pattern] = as_patterns("match", [self.match])
            object.__setattr__(self, "_test", compile_pattern(pattern))

    def accepts(self, url: str) -> bool:
        return self._test is None or bool(self._test(url))


class TaskLoopOptions(TypedDict, total=False):
    """Each is a function without arguments, plain or async."""

    #: While it returns false, no request starts.
    is_task_ready: Callable[[], bool | Awaitable[bool]]
    #: Asked when there is no work. The run ends only once it returns true.
    is_finished: Callable[[], bool | Awaitable[bool]]


@dataclass(kw_only=True)
class Parts:
    """The collaborators that the calls of one crawler share."""

    fetcher: Fetcher
    governor: Governor
    politeness: Politeness
    retry: Retry
    sessions: Sessions
    #: The way out for requests that descend from a start URL.
    egress_for: Callable[[str], Egress | None]
    cache: Cache | None = None
    cache_store: CacheStore | None = None
    #: Set if other workers on the same storage may be asking the same hosts.
    shares: "HostShares | None" = None
    #: By origin: who waits for a robots.txt that is being fetched.
    robots_waiters: dict[tuple[str, bool], list[Callable[["RequestError | None"], None]]] = field(
        default_factory=dict
    )


@dataclass(kw_only=True)
class Plan:
    """The options of one call."""

    scope: Scope = field(default_factory=lambda: Scope(None, Filters()))
    max_pages: int | None = None
    max_depth: int | None = None
    sitemaps: bool = False
    sitemap_filters: Filters = field(default_factory=Filters)
    options: Sequence[FetchOptions] = (FetchOptions(),)
    #: Authorization headers by origin, taken from start URLs. They are never stored.
    credentials: dict[str, str] = field(default_factory=dict)
    #: Whether others may add to the queue or work on it.
    is_queue_shared: bool = False
    keep_alive: bool = False
    task_loop: TaskLoopOptions = field(default_factory=TaskLoopOptions)
    on_progress: Callable[["Snapshot"], object] | None = None
    on_skip: Callable[[str, str], object] | None = None

    def options_for(self, url: str) -> FetchOptions | None:
        for options in self.options:
            if options.accepts(url):
                return options
        return None
