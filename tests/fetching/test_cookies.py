import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.fetching.cookies import CookieJar

SHOP = "https://shop.example.com/cart/items?x=/y/z"


def jar_with(*lines, url=SHOP):
    jar = CookieJar()
    for line in lines:
        jar.receive(url, line)
    return jar


@pytest.mark.parametrize(
    ("attributes", "url", "sent"),
    [
        ("", "http://shop.example.com:81/cart", True),
        ("", "https://shop.example.com/cart/a/b", True),
        ("", "https://shop.example.com/cartoon", False),
        ("", "https://shop.example.com/", False),
        ("", "https://a.shop.example.com/cart", False),
        ("Path=/", "https://shop.example.com/any", True),
        ("Path=relative", "https://shop.example.com/any", False),
        ("Domain=.Example.com", "https://example.com/cart", True),
        ("Domain=example.com", "https://a.b.example.com/cart", True),
        ("Domain=example.com", "https://badexample.com/cart", False),
        ("Domain=other.example.com", "https://other.example.com/cart", False),
        ("Domain=elsewhere.com", "https://elsewhere.com/cart", False),
        ("Secure", SHOP, True),
        ("Secure", "http://shop.example.com/cart", False),
        ("Expires=Wed, 09-Jun-2100 10:18:14 GMT", SHOP, True),
        ("Expires=Thu, 01 Jan 1970 00:00:00 GMT", SHOP, False),
        ("Expires=Wed, 31 Dec 1969 23:59:59 GMT", SHOP, False),
        ("Expires=Mon, 01-Jan-0001 00:00:00 GMT", SHOP, False),
        ("Expires=soon; Max-Age=long; Partitioned", SHOP, True),
        ("Max-Age=60; Expires=Thu, 01 Jan 1970 00:00:00 GMT", SHOP, True),
        ("Max-Age=-1", SHOP, False),
    ],
)
def test_where_a_cookie_goes(attributes, url, sent):
    assert jar_with(f"a=1; {attributes}").header_for(url) == ("a=1" if sent else None)


@pytest.mark.parametrize(
    ("url", "line"),
    [
        ("https://a.example.com/", "a=1; Domain=com"),
        ("https://a.co.uk/", "a=1; Domain=co.uk"),
        ("https://me.github.io/", "a=1; Domain=github.io"),
        ("https://10.0.0.1/", "a=1; Domain=0.0.1"),
        ("http://example.com/", "a=1; Secure"),
        (SHOP, "__Host-a=1; Secure; Path=/; Domain=example.com"),
        (SHOP, "__Secure-a=1"),
        (SHOP, "a=" + "x" * 5000),
        (SHOP, "a=\x00"),
    ],
)
def test_refused_cookies(url, line):
    assert jar_with(line, url=url).export() == []


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_a_login_on_this_machine_needs_no_tls(host):
    url = f"http://{host}:8000/"
    assert jar_with(f"a=1; Secure; Domain={host}", url=url).header_for(url) == "a=1"


def test_order_replacement_removal_and_expiry(monkeypatch):
    jar = jar_with('a=1; Path=/\nb="x y"; Path=/\nc=3\nd=4; Max-Age=60\nbare', "a=2=2; Path=/")
    assert jar.header_for(SHOP) == 'c=3; d=4; bare; a=2=2; b="x y"'
    jar.receive(SHOP, "c=; Max-Age=0")
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert jar.header_for(SHOP) == 'bare; a=2=2; b="x y"'


def test_the_browsers_shape_keeps_host_and_domain_cookies_apart():
    exported = jar_with("a=1; HttpOnly", "a=2; Domain=shop.example.com; SameSite=strict").export()
    common = {"name": "a", "path": "/cart", "expires": -1, "secure": False}
    assert exported == [
        common | {"value": "1", "domain": "shop.example.com", "httpOnly": True, "sameSite": "Lax"},
        common
        | {"value": "2", "domain": ".shop.example.com", "httpOnly": False, "sameSite": "Strict"},
    ]
    copy = CookieJar()
    copy.update([*exported, {"name": "b", "value": "3", "url": "https://shop.example.com"}])
    assert copy.header_for("https://a.shop.example.com/cart") == "a=2"
    copy.update([exported[1] | {"expires": 0}, {"name": "c", "value": "", "domain": ".com"}])
    assert copy.header_for(SHOP) == "a=1; b=3"
    with pytest.raises(ValueError, match="domain"):
        copy.update([{"name": "a", "value": "1"}])


def test_growth_is_bounded_and_spares_the_login_in_use():
    jar = CookieJar(capacity=500)
    jar.receive(SHOP, "login=1; HttpOnly")
    for number in range(1000):
        jar.receive(SHOP, f"junk{number}=1")
        jar.receive(f"https://site{number}.com/", "a=1\nb=2")
    assert len(jar.export()) <= 500
    assert "login=1" in jar.header_for(SHOP)


pieces = st.sampled_from(
    [*"=;. /\n", "Domain=", "Path=", "Expires=", "Max-Age=", "1 Jan 99999 0:0"]
)


@given(st.lists(pieces | st.text(max_size=5)).map("".join))
def test_any_header_gives_cookies_that_stay_on_their_site_and_survive_export(header):
    jar, copy = jar_with(header), CookieJar()
    copy.update(jar.export())
    assert copy.header_for(SHOP) == jar.header_for(SHOP)
    assert jar.header_for("https://other.com/cart") is None
    assert "\n" not in (jar.header_for(SHOP) or "")
