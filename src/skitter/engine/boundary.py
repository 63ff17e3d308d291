"""Which traffic must pass the egress guard when the caller is trusted."""

from skitter.fetching.guard import EgressGuard
from skitter.urls import hostname


class Boundary:
    """The way out for requests that descend from one start URL.

    Its host is trusted, since the user named it. Pages can name any other host, so those are
    guarded, unless the crawl is on a private network to begin with.
    """

    __slots__ = ("_guard", "_root")

    def __init__(self, guard: EgressGuard, root: str) -> None:
        self._guard = guard
        self._root = root

    def cache_scope(self, url: str) -> object:
        """A host that a page named is reached, or not, by the standing of the start URL's host."""
        named = hostname(self._root)
        return hostname(url) != named and named

    async def proxy_for(self, url: str | None, upstream: str | None) -> str | None:
        named = hostname(self._root)
        if (url is not None and hostname(url) == named) or await self._guard.is_private(named):
            return upstream
        self._guard.trust(named)
        return await self._guard.proxy_for(url, upstream)
