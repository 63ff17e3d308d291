"""`skitter serve` and `skitter mcp`. The service is imported only when one of them runs."""

import functools
import gc
import ipaddress
import os
import secrets
import signal
import socket
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from skitter.cli import process
from skitter.cli.arguments import Option
from skitter.cli.options import Storage
from skitter.extras import needs_extra
from skitter.service.settings import OPERATOR, Limits, Settings, parse_callers
from skitter.storage.sql.backend import DEFAULT_FOLDER, MemoryStorage, open_storage

AllowNetwork = Annotated[
    list[str] | None,
    Option(metavar="CIDR", help="Let callers reach this private range. Repeatable."),
]


_each = functools.partial(Option, section="Limits for each caller")
_all = functools.partial(Option, section="Limits for all")


@dataclass
class Ceilings:
    rate: Annotated[float, _each("Requests a second.")] = Limits.rate
    daily_pages: Annotated[int, _each("Credits: pages a day.")] = Limits.daily_pages
    jobs_per_caller: Annotated[int, _each("Jobs at once.")] = Limits.jobs_per_caller
    result_bytes: Annotated[int, _each("Stored results of jobs.")] = Limits.result_bytes
    artifact_bytes: Annotated[int, _each("Stored screenshots and PDFs.")] = Limits.artifact_bytes
    max_requests: Annotated[int, _all("Requests being answered.")] = Limits.max_requests
    max_jobs: Annotated[int, _all("Jobs at once.")] = Limits.max_jobs
    max_body_bytes: Annotated[int, _all("A request's body.")] = Limits.max_body_bytes
    max_page_bytes: Annotated[int, _all("A page, unpacked.")] = Limits.max_page_bytes
    max_pages: Annotated[int, _all("Pages in a job or map.")] = Limits.max_pages
    max_depth: Annotated[int, _all("Links followed in a row.")] = Limits.max_depth
    max_timeout: Annotated[float, _all("A page or map.", "SECONDS")] = Limits.max_timeout
    job_timeout: Annotated[float, _all("A whole job.", "SECONDS")] = Limits.job_timeout
    keep_results: Annotated[float, _all("Until results expire.", "SECONDS")] = Limits.keep_results
    drain_timeout: Annotated[float, _all("For shutting down.", "SECONDS")] = Limits.drain_timeout


def serve(
    ceilings: Ceilings,
    host: Annotated[
        str, Option(metavar="HOST", help="Any but loopback needs SKITTER_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(least=0, most=65535, help="0 picks one.")] = 3002,
    allow_network: AllowNetwork = None,
    storage: Storage = DEFAULT_FOLDER,
    public_url: Annotated[
        str | None, Option(metavar="URL", help="For links in answers, behind a proxy.")
    ] = None,
    max_concurrency: Annotated[int | None, _all("Fetches at once.")] = None,
    max_per_host: Annotated[int, _all("Fetches at once from one host.")] = 8,
) -> None:
    """Serve Firecrawl's v2 API, MCP and a dashboard.

    SKITTER_TOKEN is the operator's token. SKITTER_CALLERS adds others: name=token,name=token.
    """
    # Taken out, so that no browser or other child inherits them.
    configured = os.environ.pop("SKITTER_TOKEN", "").strip()
    callers = os.environ.pop("SKITTER_CALLERS", "")
    with process.checking_usage():
        family, address = _address(host, port)
        if not configured and not ipaddress.ip_address(address[0]).is_loopback:
            raise ValueError(f"--host {host} is open to other machines: set SKITTER_TOKEN")
        settings = Settings(
            tokens={OPERATOR: configured or secrets.token_urlsafe(24), **parse_callers(callers)},
            limits=Limits(**asdict(ceilings)),
            allow_networks=allow_network or (),
            public_url=public_url,
            max_concurrency=max_concurrency,
            max_per_host=max_per_host,
        )
        with needs_extra("server", "skitter serve"):
            from skitter.service import core, log, server
        service = core.Service(settings, open_storage(storage))
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        process.fail(f"cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}")

    def announce() -> None:
        gc.freeze()  # The routes and schemas stay, so collections need not look at them.
        # Unlike a crawl, each call leaves cycles behind, so older generations must come up often.
        gc.set_threshold(20_000, 2, 2)
        shown = f"[{host}]" if ":" in host else host
        if not configured:
            process.say(f"Token: {settings.tokens[OPERATOR]} (set SKITTER_TOKEN to keep one)")
        process.say(f"Listening on http://{shown}:{listener.getsockname()[1]}")

    async def run() -> int:
        await server.serve(service, listener, announce)
        return 0

    log.log_to_standard_error(settings.tokens.values())
    process.run(run)


def _address(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ValueError(f"--host {host!r} is not an address of this machine") from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, address


def mcp(allow_network: AllowNetwork = None) -> None:
    """Serve the MCP tools fetch, map and crawl on standard input and output."""
    with process.checking_usage():
        with needs_extra("server", "skitter mcp"):
            from skitter.service import core, log, tools
        tokens = {OPERATOR: secrets.token_urlsafe()}
        settings = Settings(tokens=tokens, allow_networks=allow_network or (), cache_bytes=64 << 20)
        service = core.Service(settings, MemoryStorage())

    async def run() -> int:
        # There is nothing to save, and a cancellation would wait for the next line of input.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        await tools.serve_standard_streams(service)
        return 0

    log.log_to_standard_error(())
    process.run(run)
