import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter import Page, Request, urls
from skitter.routing.links import LinkFinder
from skitter.routing.patterns import compile_pattern, glob_to_regex
from skitter.routing.scope import Filters, Scope, domain_of, trap_in


@pytest.mark.parametrize(
    ("glob", "url", "matches"),
    [
        ("*.pdf", "https://a.test/x/y.pdf?v=2", True),
        ("*.pdf", "https://a.test/y.pdf/page", False),
        ("/blog/*", "https://a.test/blog/post", True),
        ("/blog/*", "https://a.test/blog/2020/post", False),
        ("/blog/**", "https://a.test/blog/2020/post", True),
        ("/blog/**", "https://a.test/old/blog/post", False),
        ("/a/**/b", "https://a.test/a/b", True),
        ("/a/**/b", "https://a.test/ax/b", False),
        ("**/tag/**", "https://a.test/x/tag/y", True),
        ("https://*.test/**", "https://a.test/x/y", True),
        ("/list?page=*", "https://a.test/list?page=2", True),
        ("*?sort=*", "https://a.test/x/list?sort=up", True),
        ("/über/*", "https://a.test/%C3%BCber/x", True),
        ("/[a].html", "https://a.test/a.html", False),
    ],
)
def test_globs(glob, url, matches):
    assert bool(compile_pattern(glob)(url)) is matches


@given(
    st.lists(st.sampled_from(["a", "b", "/", "*", "**"]), max_size=7).map("".join),
    st.lists(st.text("ab/", max_size=9), min_size=30, max_size=30),
)
def test_globs_agree_with_a_backtracking_matcher(glob, texts):
    plain = re.sub(r"(/\*{2,})+(?=/)", "\0", glob)
    plain = re.sub(r"\*{2,}", "\1", plain).replace("*", "[^/]*")
    plain = plain.replace("\0", "(?:/.*)?").replace("\1", ".*")
    for text in texts:
        assert bool(glob_to_regex(glob).fullmatch(text)) == bool(re.fullmatch(plain, text))


def test_a_glob_of_many_stars_ends():
    assert not glob_to_regex("**a*a" * 40 + "b").fullmatch("a" * 500)
    assert not glob_to_regex("/**a*b").fullmatch("/" + "a" * 1_000_000)


@pytest.mark.parametrize(
    ("name", "url", "inside"),
    [
        ("path", "http://www.shop.co.uk/guide/a/b", True),
        ("path", "https://shop.co.uk/guide", True),
        ("path", "https://shop.co.uk/guide?x=1", True),
        ("path", "https://shop.co.uk/guides/", False),
        ("path", "https://shop.co.uk/api/x", True),
        ("path", "https://shop.co.uk:8443/guide/", False),
        ("host", "https://shop.co.uk/guides/", True),
        ("host", "https://docs.shop.co.uk/", False),
        ("domain", "https://docs.shop.co.uk/", True),
        ("domain", "https://other.co.uk/", False),
        ("all", "https://other.co.uk/", True),
    ],
)
def test_scopes(name, url, inside):
    scope, root = Scope(name, Filters()), "https://shop.co.uk/guide/intro.html"
    scope.add_start(root)
    scope.add_start("https://shop.co.uk/api/")
    assert scope.contains(url, root) is inside


def test_addresses_and_tenants_are_domains_of_their_own():
    assert domain_of("http://127.0.0.1/") != domain_of("http://127.1.0.1/")
    assert domain_of("https://a.github.io/") != domain_of("https://b.github.io/")


def test_traps():
    assert trap_in("https://a.test/" + "x" * 5000) == "URL too long"
    assert trap_in("https://a.test" + "/a/b" * 5) == "repeating path"
    assert trap_in("https://a.test/2020/01/01/01/post/a/b/c") is None


def test_unique_keys():
    def key(url, **fields):
        return Request(url, **fields).unique_key

    assert key("HTTP://A.test:80/p?b=2&utm_source=x&a=1#f") == key("http://a.test/p?a=1&b=2")
    assert Request("http://a.test/p?b=2&utm_source=x&a=1").url.endswith("?b=2&utm_source=x&a=1")
    different = [
        *map(key, ("http://a.test/p", "http://a.test/P", "http://a.test/p/")),
        *map(key, ("http://a.test/p?a=1&a=2", "http://a.test/p?a=2&a=1")),
        *(key("http://a.test/p", method="POST", payload=body) for body in (b"1", b"2")),
        Request("http://a.test/p").always_enqueued().unique_key,
    ]
    assert len(set(different)) == len(different)


pieces = ["a", "/", "..", ".", "?", "q=1", "#", " ", "\\", "http:", "https:", "//h/", "\t", "%2e"]
hrefs = st.lists(st.sampled_from(pieces), max_size=4).map("".join)
bases = st.sampled_from(
    ["http://h/", "http://h/x", "http://h/x?y/z", "http://h/d/e", "https://h/d/f"]
)


def test_links_to_other_origins_are_skipped_once_each():
    skips, root = [], "http://h/"
    scope = Scope("host", Filters())
    finder = LinkFinder(
        scope, None, {}, lambda url, reason: skips.append(url), pytest.fail, reports_skips=True
    )
    for paths in ("ab", "bc", "ac"):
        markup = "".join(f'<a href="http://o/{path}#x">x</a>' for path in paths)
        page = Page.from_html(f'{markup}<a href="http://o@h/own">x</a>', url=root)
        assert [r.url for r in finder.requests_from(page, Request(root), root)] == ["http://h/own"]
    assert skips == ["http://o/a", "http://o/b", "http://o/c"]


@given(st.lists(bases, min_size=3, max_size=5), st.lists(hrefs, min_size=10, max_size=20))
def test_remembering_links_changes_no_result(pages, links):
    finder = LinkFinder(
        Scope("all", Filters()), None, {}, lambda url, reason: None, pytest.fail, reports_skips=True
    )
    markup = "".join(f'<a href="{href}">x</a>' for href in links)
    for base in pages:
        page = Page.from_html(markup, url=base)
        found = {link.url for link in finder.requests_from(page, Request(base), base)}
        expected = {urls.resolve(base, href) for href in links} - {None}
        assert found <= set(page.links) == expected
        assert set(map(urls.unique_key, found)) == set(map(urls.unique_key, expected))
