import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter import urls
from skitter.politeness import RobotsRules


def parse(text, agent="skitter"):
    return RobotsRules.from_response(200, text if isinstance(text, bytes) else text.encode(), agent)


def allows(text, path, agent="skitter"):
    return parse(text, agent).allows(urls.normalise(f"https://example.com{path}"))


def test_public_conformance_cases(shared):
    rows = json.loads((shared / "conformance/robots/cases.json").read_text(encoding="utf-8"))
    # Politeness takes only real URLs and one-word agents.
    rows = [row for row in rows if row["url"] and row["user_agent"].isalpha()]
    misses = [
        row["url"]
        for row in rows
        if parse(row["robotstxt_latin1"].encode("latin-1"), row["user_agent"]).allows(
            urls.normalise(row["url"])
        )
        != row["allowed"]
    ]
    assert len(rows) == 141
    assert misses == [
        # Google alone lets "Allow: /x/index.html" allow "/x/" too.
        "http://foo.com/allowed-slash/",
        # These want a URL told from its escaped twin, which RFC 9309 (2.2.2) treats as equal.
        "http://foo.bar/foo/bar/ツ",
        "http://foo.bar/foo/bar/ツ",
        "http://foo.bar/foo/bar/baz",
    ]


@pytest.mark.parametrize("status", [400, 401, 403, 404, 410])
def test_a_4xx_allows_everything_whatever_its_body(status):
    rules = RobotsRules.from_response(status, b"User-agent: *\nDisallow: /", "skitter")
    assert rules.allows("https://example.com/a")


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/en/", True),
        ("/en/maps/river", True),
        ("/plan-draft-notes", True),
        ("/en/staff", False),
        ("/en/?page=2", False),
        ("/plan-draft", False),
    ],
)
def test_the_longest_rule_decides(path, allowed):
    text = "User-agent: *\nDisallow: /en/\nAllow: /en/$\nAllow: /en/maps/\nDisallow: /*-draft$\n"
    assert allows(text, path) == allowed


@pytest.mark.parametrize(
    ("pattern", "path", "matches"),
    [
        ("/café", "/caf%c3%a9", True),
        ("/caf%C3%A9", "/café", True),
        ("/voilà", "/voil%C3%A0", True),
        ("/voilà", "/voilé", False),
        ("/~ann", "/%7Eann", True),
        ("/admin", "/%61dmin", True),
        ("/a b", "/a%20b", True),
        ("/a%2Fb", "/a/b", False),
        ("/a%2fb", "/a%2Fb", True),
        ("/*?", "/a%3Fb", False),
        ("/*?", "/a?", True),
        ("/a%2A", "/a*", True),
        ("/a%2A", "/ab", False),
        ("/a%24", "/a$b", True),
        ("/a$b", "/a$b", True),
        ("/a%41", "/a%2541", False),
        ("/go?to=https://a.b", "/go?to=https%3A%2F%2Fa.b", True),
        ("/go?to=https%3A%2F%2Fa.b", "/go?to=https://a.b", True),
        ("*.pdf$", "/a.pdf", True),
        ("/", "/robots.txt", False),
    ],
)
def test_spellings(pattern, path, matches):
    assert allows(f"User-agent: *\nDisallow: {pattern}", path) != matches


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbfUser-agent: *\r\nDisallow: /x\r\n",
        b"# caf\xe9\rUSER-AGENT : SKITTER # us\r\tDisallow:/x # no\r",
        b"User-agent: skitter/1.0\nDisallow: /x",
        b"User agent *\nDissallow /x",
        b"User-agent: ski\nAllow: /\nUser-agent: skitter-news\nAllow: /\n"
        b"User-agent: *\nDisallow: /x",
        b"User-agent: skitter\nDisallow: /y\nUser-agent: b\nAllow: /\n"
        b"User-agent: skitter\nDisallow: /x",
        b"User-agent: skitter\nSitemap: /s\nHost: h\nUser-agent: b\nDisallow: /x",
        b"User-agent: skitter\nCrawl-delay: 1\nUser-agent: b\nDisallow: /x",
        b"User-agent: skitter\n\nUser-agent: b\n\nDisallow: /x",
    ],
)
def test_groups_that_bind_us(text):
    assert not allows(text, "/x")
    assert allows(text, "/z")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Disallow: /",
        "<!DOCTYPE html><html><body>Not found</body></html>",
        "User-agent: *\nDisallow: /\nUser-agent: skitter\nDisallow:",
        "User-agent: *\nDisallow:\nUser-agent: b\nDisallow: /",
        "User-agent: *\nDisallow\nUser-agent: b\nDisallow: /",
        "User-agent: *\nCrawl-delay: 1\n\nUser-agent: b\nDisallow: /",
    ],
)
def test_groups_that_do_not(text):
    assert allows(text, "/x")


@pytest.mark.parametrize(
    ("value", "delay"),
    [("2", 2), ("0.5", 0.5), ("10 seconds", 10), ("-1", None), ("nan", None), ("9" * 400, None)],
)
def test_crawl_delay(value, delay):
    other = "User-agent: b\nCrawl-delay: 99\n"
    text = f"{other}User-agent: *\nCrawl-delay: {value}\n{other}"
    assert parse(text).crawl_delay == delay


def test_sitemaps_are_normalised_and_listed_once():
    body = b"Sitemap: HTTPS://Example.com/a\nsitemap:https://example.com/a\nSitemap: /b\nSitemap:\n"
    body += b"Sitemap: ftp://example.com/c"
    assert parse(body).sitemaps == ["https://example.com/a"]
    rules = RobotsRules.from_response(200, body, "skitter", "https://example.com/robots.txt")
    assert rules.sitemaps == ["https://example.com/a", "https://example.com/b"]


def test_500_kib_are_read_and_a_rule_is_never_cut():
    head, tail = b"User-agent: *\n#", b"\nDisallow: /in\nDisallow: /"
    body = head + b"." * (500 * 1024 - len(head) - len(tail)) + tail + b"out\n"
    assert not allows(body, "/in")
    assert allows(body, "/out")


def test_hostile_files_end():
    assert allows("User-agent: *\nDisallow: /" + "*a" * 1000 + "*b$", "/" + "a" * 2000)
    crowd = "".join(f"User-agent: a{n}\n" for n in range(14_000)) + "User-agent: *\n"
    assert not allows(crowd + "".join(f"Disallow: /{n}x\n" for n in range(14_000)), "/13999x")


@given(
    st.lists(st.tuples(st.booleans(), st.text("ab/*$", max_size=5).map("/".__add__)), max_size=8),
    st.lists(st.text("ab/$", max_size=6).map("/".__add__), min_size=10, max_size=10),
)
def test_the_index_agrees_with_trying_every_rule(rules, paths):
    def matches(pattern, path):
        literals = map(re.escape, pattern.removesuffix("$").split("*"))
        return re.match(".*".join(literals) + "$" * pattern.endswith("$"), path)

    lines = [f"{'Allow' if allow else 'Disallow'}: {pattern}" for allow, pattern in rules]
    parsed = parse("\n".join(["User-agent: *", *lines]))
    for path in paths:
        ranks = [(len(pattern), allow) for allow, pattern in rules if matches(pattern, path)]
        assert parsed.allows(f"https://example.com{path}") == max(ranks, default=(0, True))[1]


@given(st.lists(st.binary(max_size=12), max_size=4))
def test_any_bytes_parse(values):
    names = [b"Allow:", b"Sitemap:", b"Crawl-delay:", b"User-agent:"]
    lines = [name + value for name in names for value in values]
    assert parse(b"\n".join([*lines, b"User-agent: *", b"Disallow: /x"])).allows(
        "https://example.com/robots.txt"
    )
