"""From a page's hrefs to the URLs that are new to a crawl.

Most links on a site repeat, so what has been resolved, rejected or enqueued is remembered.
These memories only save work: forgetting them changes no result.
"""

import math
from collections.abc import Callable, Iterable, Iterator

from skitter import urls
from skitter.content import Page, Relevance
from skitter.request import Request
from skitter.routing.patterns import Pattern
from skitter.routing.scope import OUT_OF_SCOPE, STRATEGIES, Filters, Scope, trap_in

REMEMBERED = 40_000
_FROM_ORIGIN = ("/", "http://", "https://")
_UNUSABLE = ("", "")
#: What a skim costs, and what it saves if the page need not be parsed after it.
_SKIM_COST, _SKIM_GAIN = 1, 3
#: The most that skims may be in credit. In debt, a page that is not skimmed pays a little back.
_SKIM_MARGIN, _SKIM_REPAYMENT = 32, 0.05
#: A whole point of score outweighs a hundred minutes of waiting.
_PRIORITY_PER_SCORE = 100

#: Ranks links, the best highest: by their relevance to a query, or by a function of the URL.
Scorer = Relevance | Callable[[str], float]


def prioritise(links: list[Request], page: Page, scorer: Scorer) -> None:
    scores = scorer.score_links(page) if links and isinstance(scorer, Relevance) else {}
    for link in links:
        score = scores.get(link.url, 0) if isinstance(scorer, Relevance) else scorer(link.url)
        if not math.isfinite(score):
            raise ValueError(f"a scorer must return a finite number, not {score!r}")
        link.priority = score * _PRIORITY_PER_SCORE


class Rules:
    """The conditions of one kind of `enqueue_links` call, with the URLs that failed them."""

    __slots__ = ("area", "area_of", "filters", "foreign", "rejected", "root")

    def __init__(self, root: str, strategy: str, area: str, filters: Filters) -> None:
        self.root = root
        self.area_of = STRATEGIES[strategy]
        self.area = area
        self.filters = filters
        self.rejected: set[str] = set()
        #: Origins, with their slash, of which no URL passes.
        self.foreign: set[str] = set()


class LinkFinder:
    def __init__(
        self,
        scope: Scope,
        max_depth: int | None,
        seen: dict[str, int],
        skip: Callable[[str, str], None],
        notify: Callable[[str], None],
        *,
        reports_skips: bool,
    ) -> None:
        """`seen` has the depth of each unique key that is known to be queued.

        Unless it `reports_skips` one by one, it does no work just to tell `skip` the exact links.
        """
        self._reports_skips = reports_skips
        self._skim_credit: float = _SKIM_MARGIN
        self._notify = notify
        self.scope = scope
        self.max_depth = max_depth
        self.skip = skip
        self._seen = seen
        self._resolved: dict[str, dict[str, tuple[str, str]]] = {}
        self._rules: dict[object, Rules] = {}
        self._too_deep: set[str] = set()
        self._remembered = 0

    def rules(
        self,
        root: str,
        anchor: str,
        strategy: str | None,
        include: tuple[Pattern, ...] = (),
        exclude: tuple[Pattern, ...] = (),
    ) -> Rules:
        strategy = strategy or ("same-hostname" if self.scope.name is None else "all")
        area = STRATEGIES[strategy](anchor)
        key = (root, strategy, area, include, exclude)
        if (rules := self._rules.get(key)) is None:
            rules = self._rules[key] = Rules(root, strategy, area, Filters(include, exclude))
            self._remembered += 10
        return rules

    def requests_from(
        self,
        page: Page,
        parent: Request,
        root: str,
        selector: str | None = None,
        rules: Rules | None = None,
        *,
        only_new: bool = True,
    ) -> Iterator[Request]:
        """A request for each of the page's links that passes every condition."""
        if self.max_depth == 0 and not self._reports_skips:
            return iter(())
        rules = rules or self.rules(root, parent.url, None)
        if parent.root is None and rules.area_of(page.url) != rules.area:
            self.report_departure(parent.url, page.url)
        depth = parent.depth + 1
        if selector is None and only_new and self._adds_nothing(page, depth, rules):
            return iter(())
        hrefs = urls.distinct_targets(page.hrefs(selector))
        found = self._resolve(hrefs, page.base_url, page.encoding, rules)
        return self.select(found, depth, page.url, rules, only_new=only_new)

    def _adds_nothing(self, page: Page, depth: int, rules: Rules) -> bool:
        """Most pages lead only to known ones, which a skim can show without their being parsed."""
        if self._reports_skips or self._skim_credit < 0:
            self._skim_credit += _SKIM_REPAYMENT
            return False
        self._skim_credit = min(self._skim_credit + _SKIM_GAIN - _SKIM_COST, _SKIM_MARGIN)
        if (hrefs := page._skim(self._regret_skim)) is None:
            return False
        found = self._resolve(hrefs, page.url, None, rules)
        return next(self.select(found, depth, page.url, rules), None) is None

    def _regret_skim(self) -> None:
        self._skim_credit -= _SKIM_GAIN

    def report_departure(self, start: str, loaded: str) -> None:
        if self.max_depth != 0:
            self._notify(
                f"{start} redirects out of its scope, so the links there are not followed. "
                f"Start from {loaded} to crawl that."
            )

    def _resolve(
        self, hrefs: Iterable[str], base: str, encoding: str | None, rules: Rules
    ) -> list[tuple[str, str]]:
        """The URL and unique key of each usable href."""
        if self._remembered > REMEMBERED:
            self._remembered = 0
            for memory in (self._resolved, self._rules, self._too_deep):
                memory.clear()
        path = base.partition("?")[0].partition("#")[0]
        site = self._memory(path[: path.find("/", 8)])
        folder = self._memory(path[: path.rfind("/") + 1])

        def learn(href: str) -> tuple[str, str]:
            # Links that leave a site seldom repeat, but their origins do.
            if href[: href.find("/", 8) + 1] in rules.foreign:
                if (href := href.removesuffix("#")) not in rules.rejected:
                    rules.rejected.add(href)
                    self._remembered += 1
                    self.skip(href, OUT_OF_SCOPE)
                return _UNUSABLE
            self._remembered += 1
            if not (url := urls.resolve(base, href, encoding)):
                self.skip(href, "not a web link")
                site[href] = _UNUSABLE
                return _UNUSABLE
            link = (url, urls.unique_key(url))
            if "?" in href and not href.isascii():
                return link  # It depends on the page's encoding.
            if href.startswith(_FROM_ORIGIN):
                site[href] = link
            elif (href[:1].isalnum() or href[:1] in (".", "_")) and ":" not in href:
                # Any other, such as "?page=2" or "http:", can depend on more than the folder.
                folder[href] = link
            return link

        in_folder, in_site = folder.get, site.get
        return [
            link
            for href in hrefs
            if (link := in_folder(href) or in_site(href) or learn(href)) is not _UNUSABLE
        ]

    def _memory(self, prefix: str) -> dict[str, tuple[str, str]]:
        if (memory := self._resolved.get(prefix)) is None:
            memory = self._resolved[prefix] = {}
            self._remembered += 1
        return memory

    def select(
        self,
        links: Iterable[tuple[str, str]],
        depth: int,
        referrer: str,
        rules: Rules,
        *,
        only_new: bool = True,
    ) -> Iterator[Request]:
        """A request for each URL and unique key that passes every condition."""
        seen, rejected = self._seen if only_new else {}, rules.rejected
        beyond = depth + 1
        is_too_deep = self.max_depth is not None and depth > self.max_depth
        taken = set()
        for url, key in links:
            if seen.get(key, beyond) <= depth or url in rejected or key in taken:
                continue
            if reason := self._objection(url, rules):
                rejected.add(url)
            elif not is_too_deep:
                taken.add(key)
                yield Request(
                    url,
                    unique_key=key,
                    depth=depth,
                    referrer=referrer,
                    root=rules.root,
                    is_link=True,
                )
                continue
            elif key in self._too_deep or key in self._seen:
                continue
            else:
                reason = "too deep"
                self._too_deep.add(key)
            self._remembered += 1
            self.skip(url, reason)

    def _objection(self, url: str, rules: Rules) -> str | None:
        is_elsewhere = rules.area_of(url) != rules.area
        reason = OUT_OF_SCOPE if is_elsewhere else self.scope.objection(url, rules.root)
        if is_elsewhere or (reason and self.scope.excludes_origin(url, rules.root)):
            rules.foreign.add(f"{urls.origin(url)}/")
        return reason or rules.filters.objection(url) or trap_in(url)
