"""The routes of Firecrawl's v2 API, and our additions to it."""

from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from skitter.service import replies, wire
from skitter.service.books import JobRecord
from skitter.service.callers import DAY, Caller, today
from skitter.service.core import Service
from skitter.service.orders import JobBody, drop_invalid_urls
from skitter.service.refusals import invalid
from skitter.service.results import timestamp

Skip = Annotated[int, Query(ge=0, le=2**53, description="How many to pass over.")]
Limit = Annotated[int | None, Query(ge=1, le=2**53, description="The most to return.")]
IdempotencyKey = Annotated[str | None, Header(alias="x-idempotency-key")]
_ENDINGS = {"image/png": "png", "application/pdf": "pdf"}
_NDJSON = "application/x-ndjson"


def as_json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["caller"]
    return caller


def _base_url(service: Service, request: Request) -> str:
    return service.settings.public_url or str(request.base_url).rstrip("/")


async def _scrape(service: Service, body: wire.Scrape, request: Request) -> Response:
    base_url = _base_url(service, request) if body.formats or body.actions else ""  # For artifacts.
    document = await service.calls.scrape(caller_of(request), body, base_url)
    return as_json({"success": True, "data": document})


def with_short_cut(app: FastAPI, service: Service) -> ASGIApp:
    """Take scrapes past the framework's layers, which cost a tenth of their time."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] != "/v2/scrape" or scope["method"] != "POST":
            await app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            body = wire.Scrape.model_validate_json(await request.body())
        except ValidationError as error:
            raise invalid(error.errors()) from None
        await (await _scrape(service, body, request))(scope, receive, send)

    return route


def add_calls(app: FastAPI, service: Service) -> None:
    @app.post("/v2/scrape", response_model=replies.Scraped)
    async def scrape(body: wire.Scrape, request: Request) -> Response:
        """Fetch one page."""
        return await _scrape(service, body, request)

    @app.post("/v2/map", response_model=replies.Mapped)
    async def map_site(body: wire.Map, request: Request) -> Response:
        """List a site's URLs, from its sitemaps and links."""
        return as_json(await service.calls.map(caller_of(request), body))

    @app.get("/v2/artifacts/{id}", response_class=Response, responses=_content(*_ENDINGS))
    async def artifact(id: str, request: Request) -> Response:
        """Download a screenshot or a PDF."""
        stored = await service.artifacts.get(caller_of(request).name, id)
        name = f"{id}.{_ENDINGS[stored.content_type]}"
        headers = {"content-disposition": f'attachment; filename="{name}"'}
        return Response(stored.value, 200, headers, stored.content_type)


def add_team(app: FastAPI, service: Service) -> None:
    @app.get("/v2/team/credit-usage", response_model=replies.CreditUsage)
    async def credit_usage(request: Request) -> Response:
        """The pages that the caller may still fetch today."""
        caller = caller_of(request)
        await service.books.settle_credits([caller])
        usage: replies.Credits = {
            "remainingCredits": caller.credits,
            "planCredits": service.limits.daily_pages,
            "billingPeriodStart": timestamp(today() * DAY),
            "billingPeriodEnd": timestamp((today() + 1) * DAY),
        }
        return as_json({"success": True, "data": usage})

    @app.get("/v2/team/webhook-secret")
    async def webhook_secret(request: Request) -> Response:
        """The key with which the caller's webhooks are signed."""
        return as_json({"success": True, "secret": caller_of(request).webhook_secret})


def add_jobs(app: FastAPI, service: Service) -> None:
    async def start(body: JobBody, request: Request, key: str | None) -> dict[str, Any]:
        base_url = _base_url(service, request)
        job = await service.jobs.start(caller_of(request), body, base_url, key)
        return {"success": True, "id": job.id, "url": base_url + job.path}

    @app.post("/v2/crawl", response_model=replies.Started)
    async def crawl(body: wire.Crawl, request: Request, key: IdempotencyKey = None) -> Response:
        """Start a crawl."""
        return as_json(await start(body, request, key))

    @app.post("/v2/batch/scrape", response_model=replies.Started)
    async def batch(body: wire.Batch, request: Request, key: IdempotencyKey = None) -> Response:
        """Start fetching a list of URLs."""
        invalid = drop_invalid_urls(body)
        return as_json(await start(body, request, key) | {"invalidURLs": invalid})

    @app.get("/v2/crawl/active")
    async def active_crawls(request: Request) -> Response:
        """The caller's crawls that are running."""
        name = caller_of(request).name
        crawls = [
            {"id": job.id, "teamId": name, "url": job.url}
            for job in await service.books.open_jobs()
            if (job.owner, job.kind, job.status) == (name, "crawl", "scraping")
        ]
        return as_json({"success": True, "crawls": crawls})

    for prefix in ("/v2/crawl", "/v2/batch/scrape"):
        _add_job(app, service, prefix + "/{id}")


def _add_job(app: FastAPI, service: Service, path: str) -> None:
    async def find(request: Request, job_id: str) -> tuple[JobRecord, str]:
        return await service.jobs.find(caller_of(request), job_id), _base_url(service, request)

    @app.get(path, response_model=replies.Results)
    async def status(id: str, request: Request, skip: Skip = 0, limit: Limit = None) -> Response:
        """A job's progress and documents. `next` leads to more of them."""
        job, base_url = await find(request, id)
        page = await service.results.page(job, skip, limit, base_url)
        return Response(page, media_type="application/json")

    @app.get(f"{path}/errors", response_model=replies.Errors)
    async def errors(id: str, request: Request, skip: Skip = 0) -> Response:
        """The pages that failed, and those that robots.txt forbids."""
        job, base_url = await find(request, id)
        return as_json(await service.results.errors(job, skip, base_url))

    @app.get(f"{path}/stream", response_class=Response, responses=_content(_NDJSON))
    async def stream(id: str, request: Request, skip: Skip = 0) -> Response:
        """A line for each document as it arrives, and the job's status as the last."""
        job, base_url = await find(request, id)
        lines = service.results.lines(job, skip, base_url, lambda: service.is_draining)
        return StreamingResponse(lines, media_type=_NDJSON)

    @app.delete(path, response_model=replies.Cancelled)
    async def cancel(id: str, request: Request) -> Response:
        """Stop a job. Its documents so far stay."""
        await service.jobs.cancel((await find(request, id))[0])
        return as_json({"success": True, "status": "cancelled"})


def _content(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {} for media_type in media_types}}}
