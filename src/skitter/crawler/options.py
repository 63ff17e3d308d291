"""The options of a crawler and of its calls."""

import inspect
import os
from collections.abc import Callable, Sequence
from typing import TypedDict

from skitter import urls
from skitter.checks import check_count
from skitter.concurrency import Governor
from skitter.engine.handlers import ErrorHandler
from skitter.engine.monitor import Snapshot
from skitter.engine.plan import FetchOptions, Plan, TaskLoopOptions
from skitter.engine.settle import Retry
from skitter.fetching.cache import Cache, CacheMode
from skitter.fetching.fetcher import Fetcher
from skitter.fetching.guard import EgressGuard
from skitter.fetching.sessions import Sessions
from skitter.politeness import Politeness
from skitter.request import Request, as_request
from skitter.routing.patterns import Patterns
from skitter.routing.scope import Filters, Scope, ScopeName, site_of
from skitter.storage.contract import StorageBackend


class CrawlerOptions(TypedDict, total=False):
    """A crawler closes only the collaborators that it built itself."""

    fetcher: Fetcher | None
    #: A backend, a path or a PostgreSQL URL. The default is `.skitter/` in the working folder.
    storage: StorageBackend | str | os.PathLike[str] | None
    concurrency_system: Governor | None
    min_concurrency: int | None
    max_concurrency: int | None
    max_requests_per_minute: float | None
    politeness: Politeness | None
    retry: Retry | None
    cache: Cache | CacheMode | None
    sessions: Sessions | None
    #: By default, hosts that the user did not name are guarded. A given guard checks every host.
    guard: EgressGuard | None
    error_handler: ErrorHandler | None
    failed_request_handler: ErrorHandler | None
    task_loop_options: TaskLoopOptions | None


class CallOptions(TypedDict, total=False):
    options: FetchOptions | Sequence[FetchOptions] | None
    #: Replaces the crawler's sessions for this call.
    sessions: Sessions | None
    on_progress: Callable[[Snapshot], object] | None


class CrawlOptions(CallOptions, total=False):
    """For calls that follow links."""

    scope: ScopeName | None
    include: Patterns
    exclude: Patterns
    max_pages: int | None
    max_depth: int | None
    #: Also queue the pages that each start URL's site lists in its sitemaps, at depth 1.
    sitemaps: bool
    #: Called with the URL and the reason for each link or request that is passed over.
    on_skip: Callable[[str, str], object] | None


def check_names(given: object, known: type, what: str) -> None:
    assert isinstance(given, dict)
    if unknown := sorted(given.keys() - known.__optional_keys__):  # type: ignore[attr-defined]
        raise TypeError(f"{what} got an unknown option: {', '.join(unknown)}")


def check_type(name: str, value: object, kind: type) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {value!r}")


def make_plan(call: CrawlOptions, task_loop: TaskLoopOptions) -> Plan:
    check_count("max_pages", call.get("max_pages"))
    check_count("max_depth", call.get("max_depth"), least=0)
    check_type("sessions", call.get("sessions"), Sessions)
    for name, observer in (
        ("on_progress", call.get("on_progress")),
        ("on_skip", call.get("on_skip")),
    ):
        if observer is not None and (
            not callable(observer) or inspect.iscoroutinefunction(observer)
        ):
            raise TypeError(f"{name} must be a plain function, not {observer!r}")
    plan = Plan(
        scope=Scope(call.get("scope"), Filters(call.get("include"), call.get("exclude"))),
        max_pages=call.get("max_pages"),
        max_depth=call.get("max_depth"),
        sitemaps=call.get("sitemaps", False),
        task_loop=task_loop,
        on_progress=call.get("on_progress"),
        on_skip=call.get("on_skip"),
    )
    if (options := call.get("options")) is not None:
        plan.options = list(options) if isinstance(options, list | tuple) else [options]  # type: ignore[list-item]
        for each in plan.options:
            check_type("options", each, FetchOptions)
    return plan


def start_request(plan: Plan, given: str | Request) -> Request:
    """Credentials in a start URL serve its whole origin, and stay out of storage."""
    request = as_request(given)
    if isinstance(given, str) and request.headers:
        origin = urls.origin(request.url)
        plan.credentials[origin] = basic = request.headers["authorization"]
        if origin.startswith("http:") and urls.host_and_port(request.url).endswith(":80"):
            plan.credentials.setdefault(f"https{origin[4:]}", basic)
        request.headers = None
    if plan.scope.name is not None:
        plan.scope.add_start(request.url)
    return request


def depth_group(plan: Plan) -> Callable[[Request], str] | None:
    """A depth limit needs exact depths. Sites that cannot lead to each other keep their own."""
    if plan.max_depth is None or plan.max_depth < 2:
        return None  # Depths 0 and 1 cannot be wrong.
    if plan.scope.name in ("domain", "all"):
        return lambda request: plan.scope.area_of(request.root or request.url)
    return lambda request: site_of(request.root or request.url)
