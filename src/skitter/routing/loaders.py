"""Sources of start requests."""

from collections.abc import AsyncIterable, Iterable, Iterator

from skitter import urls
from skitter.request import SITEMAP_LABEL, Request, as_request
from skitter.routing.patterns import Patterns
from skitter.routing.router import Route
from skitter.routing.scope import Filters
from skitter.storage.queue import Readiness, RequestQueue

Source = Iterable[str | Request] | AsyncIterable[str | Request]
#: Behind every page, so that a sitemap is read only when the pages found so far are under way.
_WHEN_IDLE = -1e6


class RequestList:
    """URLs or requests from a collection, a generator or an async generator.

    A generator is read as the crawl makes room. It cannot be read twice to recognise the crawl,
    so give it a `name` if the crawl should resume; requests that were done are then passed over.
    """

    def __init__(self, requests: str | Request | Source, *, name: str | None = None) -> None:
        if isinstance(requests, str | Request):
            requests = [requests]
        if not isinstance(requests, Iterable | AsyncIterable):
            raise TypeError(f"expected URLs, requests, a loader or a queue, not {requests!r}")
        self.requests: Source = requests
        self.name = name
        #: Set by the run that loads from this list.
        self.queue: RequestQueue | None = None
        self.is_loaded = False
        self.is_stalled = False

    @property
    def is_lazy(self) -> bool:
        return isinstance(self.requests, Iterator) or not isinstance(self.requests, Iterable)

    async def check_readiness(self) -> Readiness:
        """Finished once every request has been read and handled."""
        if self.queue is None:
            return "finished" if not self.is_lazy and not any(self.requests) else "ready"  # type: ignore[arg-type]
        if self.is_stalled:
            return "stalled"
        readiness = await self.queue.check_readiness()
        return "waiting" if readiness == "finished" and not self.is_loaded else readiness


class SitemapLoader(RequestList):
    """The pages that sitemaps list. For a site's own URL, its sitemaps are looked for.

    Sitemaps are requests in the run's queue, so they are paced, retried, read once and resumed.
    """

    def __init__(
        self,
        sitemaps: str | Iterable[str],
        *,
        route: Route[None] | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        name: str | None = None,
    ) -> None:
        self.filters = Filters(include, exclude)
        #: As given, with any credentials.
        self.urls = [sitemaps] if isinstance(sitemaps, str) else list(sitemaps)
        #: Stands for each of its pages, so that a run can check their route.
        self.page = Request("/", label=None if route is None else route.label)
        requests = []
        for given in self.urls:
            url = as_request(given).url
            root = f"{urls.origin(url)}/"
            pages = {"label": self.page.label, "depth": 0}
            targets = [f"{root}robots.txt", f"{root}sitemap.xml"] if url == root else [url]
            for target in targets:
                requests.append(sitemap_request(target, root, pages | {"guess": url == root}))
                requests[-1].priority = _WHEN_IDLE
        super().__init__(requests, name=name)


def sitemap_request(url: str, root: str, about: dict[str, object]) -> Request:
    """`about` gives its pages' label and depth, and whether the URL is only a guess."""
    return Request(
        url, label=SITEMAP_LABEL, user_data=about, unique_key=f"sitemap {url}", root=root
    )
