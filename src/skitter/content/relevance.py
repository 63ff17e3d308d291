"""Scores for links, so that a crawl can take the most promising first."""

from urllib.parse import unquote

from skitter import urls
from skitter.content.bm25 import Query
from skitter.content.chunks import without_addresses
from skitter.content.page import Page

# The usual number of words in each. A link's own words say most about where it leads.
_ANCHOR_WORDS, _URL_WORDS, _PAGE_WORDS = 6, 6, 1000
_ANCHOR_SHARE, _URL_SHARE, _PAGE_SHARE = 0.5, 0.3, 0.2
_ONE_MENTION = 0.5  # about what a short text scores that has each word of the query once


class Relevance:
    """Rates pages and links against a query, from 0 to 1. Scores compare across pages."""

    def __init__(self, query: str) -> None:
        self.query = query
        self._query = Query(query)

    def score_page(self, page: Page) -> float:
        text = f"{page.title or ''}\n{without_addresses(page.markdown)}"
        return self._query.match(text, _PAGE_WORDS)

    def score_links(self, page: Page) -> dict[str, float]:
        """A score for each of `page.links`, from its text, its URL and the page that it is on."""
        by_text: dict[str, float] = {}
        for url, text in dict.fromkeys(page.anchors()):
            by_text[url] = max(by_text.get(url, 0), self._short(text, _ANCHOR_WORDS))
        inherited = _PAGE_SHARE * self.score_page(page) if by_text else 0
        return {
            url: inherited
            + _ANCHOR_SHARE * score
            + _URL_SHARE * self._short(unquote(urls.target(url)), _URL_WORDS)
            for url, score in by_text.items()
        }

    def _short(self, text: str, usual_length: int) -> float:
        return min(self._query.match(text, usual_length) / _ONE_MENTION, 1)
