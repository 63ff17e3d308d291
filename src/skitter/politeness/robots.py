"""robots.txt, as RFC 9309 defines it.

protego is not used: it parses a file of many agents in quadratic time, takes a group for "ski" as
one for "skitter", and misses a group for "skitter/1.0".
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from msgspec import Struct

from skitter import urls

MAX_BYTES = 500 * 1024
_BOM = re.compile(rb"\xef(?:\xbb\xbf?)?")
# The colon is optional, since its absence is a common slip whose meaning is plain.
_RECORD = re.compile(
    rb"(user[ _-]?agent|allow|dis{1,2}al{1,2}ow|crawl[ _-]?delay|site-?map)(?:\s*+:|\s|$)\s*+(.*)",
    re.IGNORECASE,
)
_AGENT = re.compile(rb"[\w-]+|\*(?!\S)")
_SECONDS = re.compile(rb"(\d{1,9}(?:\.\d*)?|\.\d+)\s*(?:s[a-z]*)?")
# Escapes of the characters that give a URL its structure (% & / = ?) differ from the characters.
_STRUCTURAL = "%&/=?"
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})")
_SPECIAL = re.compile(r"[*$%?]")
# Rough bytes of memory, beyond the text itself.
_SIZE_OF_RULES = 500
_SIZE_OF_RULE = 300
_SIZE_OF_STRING = 60

# Rank (twice the length, plus one for Allow, which wins a tie); the longest literal, as a quick
# test; the literals between wildcards; and what the path must end with, if anchored.
_Wildcard = tuple[int, str, tuple[str, ...], str | None]


class RobotsRules:
    """What one robots.txt asks of one agent.

    `sitemaps` holds normalised URLs. `size` is roughly the bytes of memory that the rules take
    without their index, which is ten times as large and can be dropped while a host is idle.
    """

    __slots__ = ("_heads", "_nodes", "_packed", "crawl_delay", "needs_index", "sitemaps", "size")

    def __init__(
        self,
        rules: Iterable[tuple[bool, str]] = (),
        crawl_delay: float | None = None,
        sitemaps: Iterable[str] = (),
    ) -> None:
        """`rules` pairs whether it allows with a pattern, one character for each of its bytes."""
        self.crawl_delay = crawl_delay
        self.sitemaps = list(sitemaps)
        lines = {("+" if allow else "-") + pattern for allow, pattern in rules}
        self._packed = "\n".join(lines) if any(line[0] == "-" for line in lines) else ""
        self.size = _SIZE_OF_RULES + len(self._packed)
        self.size += sum(_SIZE_OF_STRING + len(url) for url in self.sitemaps)
        self.drop_index()

    def drop_index(self) -> None:
        self._heads: Sequence[str] = ()
        self._nodes: Sequence[_Node] = ()
        self.needs_index = bool(self._packed)

    def build_index(self) -> int:
        """File the rules under their text before the first wildcard, and return the memory taken.

        A URL then meets only those whose head it starts with.
        """
        nodes: dict[str, _Node] = {}
        size = sum(_file_rule(nodes, line[0] == "+", line[1:]) for line in self._packed.split("\n"))
        self._heads = tuple(sorted(nodes))
        self._nodes = tuple(map(nodes.__getitem__, self._heads))
        _link_parents(self._nodes)
        self.needs_index = False
        return size

    @classmethod
    def from_response(cls, status: int, body: bytes, agent: str, url: str | None = None) -> Self:
        """Read a 2xx response; a 4xx allows everything.

        Sitemaps given by a relative path are resolved against `url`, and left out without it.
        """
        if not 200 <= status < 300:
            return cls()
        group, sitemaps = _read(body, agent.lower().encode())
        found = (urls.resolve(url or sitemap, sitemap) for sitemap in sitemaps)
        return cls(group.rules, group.crawl_delay, dict.fromkeys(filter(None, found)))

    def allows(self, url: str) -> bool:
        """Whether a normalised URL may be fetched: the longest matching rule decides."""
        if not self._packed:
            return True
        if self.needs_index:
            self.build_index()
        path = urls.target(url)
        if "%" in path:
            path = _unescape(path)
        best = 1
        # Every head that the path starts with is an ancestor of the last one sorted before it.
        index = bisect_right(self._heads, path)
        node = self._nodes[index - 1] if index else None
        while node is not None:
            if path.startswith(node.head):
                rank = node.exact if node.exact and path == node.head else node.prefix
                if rank > best:
                    best = rank
                for rank, needle, middle, end in node.wildcards or ():
                    if rank <= best:
                        break
                    if needle in path and _matches(path, len(node.head), middle, end):
                        best = rank
            node = node.parent
        return best & 1 == 1 or path == "/robots.txt"


class _Node(Struct, gc=False):  # They form no cycles, and a broad crawl makes millions.
    """The best ranks of the plain rules with one head, and its wildcard rules, best first."""

    head: str
    prefix: int = 0
    exact: int = 0
    wildcards: list[_Wildcard] | None = None
    parent: "_Node | None" = None


def _file_rule(nodes: dict[str, _Node], allow: bool, pattern: str) -> int:
    """Add a rule to its node, and return the memory that this takes."""
    if not _SPECIAL.search(pattern):
        node = nodes.setdefault(pattern, _Node(pattern))
        node.prefix = max(node.prefix, 2 * len(pattern) + allow)
        return _SIZE_OF_RULE + len(pattern)
    rank = 2 * len(_unescape(pattern)) + allow
    anchored = pattern.endswith("$")
    size = 0
    for spelling in _spellings(pattern.removesuffix("$")):
        head, *rest = map(_unescape, spelling.split("*"))
        node = nodes.get(head) or nodes.setdefault(head, _Node(head))
        if any(rest):
            end = rest[-1] if anchored else None
            middle = tuple(filter(None, rest[:-1] if anchored else rest))
            node.wildcards = node.wildcards or []
            node.wildcards.append((rank, max(rest, key=len), middle, end))
        elif anchored and not rest:
            node.exact = max(node.exact, rank)
        else:
            node.prefix = max(node.prefix, rank)
        size += _SIZE_OF_RULE + len(spelling) + _SIZE_OF_STRING * len(rest)
    return size


def _spellings(pattern: str) -> set[str]:
    """In a query, a slash means the same whether it is escaped or not."""
    path, mark, query = pattern.partition("?")
    if not query:
        return {pattern}
    plain = query.replace("%2F", "/").replace("%2f", "/")
    return {pattern, path + mark + plain, path + mark + plain.replace("/", "%2F")}


def _link_parents(nodes: Sequence[_Node]) -> None:
    """Point each of the sorted nodes to the one with the longest head that its own starts with."""
    parent = None
    for node in nodes:
        while parent is not None and not node.head.startswith(parent.head):
            parent = parent.parent
        node.parent, parent = parent, node
        node.exact = max(node.exact, node.prefix) if node.exact else 0
        if node.wildcards:
            node.wildcards.sort(key=lambda wildcard: -wildcard[0])


def _matches(path: str, position: int, middle: tuple[str, ...], end: str | None) -> bool:
    # The first place that fits a literal is always the best, so nothing is tried twice.
    for literal in middle:
        position = path.find(literal, position)
        if position < 0:
            return False
        position += len(literal)
    return end is None or path.endswith(end, position)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(_unescape_one, text) if "%" in text else text


def _unescape_one(escape: re.Match[str]) -> str:
    character = chr(int(escape[1], 16))
    return escape[0].upper() if character in _STRUCTURAL else character


class _Group(Struct):
    rules: list[tuple[bool, str]] = []
    crawl_delay: float | None = None


def _read(body: bytes, agent: bytes) -> tuple[_Group, list[str]]:
    """The agent's groups merged, else those for everyone; and the sitemaps."""
    groups: dict[bytes, _Group] = {}
    current: dict[bytes, _Group] = {}
    delayed: dict[bytes, _Group] = {}  # those of `current` that the next Crawl-delay is meant for
    sitemaps = []
    naming_agents = after_delay = False
    for name, value in _records(body):
        if name.startswith(b"user"):
            if not naming_agents:
                current = {}
            if after_delay or not naming_agents:
                delayed = {}
            naming_agents, after_delay = True, False
            token = _AGENT.match(value.lower())
            if token and token[0] in (agent, b"*"):
                current[token[0]] = delayed[token[0]] = groups.setdefault(token[0], _Group())
        elif name.startswith(b"site"):
            if value:
                sitemaps.append(value.decode(errors="replace"))
        elif name.startswith(b"crawl"):
            after_delay = True
            if seconds := _SECONDS.fullmatch(value):
                for group in delayed.values():
                    group.crawl_delay = max(group.crawl_delay or 0.0, float(seconds[1]))
        elif name:
            naming_agents = False
            if value:
                for group in current.values():
                    group.rules.append((name == b"allow", value.decode("latin-1")))
        elif after_delay:
            # Only rules end a list of agents, but a Crawl-delay set off by a blank line is plainly
            # a group of its own, and must not inherit the next group's "Disallow: /".
            naming_agents = False
    return groups.get(agent) or groups.get(b"*") or _Group(), sitemaps


def _records(body: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The lower-case name and the value of each known line. Both are empty for a blank line."""
    if len(body) > MAX_BYTES:
        # Half a rule would say something else than the whole.
        body = body[: max(body.rfind(end, 0, MAX_BYTES + 1) for end in (b"\n", b"\r")) + 1]
    if bom := _BOM.match(body):
        body = body[bom.end() :]
    for line in body.splitlines():
        if record := _RECORD.match(line.partition(b"#")[0].strip()):
            yield record[1].lower(), record[2]
        elif not line.strip():
            yield b"", b""
