"""Running the user's handlers on pages, and turning what they did into settlements."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from skitter.content import is_page_type
from skitter.encoding import to_json
from skitter.engine import changes
from skitter.engine.attempt import own_error
from skitter.engine.datasets import FurtherDataset, Handling
from skitter.engine.errands import Download, Send
from skitter.engine.job import Consumer, Job
from skitter.engine.pauses import PAUSES_KEY, Pauses
from skitter.engine.settle import DUPLICATE, HAS_RECORD, Skip, status_error
from skitter.errors import NonRetryableError, RequestError, RequestValidationError, StorageError
from skitter.fetching.sessions import Sessions
from skitter.request import Request
from skitter.response import Response
from skitter.routing.context import Context
from skitter.routing.router import HANDLER_SECONDS, Router
from skitter.storage.frontends import Dataset, KeyValueStore
from skitter.storage.ledger import Settlement, State, Value, Writes

if TYPE_CHECKING:
    from skitter.engine.loop import Engine

logger = logging.getLogger("skitter")

ErrorHandler = Callable[[Context[Any], Exception], Awaitable[None]]

STATE_KEY = "skitter:state"
SESSIONS_KEY = "skitter:sessions"
_SESSION_BYTES_A_SECOND = 50_000
_GONE = (404, 410)
_JSON = "application/json"


@dataclass(kw_only=True)
class UserCode:
    router: Router
    error_handler: ErrorHandler | None = None
    failed_request_handler: ErrorHandler | None = None


class Pages(Consumer):
    """What all consumers of pages have in common."""

    is_page = True

    def __init__(self, engine: "Engine") -> None:
        self.engine = engine

    def prepare(self, job: Job, outgoing: Request) -> None:
        if job.request.is_link:
            assert outgoing.transfer is not None
            outgoing.transfer.wants = partial(is_page_type, url=outgoing.url)

    def must_answer(self, job: Job) -> bool:
        return not job.request.is_link

    def require_body(self, response: Response) -> None:
        if not response.has_body:
            raise Skip("not a page", f"not a page: its type is {response.media_type}")

    def skip(self, job: Job, reason: str, settlement: Settlement) -> None:
        if reason in HAS_RECORD:
            self.add_sitemaps(job, settlement)

    def add_sitemaps(self, job: Job, settlement: Settlement) -> None:
        plan = self.engine.plan
        if plan.sitemaps and job.request.root is None and plan.max_depth != 0:
            plan.scope.add_root(job.root)  # A sitemap is read once, for all of its site's roots.
            settlement.writes = settlement.writes or Writes()
            settlement.writes.links[:0] = self.engine.sitemaps.discover(job)


class Handlers(Pages):
    is_resumable = True
    #: Tells this worker's state and sessions from those of the run's other workers.
    key_suffix = ""

    def __init__(
        self,
        engine: "Engine",
        code: UserCode,
        store: KeyValueStore,
        open_dataset: Callable[[str], Awaitable[Dataset]],
        *,
        tracks_changes: bool,
    ) -> None:
        super().__init__(engine)
        self.links = engine.links
        self.store = store
        self.check = code.router.check
        self._open_dataset = open_dataset
        self._code = code
        self._tracks_changes = tracks_changes
        self._state: dict[str, Any] | None = None
        self._saved: dict[str, bytes] = {}
        self._sessions_due = 0.0

    async def restore(self) -> None:
        """Take up the state and the sessions of an earlier part of the run."""
        sessions = self.engine.parts.sessions
        self._saved.clear()
        self._state = await self.store.get_value(STATE_KEY + self.key_suffix)
        self._pauses = Pauses(self.engine)
        self._pauses.restore(await self.store.get_value(PAUSES_KEY, {}))
        stored = await self.store.backend.get_value(SESSIONS_KEY + self.key_suffix)
        if stored is not None and sessions.dump() == Sessions().dump():  # Never over live ones.
            sessions.load(stored.value)

    def before_commit(self) -> None:
        try:
            if (began := time.monotonic()) >= self._sessions_due or self.engine.is_over:
                self._save(SESSIONS_KEY, dump := self.engine.parts.sessions.dump())
                # A login is saved with its page. The full jar of a broad crawl is saved seldom.
                self._sessions_due = began + len(dump) // _SESSION_BYTES_A_SECOND
            if self._state is not None:
                self._save(STATE_KEY, to_json(self._state, "state"))
        except (TypeError, StorageError) as error:
            self.engine.abort(error)
        if (pauses := self._pauses.changed()) is not None:
            self.engine.frontier.batch.writes.values[PAUSES_KEY] = (to_json(pauses), _JSON)

    def _save(self, key: str, value: bytes) -> None:
        key += self.key_suffix
        if self._saved.get(key) != value:
            self._saved[key] = value
            self.engine.frontier.batch.writes.values[key] = (value, _JSON)

    def prepare(self, job: Job, outgoing: Request) -> None:
        super().prepare(job, outgoing)
        if job.lease is not None and job.lease.memo:
            memo = job.note = changes.decode_memo(job.lease.memo)
            job.earlier_digest = memo.digest
            if changes.still_applies(memo, outgoing.url, job.request.depth):
                changes.add_validators(memo, outgoing)

    async def succeed(self, job: Job, response: Response, settlement: Settlement) -> None:
        self.require_body(response)
        if self._tracks_changes:
            await self._handle_if_changed(job, response, settlement)
        else:
            settlement.writes = (await self._handle(job, response)).writes
        self.add_sitemaps(job, settlement)

    async def _handle(self, job: Job, response: Response) -> Context[Any]:
        router = self._code.router
        route = router.route_for(job.request)
        context = Context(self, job, response, route.user_data_of(job.request))
        job.deadline = time.monotonic() + route.timeout
        with Handling(self, context.writes):
            for middleware in router.middleware:
                await middleware(context)
            await route.handler(context)
        return context

    async def _handle_if_changed(
        self, job: Job, response: Response, settlement: Settlement
    ) -> None:
        earlier: changes.Memo | None = job.note
        applies = earlier and changes.still_applies(earlier, response.url, job.request.depth)
        if response.status == 304 and not applies:
            error = status_error(304)
            error.retryable = True  # It has come nearer since we asked, so we need its body.
            raise error
        settlement.counts = ("change:same",)
        if response.status == 304:
            return
        memo = changes.memo_of(response, job.request.depth)
        if earlier and applies and memo.body_digest and memo.body_digest == earlier.body_digest:
            return
        context = await self._handle(job, response)
        memo.digest = context.digest or changes.digest_of_items(context.writes)
        settlement.memo, settlement.writes = changes.encode_memo(memo), context.writes
        if earlier is None:
            settlement.counts = ("change:new",)
        elif memo.digest == earlier.digest and memo.url == earlier.url:
            context.writes.items, context.writes.further = [], []
        else:
            settlement.counts = ("change:changed",)
            settlement.forget_items = True

    async def links_of(self, job: Job, response: Response) -> Writes:
        writes = (await self._handle(job, response)).writes
        return Writes(links=writes.links, forefront=writes.forefront)

    def skip(self, job: Job, reason: str, settlement: Settlement) -> None:
        super().skip(job, reason, settlement)
        if reason == DUPLICATE and settlement.lease.memo:
            settlement.forget_items, settlement.memo = True, b""

    async def retry(self, job: Job, error: RequestError, settlement: Settlement) -> None:
        if self._code.error_handler is None:
            return
        before = deepcopy(job.request)
        await self._call(self._code.error_handler, job, error, settlement)
        try:
            job.take_edits(before, self.check)
        except Exception:
            logger.exception("an error handler spoiled its request, which is retried as it was")

    async def fail(self, job: Job, error: RequestError, settlement: Settlement) -> None:
        assert settlement.failure is not None
        memo = settlement.lease.memo
        # The error's own status may be that of something which the handler fetched.
        is_gone = job.response is not None and job.response.status == error.status in _GONE
        if is_gone and memo == b"" and job.request.is_link:
            settlement.state, settlement.failure = State.SKIPPED, None  # Reported when it went.
            return
        if is_gone and memo:
            settlement.forget_items, settlement.memo, settlement.counts = (
                True,
                b"",
                ("change:gone",),
            )
            settlement.failure.gone = True
        await self._call(self._code.failed_request_handler, job, error, settlement)
        if error.status is not None and not error.retryable:
            self.add_sitemaps(job, settlement)

    async def _call(
        self, handler: ErrorHandler | None, job: Job, error: RequestError, settlement: Settlement
    ) -> None:
        if handler is None:
            return
        user_data = job.request.user_data
        with suppress(RequestValidationError):
            user_data = self._code.router.route_for(job.request).user_data_of(job.request)
        context = Context(self, job, job.response, user_data)
        raised = error.__cause__ if type(error) is RequestError else None
        job.deadline = time.monotonic() + HANDLER_SECONDS
        try:
            with Handling(self, context.writes):
                await handler(context, raised if isinstance(raised, Exception) else error)
            settlement.writes = context.writes
        except NonRetryableError:
            error.retryable = False
        except (Exception, asyncio.CancelledError) as trouble:
            logger.error("an error handler failed", exc_info=own_error(job, trouble))

    async def open_dataset(self, alias: str) -> Dataset:
        return FurtherDataset(await self._open_dataset(alias), self)

    def use_state(self, default: Mapping[str, Any] | None) -> dict[str, Any]:
        if self._state is None:
            to_json(default, "state")
            self._state = deepcopy(dict(default or {}))
        for key in (default or {}).keys() - self._state.keys():
            self._state[key] = deepcopy((default or {})[key])
        return self._state

    async def send(self, turn: Job, request: Request, *, trusted: bool = False) -> Response:
        return await self.engine.send(request, Send(), turn, trusted=trusted)

    async def download(self, turn: Job, request: Request) -> Value:
        download = Download()
        try:
            response = await self.engine.send(request, download, turn)
        except BaseException:
            download.file.close()
            raise
        return download.file, response.headers.get("content-type", "application/octet-stream")

    def stop(self) -> None:
        self.engine.stop()
