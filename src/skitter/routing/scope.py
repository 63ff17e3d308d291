"""Which discovered URLs belong to a crawl."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Literal, get_args

from skitter import urls
from skitter.checks import check_choice
from skitter.routing.patterns import Pattern, Patterns, as_patterns, compile_pattern

ScopeName = Literal["path", "host", "domain", "all"]
Strategy = Literal["same-hostname", "same-domain", "same-origin", "all"]

LONGEST_URL = 4096
MOST_REPEATS = 4
OUT_OF_SCOPE = "out of scope"
#: Further start URLs still have their own scope, but no longer widen the others'.
_MOST_SHARED_ROOTS = 100_000


def domain_of(url: str) -> str:
    """The registrable domain, or the host itself if it has none."""
    host = urls.hostname(url)
    return urls.registrable_domain(host) or host


def site_of(url: str) -> str:
    """Host and any unusual port: the same with "www." or without, over http or https."""
    return url[8 if url[4] == "s" else 7 : url.index("/", 8)].removeprefix("www.")


def _hostname_of(url: str) -> str:
    return urls.hostname(url).removeprefix("www.")


#: Two URLs pass a strategy if its function gives the same for both.
STRATEGIES: dict[str, Callable[[str], str]] = {
    "same-hostname": _hostname_of,
    "same-domain": domain_of,
    "same-origin": urls.origin,
    "all": lambda url: "",
}
_AREAS = {"path": site_of, "host": site_of, "domain": domain_of, "all": STRATEGIES["all"]}


def _path_of(url: str) -> str:
    return urls.target(url).partition("?")[0]


def root_after_redirect(start: str, loaded: str) -> str:
    """ "/guide" is a folder if it redirects to or below "/guide/"."""
    folder = f"{_path_of(start)}/"
    if site_of(start) == site_of(loaded) and _path_of(loaded).startswith(folder):
        return urls.origin(start) + folder
    return start


def trap_in(url: str) -> str | None:
    if len(url) > LONGEST_URL:
        return "URL too long"
    if url.count("/") > MOST_REPEATS + 2:
        segments = _path_of(url).strip("/").split("/")
        may_repeat = len(segments) - len(set(segments)) >= MOST_REPEATS
        if may_repeat and max(Counter(segments).values()) > MOST_REPEATS:
            return "repeating path"
    return None


class Filters:
    """Patterns of which a URL must match one, if there are any, and patterns that it must not."""

    def __init__(self, include: Patterns = None, exclude: Patterns = None) -> None:
        self.include: tuple[Pattern, ...] = as_patterns("include", include)
        self.exclude: tuple[Pattern, ...] = as_patterns("exclude", exclude)
        self._included = [compile_pattern(pattern) for pattern in self.include]
        self._excluded = [compile_pattern(pattern) for pattern in self.exclude]

    def objection(self, url: str) -> str | None:
        for test in self._excluded:
            if test(url):
                return "excluded"
        if self._included and not any(test(url) for test in self._included):
            return "not included"
        return None


class Scope:
    """A run's bounds: the surroundings of its start URLs, less what the filters reject.

    Each request carries the start URL from which it descends, its root, so the bounds hold for
    start URLs that arrive late and across a resume.
    """

    def __init__(self, name: ScopeName | None, filters: Filters) -> None:
        if name is not None:
            check_choice("scope", name, get_args(ScopeName))
        self.name = name
        self.filters = filters
        self.area_of = _AREAS[name or "all"]
        self._shared: set[str] = set()
        self._shared_areas: set[str] = set()
        self._last_root = self._area = self._folder = ""

    def add_start(self, url: str) -> None:
        """Let pages under any root link into this start URL's surroundings."""
        if len(self._shared) >= _MOST_SHARED_ROOTS:
            return
        path = _path_of(url)
        if self.name != "path":
            path = ""
        elif path.endswith(("/", ".html", ".htm")):
            path = path[: path.rindex("/") + 1]
        else:
            path += "/"  # Until it is fetched, only this much is sure to be in its scope.
        self.widen([self.area_of(url) + path])

    @property
    def places(self) -> set[str]:
        """What the start URLs have added, for another process to `widen` its scope by."""
        return self._shared

    def widen(self, places: Iterable[str]) -> None:
        for place in places:
            self._shared.add(place)
            self._shared_areas.add(place.partition("/")[0])

    def excludes_origin(self, url: str, root: str) -> bool:
        """Whether no URL of this origin is in scope."""
        area = self.area_of(url)
        return area != self.area_of(root) and area not in self._shared_areas

    def add_root(self, root: str) -> None:
        """The same for a start URL that has been fetched, so that its folder is known."""
        if self.name == "path":
            path = _path_of(root)
            self.add_start(urls.origin(root) + path[: path.rindex("/") + 1])

    def objection(self, url: str, root: str) -> str | None:
        if not self.contains(url, root):
            return OUT_OF_SCOPE
        return self.filters.objection(url)

    def contains(self, url: str, root: str) -> bool:
        if root != self._last_root:
            path = _path_of(root)
            self._last_root, self._area = root, self.area_of(root)
            self._folder = path[: path.rindex("/") + 1]
        area = self.area_of(url)
        if self.name != "path":
            return area == self._area or area in self._shared
        path = f"{_path_of(url)}/"
        if area == self._area and path.startswith(self._folder):
            return True
        end = 0
        while (
            len(self._shared) > 1
            and area in self._shared_areas
            and (end := path.find("/", end) + 1)
        ):
            if area + path[:end] in self._shared:
                return True
        return False
