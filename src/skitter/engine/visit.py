"""One hop of a job: the cache, the network, and what the answer's status means."""

import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from skitter import urls
from skitter.engine.changes import decode_memo
from skitter.engine.job import DEFAULT_OPTIONS, Job
from skitter.engine.lanes import nudge
from skitter.engine.robots import PLAIN_HTTP
from skitter.engine.settle import AWAY, DUPLICATE, PROMPT_TRIES, Skip, status_error
from skitter.errors import BlockedError, FetchError
from skitter.fetching.blocks import detect_block
from skitter.politeness import ABANDONED, FAILED, Outcome, outcome_of, parse_retry_after
from skitter.request import Request, Transfer
from skitter.response import Response
from skitter.routing.scope import OUT_OF_SCOPE, root_after_redirect, site_of, trap_in
from skitter.storage.ledger import Writes

if TYPE_CHECKING:
    from skitter.engine.loop import Engine

_MOVED = (301, 308)
_REDIRECTS = (*_MOVED, 302, 303, 307)
_SERVED = (200, 304)
_REFUSALS = (429, 503)
_BLOCKS = (401, 403)
_MOST_WITNESSES = 4096
#: Any other header may be a credential, so it stays behind when a redirect leaves the origin.
_HARMLESS_HEADERS = ("accept", "accept-language", "content-type", "user-agent")


class Visitor:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._parts = engine.parts
        self._plan = engine.plan
        self._counts = engine.frontier.counts
        #: The latest page that each host has served to this run.
        self._witnesses: OrderedDict[str, Request] = OrderedDict()

    def uses_cache(self, job: Job) -> bool:
        """A re-crawl asks the site itself about the pages that it has."""
        cache = self._parts.cache
        return (
            cache is not None
            and job.consumer.is_page
            and cache.mode != "disabled"
            and (job.options.cache or cache.mode) not in ("bypass", "disabled")
            and not (job.lease and job.lease.memo)
        )

    async def visit(self, job: Job) -> Response | None:
        """The final, successful response, or None if the job has to wait for a host again."""
        if job.objection is not None:
            objection, job.objection = job.objection, None
            raise objection
        outgoing = self._outgoing(job)
        if job.asks_cache:
            if (response := await self._look_up(job, outgoing)) is None:
                return None
        elif job.pace and job.pace.is_probing and await self._call_witness(job, outgoing):
            return None
        else:
            response = await self._download(job, outgoing)
        status = response.status
        if not 200 <= status < 300 and not (status == 304 and job.lease and job.lease.memo):
            if status not in _REDIRECTS or "location" not in response.headers:
                raise self._status_error(job, status)
            self._redirect(job, response)
            return None
        job.final_key = None
        if (job.redirects or response.rendered) and job.consumer.is_page:
            await self._arrive(job, response)
        return response

    def _outgoing(self, job: Job) -> Request:
        hop, options, parts = job.hop, job.options, self._parts
        if job.session is None or job.session.retired:
            job.session = parts.sessions.get(time.monotonic(), hop.session_id)
        egress = parts.egress_for(hop.url if job.is_trusted and not job.redirects else job.root)
        check = partial(self._check_target, job)
        transfer = Transfer(session=job.session, egress=egress, check_redirect=check)
        if job.lanes.books_slots:
            transfer.stand_by = partial(self._engine.dispatcher.standby.waiting, job)
        else:
            transfer.is_nested = True
        outgoing = replace(hop, transfer=transfer)
        if options is not DEFAULT_OPTIONS or self._plan.credentials:
            self._apply_options(job, outgoing)
        job.consumer.prepare(job, outgoing)
        return outgoing

    def _apply_options(self, job: Job, outgoing: Request) -> None:
        options, origin = job.options, urls.origin(outgoing.url)
        outgoing.timeout = outgoing.timeout or options.timeout
        outgoing.max_bytes = outgoing.max_bytes or options.max_bytes
        outgoing.render = outgoing.render or options.render
        if options.headers:
            headers = self._headers_for(job, job.root, outgoing.url, options.headers)
            outgoing.headers = {**headers, **(outgoing.headers or {})}
        if (credentials := self._plan.credentials.get(origin)) is not None:
            outgoing.headers = {"authorization": credentials, **(outgoing.headers or {})}

    def _headers_for(
        self, job: Job, source: str, target: str, headers: Mapping[str, str]
    ) -> Mapping[str, str]:
        """Those of the headers given for `source` that `target` may see."""
        if _may_share_secrets(source, target):
            return headers
        withheld = [name for name in headers if name not in _HARMLESS_HEADERS]
        if withheld and job.lease is not None and job.request.root is None:
            self._engine.notify(
                f"{urls.origin(source)} redirects to {urls.origin(target)}, which is not sent "
                f"{', '.join(withheld)}. Start from there if it should be."
            )
        return {name: value for name, value in headers.items() if name not in withheld}

    async def _look_up(self, job: Job, outgoing: Request) -> Response | None:
        parts, options = self._parts, job.options
        assert parts.cache is not None
        assert parts.cache_store is not None
        job.asks_cache = False
        identity = getattr(parts.fetcher, "cache_identity", type(parts.fetcher).__qualname__)
        job.cached = await parts.cache.lookup(
            parts.cache_store,
            outgoing,
            identity,
            options.cache,
            options.max_age,
            fresh_within=options.fresh_within,
        )
        if not job.cached.fresh:
            return None
        job.cache_state = "hit"
        job.response = job.cached.response
        return job.response

    async def _download(self, job: Job, outgoing: Request) -> Response:
        parts, cached = self._parts, job.cached
        if cached is not None and cached.validators:
            outgoing.headers = {**(outgoing.headers or {}), **cached.validators}
        session = job.session
        assert session is not None
        try:
            response = job.response = await parts.fetcher.fetch(outgoing)
        except FetchError as error:
            self.free_host(job, FAILED if error.retryable else ABANDONED)
            parts.sessions.report(session, time.monotonic(), failed=error.retryable, blocked=False)
            raise
        status, block = response.status, detect_block(response)
        retry_after = None
        if status >= 300:
            retry_after = _retry_after(response)
        if status in _SERVED and job.pace and job.consumer.is_page and outgoing.method == "GET":
            self._note_witness(job.pace.key, outgoing)
        now = self.free_host(job, ABANDONED if block else outcome_of(status), retry_after)
        parts.sessions.report(session, now, failed=False, blocked=bool(block) or status in _BLOCKS)
        if job.consumer.is_page:
            counts = self._counts
            counts[f"status:{status}"] += 1
            counts["bytes"] += len(response.body)
            counts["fetch_seconds"] += now - job.booked_at
        if block:
            blocked = BlockedError(f"the site answered with a {block}", status=status)
            blocked.retryable = session.retired  # Another session may get through.
            raise blocked
        if cached is not None:
            assert parts.cache is not None
            assert parts.cache_store is not None
            response, job.cache_state = await parts.cache.update(
                parts.cache_store, cached, response
            )
        return response

    def _note_witness(self, host: str, outgoing: Request) -> None:
        witnesses = self._witnesses
        witnesses[host] = replace(outgoing, transfer=None, render=PLAIN_HTTP)
        witnesses.move_to_end(host)
        if len(witnesses) > _MOST_WITNESSES:
            witnesses.popitem(last=False)

    async def _call_witness(self, job: Job, outgoing: Request) -> bool:
        """Spend the job's turn on a page that has worked, if its host's pace asks for that."""
        pace, transfer = job.pace, outgoing.transfer
        assert pace is not None
        witness = self._witnesses.get(pace.key)
        if not pace.take_witness_turn(witness is not None) or witness is None:
            return False
        assert transfer is not None
        transfer = replace(transfer, wants=lambda _: False, sink=None)
        try:
            response = await self._parts.fetcher.fetch(replace(witness, transfer=transfer))
        except FetchError:
            self.free_host(job, ABANDONED)
            return True
        job.response = response
        if response.status < 400:
            job.pace, now = None, time.monotonic()
            pace.finish_witness(job.booked_at, now)
            nudge(pace, now)
        else:
            outcome = outcome_of(response.status) if response.status in _REFUSALS else ABANDONED
            retry_after = _retry_after(response)
            self.free_host(job, outcome, retry_after)
            job.is_throttled = job.steps_aside = False  # The job itself was not refused.
        return True

    def free_host(self, job: Job, outcome: Outcome, retry_after: float | None = None) -> float:
        """Tell the host's pace how the request went, and let the next one in."""
        pace, job.pace, now = job.pace, None, time.monotonic()
        assert pace is not None
        response = job.response
        answered = max(now - response.waited, job.booked_at) if response else now
        is_page = job.consumer.is_page and response is not None and response.status < 300
        pace.finish(job.booked_at, answered, outcome, retry_after, job.hop.url, is_page=is_page)
        if retry_after is not None:
            pace.pause(now + retry_after)
        if response is not None and outcome != ABANDONED and response.status in _REFUSALS:
            job.is_throttled = response.status == 429 or pace.is_throttling(now)
            job.steps_aside = job.is_throttled and pace.is_probing and job.refusals >= PROMPT_TRIES
        if retry_after is not None or job.is_throttled:
            self._engine.dispatcher.watch_host(pace)
        nudge(pace, now)
        return now

    def _status_error(self, job: Job, status: int) -> FetchError:
        error = status_error(status)
        if status in _BLOCKS and job.session is not None and job.session.retired:
            error.retryable = True
        return error

    def _redirect(self, job: Job, response: Response) -> None:
        hop, status = job.hop, response.status
        target = urls.resolve(response.url, response.headers["location"])
        if target is None:
            message = "redirected to something that is not a web address"
            raise FetchError(message, cause="bad redirect", retryable=False, status=status)
        job.redirects += 1
        if job.redirects > job.consumer.most_redirects:
            message = f"more than {job.consumer.most_redirects} redirects"
            raise FetchError(message, cause="redirect loop", retryable=False, status=status)
        self._check_scope(job, target)
        if status not in _MOVED:
            job.detours += (hop.url,)
        job.hop = following = replace(hop, url=target)
        if (status == 303 and hop.method != "HEAD") or (status < 303 and hop.method == "POST"):
            following.method, following.payload = "GET", None
        if hop.headers:
            following.headers = {
                name: value
                for name, value in self._headers_for(job, hop.url, target, hop.headers).items()
                if following.payload is not None or not name.startswith("content-")
            }
        job.cached, job.asks_cache, job.final_key = None, self.uses_cache(job), None

    def _check_scope(self, job: Job, target: str) -> None:
        if job.request.is_link and (
            reason := self._plan.scope.objection(target, job.root) or trap_in(target)
        ):
            raise Skip("redirected out of scope" if reason == OUT_OF_SCOPE else reason)

    async def _check_target(self, job: Job, url: str) -> None:
        """For a fetcher that follows redirects itself."""
        self._check_scope(job, url)
        await self._engine.robots.check(url, job)

    async def _arrive(self, job: Job, response: Response) -> None:
        """Deal with a page whose URL is not the one that was asked for."""
        request, final_url = job.request, response.url
        if request.root is None:
            job.root = root_after_redirect(request.url, final_url)
            if not self._plan.scope.contains(final_url, job.root):
                self._engine.links.report_departure(request.url, final_url)
        key = urls.unique_key(final_url)
        has_own_key = request.unique_key != urls.unique_key(request.url)
        job.final_key = key
        if key == request.unique_key or has_own_key or job.lease is None:
            return
        final = replace(
            request, url=final_url, unique_key=key, root=job.root, headers=job.hop.headers
        )
        if job.lease.memo and decode_memo(job.lease.memo).url in job.detours:
            # As in an outage, its record stays. Where it points is a page of its own.
            is_near = site_of(final_url) == site_of(request.url)
            raise Skip(AWAY, writes=Writes(links=[final] if is_near else []))
        frontier, max_depth = self._engine.frontier, self._plan.max_depth
        known_depth = frontier.seen.get(key, math.inf)
        if not await frontier.ledger.claim(job.lease, final):
            # This is a shorter way to the page, so its links may be within the limit after all.
            if max_depth and request.depth < min(max_depth, known_depth) and response.has_body:
                raise Skip(DUPLICATE, writes=await job.consumer.links_of(job, response))
            raise Skip(DUPLICATE)
        if max_depth:
            frontier.seen[key] = request.depth = int(min(request.depth, known_depth))
        frontier.note_hosts(filter(None, [frontier.ledger.any_host]))


def _may_share_secrets(source: str, target: str) -> bool:
    """True within an origin, and on its usual upgrade to https."""
    start, end = urls.origin(source), urls.origin(target)
    return start == end or (
        end == f"https{start[4:]}" and urls.host_and_port(source).endswith(":80")
    )


def _retry_after(response: Response) -> float | None:
    headers = response.headers
    return parse_retry_after(headers.get("retry-after"), time.time(), headers.get("date"))
