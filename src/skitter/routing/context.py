"""What a handler is given: the page, and buffers for its results."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    Protocol,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from msgspec.structs import replace

from skitter.checks import check_choice, check_count, check_number
from skitter.content import ContentOptions, Page
from skitter.request import Request
from skitter.response import Response
from skitter.routing.links import LinkFinder, Scorer, prioritise
from skitter.routing.patterns import Patterns, as_patterns
from skitter.routing.scope import STRATEGIES, Strategy
from skitter.storage.frontends import (
    Dataset,
    KeyValueStore,
    check_key,
    encode_items,
    serialize_value,
)
from skitter.storage.ledger import Value, Writes

if TYPE_CHECKING:
    from skitter.fetching.llm import LlmExtractor, LlmResult
    from skitter.fetching.sessions import Session
    from skitter.routing.router import Route

T = TypeVar("T")
U = TypeVar("U")
Change = Literal["new", "changed", "same"]


class LinkOptions(TypedDict, total=False):
    strategy: Strategy | None
    include: Patterns
    exclude: Patterns
    limit: int | None
    forefront: bool
    scorer: Scorer | None
    transform: Callable[[Request], Request | Literal[False] | None] | None


class Turn(Protocol):
    """One attempt at a request, as the engine sees it."""

    request: Request
    root: str
    session: "Session | None"
    #: The page that an earlier crawl stored for this request, if any, as a digest.
    earlier_digest: bytes | None

    @property
    def content(self) -> ContentOptions | None: ...

    def extend(self, seconds: float) -> None: ...


class RunServices(Protocol):
    """What a context needs of its run."""

    links: LinkFinder
    store: KeyValueStore

    def check(self, request: Request) -> Request: ...

    def use_state(self, default: Mapping[str, Any] | None) -> dict[str, Any]: ...

    async def open_dataset(self, alias: str) -> Dataset: ...

    async def send(self, turn: Any, request: Request, *, trusted: bool = False) -> Response: ...

    async def download(self, turn: Any, request: Request) -> Value: ...

    def stop(self) -> None: ...


class Context(Generic[T]):
    """One page and the means to act on it.

    Items, values and new requests are kept until the handler returns, and are then committed
    together with the mark that the page is done. If the handler raises they are dropped.
    """

    __slots__ = ("_page", "_response", "_run", "_turn", "digest", "request", "user_data", "writes")

    def __init__(
        self, run: RunServices, turn: Turn, response: Response | None, user_data: T
    ) -> None:
        self.request = turn.request
        self.user_data = user_data
        self.writes = Writes()
        self.digest: bytes | None = None
        self._run = run
        self._turn = turn
        self._response = response
        self._page: Page | None = None

    @property
    def has_response(self) -> bool:
        """False only in an error handler, when no response arrived."""
        return self._response is not None

    @property
    def response(self) -> Response:
        if self._response is None:
            raise AttributeError("no response arrived for this request")
        return self._response

    @property
    def page(self) -> Page:
        if self._page is None:
            self._page = Page.from_response(self.response, self._turn.content)
        return self._page

    @property
    def browser_page(self) -> Any:
        """The live Playwright page, or None if the page did not come from a browser."""
        return self.response.browser_page

    @property
    def session(self) -> "Session":
        assert self._turn.session is not None
        return self._turn.session

    async def push_data(self, data: object) -> None:
        """Add a dict, dataclass or model, or a list of them, to the run's dataset."""
        self.writes.items += encode_items(data)

    async def set_value(self, key: str, value: object, *, content_type: str | None = None) -> None:
        """Put a value in the run's store."""
        check_key(key)
        self.writes.values[key] = serialize_value(value, content_type)

    async def get_value(self, key: str, default: Any = None) -> Any:
        """A committed value of the run's store."""
        return await self._run.store.get_value(key, default)

    async def open_dataset(self, alias: str) -> Dataset:
        """A further dataset of the run. Items pushed to it are committed with the page."""
        return await self._run.open_dataset(alias)

    async def use_state(self, default: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The dict that all handlers of the run share. It is saved with every commit."""
        return self._run.use_state(default)

    async def enqueue(
        self, requests: str | Request | Iterable[str | Request], *, forefront: bool = False
    ) -> None:
        """Add requests, whatever the crawl's scope. Relative URLs are resolved against the page."""
        finder = self._run.links
        for source in [requests] if isinstance(requests, str | Request) else requests:
            request = self._run.check(self._resolved(source))
            request.depth = self.request.depth + 1
            if finder.max_depth is not None and request.depth > finder.max_depth:
                finder.skip(request.url, "too deep")
            else:
                (self.writes.forefront if forefront else self.writes.links).append(request)

    @overload
    async def enqueue_links(
        self,
        selector: str | None = None,
        route: "Route[None] | None" = None,
        **options: Unpack[LinkOptions],
    ) -> int: ...
    @overload
    async def enqueue_links(
        self,
        selector: str | None = None,
        *,
        route: "Route[U]",
        user_data: U,
        **options: Unpack[LinkOptions],
    ) -> int: ...
    async def enqueue_links(
        self,
        selector: str | None = None,
        route: "Route[Any] | None" = None,
        *,
        user_data: Any = None,
        strategy: Strategy | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        limit: int | None = None,
        forefront: bool = False,
        scorer: Scorer | None = None,
        transform: Callable[[Request], Request | Literal[False] | None] | None = None,
    ) -> int:
        """Add the page's links that are in scope and not known yet, and return their number.

        `strategy` defaults to the run's scope or, if it has none, to "same-hostname".
        """
        if strategy is not None:
            check_choice("strategy", strategy, STRATEGIES)
        check_count("limit", limit, least=0)
        page, finder, root = self.page, self._run.links, self._turn.root
        filters = as_patterns("include", include), as_patterns("exclude", exclude)
        rules = finder.rules(root, self.request.url, strategy, *filters)
        found = finder.requests_from(
            page, self.request, root, selector, rules, only_new=transform is None
        )
        if route is not None:
            found = (replace(link, label=route.label, user_data=user_data) for link in found)
        if transform is not None:
            found = filter(None, (self._transformed(link, transform) for link in found))
        if scorer is not None:
            prioritise(scored := list(found), page, scorer)
            found = iter(sorted(scored, key=lambda link: -link.priority))
        added = [self._run.check(request) for request in islice(found, limit)]
        (self.writes.forefront if forefront else self.writes.links).extend(added)
        return len(added)

    def _transformed(self, link: Request, transform: Callable[[Request], Any]) -> Request | None:
        changed = transform(replace(link))
        if not changed:
            self._run.links.skip(link.url, "transform")
            return None
        if not isinstance(changed, Request):
            raise TypeError(f"transform must return a Request or nothing, not {changed!r}")
        if changed.unique_key == link.unique_key:
            changed.unique_key = ""  # It is made again, in case the URL has changed.
        changed.depth = link.depth
        return self._resolved(changed)

    def _resolved(self, source: str | Request) -> Request:
        request = source if isinstance(source, Request) else Request(source)
        if self._response is None or request.url.startswith(("http://", "https://")):
            request = request.checked(self.request.url)
        else:
            request = request.checked(self.page.base_url, self.page.encoding)
        request.referrer = self.request.url if self._response is None else self._response.url
        request.root = self._turn.root
        return request

    def form_request(
        self,
        selector: str = "form",
        values: Mapping[str, Any] | None = None,
        *,
        route: "Route[None] | None" = None,
    ) -> Request:
        """The request that submitting a form would make, in this page's session."""
        form = self.page.form(selector, values)
        label = None if route is None else route.label
        return Request(
            form.url, form.method, form.payload, form.headers, label, session_id=self.session.id
        )

    async def send(self, request: str | Request, *, trusted: bool = False) -> Response:
        """Fetch something now, in this page's session, paced and retried. Raises RequestError.

        A `trusted` URL is your own, not a page's, and may be on a private network.
        """
        return await self._run.send(self._turn, self._resolved(request), trusted=trusted)

    async def download(self, request: str | Request, *, key: str | None = None) -> str:
        """Stream a file into the run's store, and return its key: by default its URL."""
        resolved = self._resolved(request)
        key = resolved.url if key is None else key
        check_key(key)
        self.writes.values[key] = await self._run.download(self._turn, resolved)
        return key

    async def extract(self, llm: "LlmExtractor", schema: Any) -> "LlmResult[Any]":
        """Have a language model fill a JSON Schema or a pydantic model from the page."""
        return await llm.extract(self.page, schema, send=partial(self.send, trusted=True))

    def compare(self, digest: bytes) -> Change:
        """In a re-crawl, judge the page by a digest of what matters in it.

        If that is the same as last time, the earlier items stay and this handler's are dropped.
        """
        self.digest = digest
        earlier = self._turn.earlier_digest
        return "new" if earlier is None else "same" if earlier == digest else "changed"

    def extend_timeout(self, seconds: float) -> None:
        """Give the handler, and the lock on its request, this much more time."""
        check_number("seconds", seconds)
        self._turn.extend(seconds)

    def stop(self) -> None:
        """End the run once the requests in flight have finished."""
        self._run.stop()
