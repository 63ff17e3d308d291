"""skitter turns websites into clean Markdown and structured records."""

import logging

from skitter.concurrency import (
    ConcurrencyOptions,
    ConcurrencySystem,
    CpuLoadSignal,
    EventLoopLoadSignal,
    Governor,
    LoadSignal,
    LoadSignalContext,
    LoadSignalInfo,
    LoadSignalOptions,
    LoadSnapshot,
    MemoryLoadSignal,
    SnapshotStore,
    StorageBackendLoadSignal,
    SystemInfo,
)
from skitter.content import Chunk, ContentOptions, Node, Page, Relevance, Schema, Submission, Table
from skitter.crawler import Crawler, Result, Run, fetch, fetch_many, list_runs, open_run, stream
from skitter.crawler.workers import run_workers
from skitter.engine.monitor import HostSnapshot, Snapshot, Statistics
from skitter.engine.plan import FetchOptions
from skitter.engine.settle import Retry
from skitter.errors import (
    BlockedError,
    ContentError,
    CrawlInUseError,
    FetchError,
    InvalidUrlError,
    MemoryPressureError,
    MissingExtraError,
    NonRetryableError,
    OutputError,
    RequestError,
    RequestValidationError,
    SkitterError,
    StorageError,
)
from skitter.fetching.adaptive import Adaptive
from skitter.fetching.browser import Browser
from skitter.fetching.cache import Cache
from skitter.fetching.fetcher import Fetcher
from skitter.fetching.guard import EgressGuard
from skitter.fetching.http import Http
from skitter.fetching.llm import LlmExtractor, LlmResult
from skitter.fetching.sessions import Session, Sessions
from skitter.politeness import Politeness
from skitter.rendering import Click, InfiniteScroll, Press, Render, Scroll, Type, Wait
from skitter.request import Request
from skitter.response import Response
from skitter.routing.context import Context
from skitter.routing.loaders import RequestList, SitemapLoader
from skitter.routing.router import Route, Router
from skitter.site import PageReader, PageRouter
from skitter.storage.contract import (
    AddedRequests,
    DatasetBackend,
    DatasetPage,
    KeyPage,
    KeyValueStoreBackend,
    ProcessedRequest,
    RequestQueueBackend,
    StorageBackend,
    StorageMetadata,
    StoredValue,
)
from skitter.storage.frontends import Dataset, KeyValueStore, parse_value, serialize_value
from skitter.storage.ledger import Failure
from skitter.storage.queue import RequestQueue
from skitter.storage.sql.backend import MemoryStorage, PostgresStorage, SqliteStorage

__version__ = "0.1.0"

logging.getLogger(__name__).addHandler(logging.NullHandler())

__all__ = [
    "Adaptive",
    "AddedRequests",
    "BlockedError",
    "Browser",
    "Cache",
    "Chunk",
    "Click",
    "ConcurrencyOptions",
    "ConcurrencySystem",
    "ContentError",
    "ContentOptions",
    "Context",
    "CpuLoadSignal",
    "CrawlInUseError",
    "Crawler",
    "Dataset",
    "DatasetBackend",
    "DatasetPage",
    "EgressGuard",
    "EventLoopLoadSignal",
    "Failure",
    "FetchError",
    "FetchOptions",
    "Fetcher",
    "Governor",
    "HostSnapshot",
    "Http",
    "InfiniteScroll",
    "InvalidUrlError",
    "KeyPage",
    "KeyValueStore",
    "KeyValueStoreBackend",
    "LlmExtractor",
    "LlmResult",
    "LoadSignal",
    "LoadSignalContext",
    "LoadSignalInfo",
    "LoadSignalOptions",
    "LoadSnapshot",
    "MemoryLoadSignal",
    "MemoryPressureError",
    "MemoryStorage",
    "MissingExtraError",
    "Node",
    "NonRetryableError",
    "OutputError",
    "Page",
    "PageReader",
    "PageRouter",
    "Politeness",
    "PostgresStorage",
    "Press",
    "ProcessedRequest",
    "Relevance",
    "Render",
    "Request",
    "RequestError",
    "RequestList",
    "RequestQueue",
    "RequestQueueBackend",
    "RequestValidationError",
    "Response",
    "Result",
    "Retry",
    "Route",
    "Router",
    "Run",
    "Schema",
    "Scroll",
    "Session",
    "Sessions",
    "SitemapLoader",
    "SkitterError",
    "Snapshot",
    "SnapshotStore",
    "SqliteStorage",
    "Statistics",
    "StorageBackend",
    "StorageBackendLoadSignal",
    "StorageError",
    "StorageMetadata",
    "StoredValue",
    "Submission",
    "SystemInfo",
    "Table",
    "Type",
    "Wait",
    "fetch",
    "fetch_many",
    "list_runs",
    "open_run",
    "parse_value",
    "run_workers",
    "serialize_value",
    "stream",
]
