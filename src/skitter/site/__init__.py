"""Pages as records: the handler behind `skitter crawl`, for anyone to use."""

from skitter.site.records import DEFAULT_FIELDS, FIELDS, PageReader
from skitter.site.router import PageRouter

__all__ = ["DEFAULT_FIELDS", "FIELDS", "PageReader", "PageRouter"]
