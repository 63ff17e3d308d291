"""One attempt at a job, from fetching to settling it as done, to be retried, or failed."""

import asyncio
import logging
import math
import time
from typing import TYPE_CHECKING

from skitter import urls
from skitter.engine.job import Job
from skitter.engine.settle import HAS_RECORD, Skip, StalledError, as_request_error, decide, one_line
from skitter.errors import RequestError, StorageError
from skitter.storage.ledger import Failure, State

if TYPE_CHECKING:
    from skitter.engine.loop import Engine

logger = logging.getLogger("skitter")

_KEPT_ERRORS = 10


async def attempt(engine: "Engine", job: Job) -> None:
    """Fetch one hop and, if that gave the page, handle it. The job ends settled or waiting."""
    try:
        settlement = job.settlement(State.DONE)
        try:
            if (response := await engine.visitor.visit(job)) is None:
                job.resume_at = 0
                return
            await job.consumer.succeed(job, response, settlement)
        except StorageError:
            raise
        except (Exception, asyncio.CancelledError) as error:
            await _settle_trouble(engine, job, own_error(job, error))
        else:
            job.is_handled = job.consumer.is_page
            try:
                # First, so that the page's links are fetched with the cookies that its tab holds.
                await _release(job)
            finally:
                engine.settle(job, settlement)
    finally:
        await _release(job)


async def _release(job: Job) -> None:
    job.deadline = math.inf
    response, job.response = job.response, None
    if response is not None and response.release is not None:
        await response.release()


def own_error(job: Job, error: BaseException) -> Exception:
    """The job's own trouble. A cancellation from outside is raised again."""
    job.deadline = math.inf
    task = asyncio.current_task()
    assert task is not None
    is_overdue, job.is_overdue = job.is_overdue, False
    if is_overdue:
        task.uncancel()
    if task.cancelling():
        raise asyncio.CancelledError from None
    if is_overdue:
        return RequestError("the handler ran out of time", cause="handler timeout")
    return error if isinstance(error, Exception) else as_request_error(error)


async def _settle_trouble(engine: "Engine", job: Job, trouble: Exception) -> None:
    consumer, request, lease = job.consumer, job.request, job.lease
    if isinstance(trouble, Skip):
        if trouble.reason in HAS_RECORD or not consumer.must_answer(job):
            settlement = job.settlement(State.SKIPPED)
            settlement.writes = trouble.writes
            consumer.skip(job, trouble.reason, settlement)
            if consumer.is_page:
                engine.skip(request.url, trouble.reason)
            engine.settle(job, settlement)
            return
        trouble = RequestError(str(trouble), cause=trouble.reason, retryable=False)
    if isinstance(trouble, StalledError) and consumer.is_resumable:
        engine.shelve(job)
        return
    error = as_request_error(trouble)
    is_throttled, job.is_throttled = job.is_throttled, False
    job.refusals += is_throttled
    refusals = job.refusals if is_throttled else 0
    pause = decide(error, request.retry_count, refusals, engine.parts.retry)
    if is_throttled:
        engine.frontier.counts["throttled"] += 1
    else:
        pause = await _retry_or_fail(engine, job, error, pause)
    if pause is not None:
        if not job.redirects and lease is not None:
            job.session = None
        job.resume_at = 0 if job.steps_aside else time.monotonic() + pause


async def _retry_or_fail(
    engine: "Engine", job: Job, error: RequestError, pause: float | None
) -> float | None:
    request = job.request
    message = urls.redact(one_line(error))
    request.errors = (*request.errors[1 - _KEPT_ERRORS :], message)
    if pause is not None:
        request.retry_count += 1
        engine.frontier.counts["retries"] += job.consumer.is_page
        logger.debug("%s will be retried: %s", request.url, message)
        settlement = job.settlement(State.LEASED)
        await job.consumer.retry(job, error, settlement)
        if error.retryable:
            engine.settle(job, settlement)
            return pause
    settlement = job.settlement(State.FAILED)
    settlement.failure = Failure(
        request=request,
        cause=error.cause,
        message=message,
        status=error.status,
        temporary=error.retryable or error.is_temporary,
    )
    if job.consumer.is_page:
        # A handler's own exception needs its traceback, and attention.
        bug = error.__cause__ if type(error) is RequestError else None
        level = logging.WARNING if bug else logging.INFO
        logger.log(level, "%s failed: %s", request.url, message, exc_info=bug)
    await job.consumer.fail(job, error, settlement)
    engine.settle(job, settlement)
    return None
