"""The public face of the engine."""

from skitter.crawler.calls import fetch, fetch_many, stream
from skitter.crawler.crawler import Crawler
from skitter.crawler.runs import Run, list_runs, open_run
from skitter.crawler.streams import Result

__all__ = ["Crawler", "Result", "Run", "fetch", "fetch_many", "list_runs", "open_run", "stream"]
