"""Results for a list of URLs, handed over as they finish."""

import asyncio
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self, get_args

from skitter.checks import check_choice
from skitter.content import Page, Shelf, is_page_type
from skitter.crawler.options import CrawlOptions, start_request
from skitter.engine.handlers import Pages
from skitter.engine.job import Job
from skitter.engine.loop import Engine
from skitter.errors import InvalidUrlError, RequestError
from skitter.request import Request, as_request
from skitter.response import Response
from skitter.routing.links import Scorer, prioritise
from skitter.storage.ledger import Settlement, Writes
from skitter.storage.queue import storable

Order = Literal["breadth-first", "depth-first", "best-first"]

#: No request starts while this many results, or this many bytes of them, are unread.
_UNREAD, _UNREAD_BYTES = 32, 32 << 20
#: Lazy input is read this far ahead, so that a slow host's URLs do not hide the others.
_LOOK_AHEAD = 1000


class StreamOptions(CrawlOptions, total=False):
    #: Follow links, in this order. True is breadth first, or best first if there is a scorer.
    follow: bool | Order
    scorer: Scorer | None


def order_of(call: StreamOptions) -> Order | None:
    follow, scorer = call.get("follow", False), call.get("scorer")
    if follow is False:
        for name in ("scope", "include", "exclude", "max_depth", "sitemaps", "scorer"):
            if call.get(name) is not None and call.get(name) is not False:
                raise ValueError(f"{name} applies to links, so it needs follow=True")
        return None
    order: Order = ("best-first" if scorer else "breadth-first") if follow is True else follow
    check_choice("follow", order, get_args(Order))
    if (order == "best-first") != (scorer is not None):
        raise ValueError('follow="best-first" and a scorer go together')
    return order


@dataclass(slots=True)
class Result:
    """What became of one URL."""

    #: As it was given or linked. `page.url` is the URL after redirects.
    url: str
    #: Its place in the input. None in a stream that follows links.
    index: int | None = None
    request: Request | None = None
    #: The last response, if any arrived, also for a failure.
    response: Response | None = field(default=None, repr=False)
    error: RequestError | None = None
    #: "hit", "revalidated" or "miss"; None without a cache.
    cache: str | None = None
    _page: Page | None = field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def page(self) -> Page:
        """Raises `error` if there is one."""
        if self.error is not None:
            raise self.error
        assert self._page is not None
        return self._page


def cancelled_results(inputs: Iterable[str | Request], results: list[Result]) -> list[Result]:
    """A failure for each input that a stopped call left without a result."""
    answered = {result.index for result in results}
    return [
        Result(
            given.url if isinstance(given, Request) else given,
            index,
            error=RequestError("the crawler was stopped", cause="cancelled", retryable=False),
        )
        for index, given in enumerate(inputs)
        if index not in answered
    ]


class Results(Pages):
    """Receives the engine's pages, and is the iterator that the caller reads."""

    def __init__(self, engine: Engine, order: Order | None, scorer: Scorer | None) -> None:
        super().__init__(engine)
        self._order = order
        self._scorer = scorer
        self._shelf = Shelf()
        self._unread: deque[Result] = deque()
        self._unread_bytes = 0
        self._inputs: dict[int, tuple[int, str]] = {}
        self._input_count = 0
        self._arrived = asyncio.Event()
        self._task: asyncio.Task[object] | None = None
        engine.dispatcher.conditions.append(self._has_room)

    def watch(self, task: "asyncio.Task[object]") -> None:
        """The results end when this task does."""
        self._task = task
        task.add_done_callback(lambda _: self._arrived.set())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Result:
        assert self._task is not None
        while not self._unread:
            if self._task.done():
                if not self._task.cancelled():
                    self._task.result()
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        was_full = not self._has_room()
        result = self._unread.popleft()
        self._unread_bytes -= len(result.response.body) if result.response else 0
        if was_full:
            self.engine.dispatcher.wake()
        return result

    def _has_room(self) -> bool:
        return len(self._unread) < _UNREAD and self._unread_bytes < _UNREAD_BYTES

    def is_full(self) -> bool:
        frontier = self.engine.frontier
        return (
            frontier.pending + len(frontier.batch.writes.links) + len(self._unread) >= _LOOK_AHEAD
        )

    def admit(self, given: str | Request) -> Request | None:
        """The request for an input. A bad URL gets its result at once."""
        url = given.url if isinstance(given, Request) else given
        index, self._input_count = self._input_count, self._input_count + 1
        try:
            # Without links to follow, an input's credentials are for that input alone.
            request = start_request(self.engine.plan, given) if self._order else as_request(given)
        except InvalidUrlError as invalid:
            error = RequestError(str(invalid), cause="invalid URL", retryable=False)
            self._deliver(Result(url, None if self._order else index, error=error))
            return None
        if self._order is not None:
            return storable(request)
        self._inputs[id(request)] = (index, url)
        return request

    async def succeed(self, job: Job, response: Response, settlement: Settlement) -> None:
        self.require_body(response)
        page = Page.from_response(response, job.content, shelf=self._shelf)
        if response.media_type == "application/pdf" or response.body.startswith(b"%PDF"):
            await asyncio.to_thread(getattr, page, "title")  # A damaged one is a failure.
        if self._order is not None:
            settlement.writes = self._follow(job, response, page)
            self.add_sitemaps(job, settlement)
        self._deliver(self._result(job, response, None, page))

    async def links_of(self, job: Job, response: Response) -> Writes | None:
        return self._follow(job, response, Page.from_response(response, job.content))

    def _follow(self, job: Job, response: Response, page: Page) -> Writes | None:
        if not is_page_type(response.media_type, response.url):
            return None
        links = list(self.engine.links.requests_from(page, job.request, job.root))
        if self._scorer is not None:
            prioritise(links, page, self._scorer)
        return Writes(forefront=links) if self._order == "depth-first" else Writes(links=links)

    async def fail(self, job: Job, error: RequestError, settlement: Settlement) -> None:
        self._deliver(self._result(job, job.response, error, None))

    def _result(
        self, job: Job, response: Response | None, error: RequestError | None, page: Page | None
    ) -> Result:
        index, url = self._inputs.pop(id(job.request), (None, job.request.url))
        return Result(url, index, job.request, response, error, job.cache_state, page)

    def _deliver(self, result: Result) -> None:
        self._unread.append(result)
        self._unread_bytes += len(result.response.body) if result.response else 0
        self._arrived.set()
