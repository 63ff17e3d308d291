"""Shells and block pages are told from ordinary pages."""

import json
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.fetching.blocks import detect_block
from skitter.fetching.shells import Need, signs_in
from skitter.response import Response
from tests.browser.helpers import PROSE
from tests.servers import html

APP = '<script type="module" src="/app.js"></script>'
MENU = "<nav>" + '<a href="/x">A section of the site</a>' * 20 + "</nav>"
SHORT = "<h1>Syntax</h1><p id=box>The diagram below shows the whole statement.</p>"
NEEDS = {
    Need.CERTAIN: [
        f'<title>An app with a long title</title><div id="root"></div>{APP}',
        f"{APP}<app-root>Loading...</app-root>",
        f"{MENU}<main></main><footer><p>{PROSE}</p></footer>{APP}",
        f"<noscript>{PROSE}</noscript><div id=app>\n<!-- filled later --></div>{APP}",
        f"<div id=__next></div><script>data = '<p>{PROSE}</p><p>{PROSE}</p>'</script>",
        f'<h1>Shop</h1><ul id="products"></ul>{APP}',
        "<BODY><SCRIPT>document.write('Hello')</SCRIPT>",
        f"<div><p>{{{{ message }}}}</p></div>{APP}",
    ],
    Need.LIKELY: [
        f'<h1>Shop</h1><p>{PROSE[:300]}</p><div id="products"></div>{APP}',
        f"{MENU}<h1>Quotes</h1><script>document.write(quotes)</script>",
        f'<img src="comic.png">{APP}',
        f"<div>Please enable JavaScript to see the contents of this page.</div>{APP}",
        f"{SHORT}<script>box.innerHTML = rows.join('')</script>",
        f"{SHORT}<script>box.innerHTML = 'a' + rows</script>",
        f"{SHORT}<script>box.textContent = 'Some words to read';</script>",
        f"{SHORT}<script>box.innerHTML = ''; box.append(...rows)</script>",
        f"{SHORT}<script>box.textContent = '$19.99';</script>",
        f"{SHORT}<script>Object.assign(box, {{innerText: words}})</script>",
        f'<meta http-equiv="refresh" content="0; url=/new">{APP}',
    ],
    Need.NONE: [
        "",
        "<p>Hi",
        '<div id="root"></div>',
        '<div id="root"></div><script type="application/ld+json">{}</script>',
        html("Small") + APP,
        f"{SHORT}<script>function hide() {{ button.innerHTML='show'; }}</script>",
        f"{SHORT}<script>copy(code.textContent); count(box.innerText.length)</script>",
        f"<h1>Index</h1>{MENU}{APP}",
        f'<div id="root"><p>{PROSE}</p></div>{APP}',
        f'<div>{PROSE}</div><div id="app"></div>{APP}',
        f"<h1>Loading data from a file</h1><p>Call load with the path of the file.</p>{APP}",
    ],
}


def browser_need(page, url=""):
    return signs_in(page, url).need()


@pytest.mark.parametrize(("need", "page"), [(n, page) for n in NEEDS for page in NEEDS[n]])
def test_how_much_a_page_needs_a_browser(need, page):
    assert browser_need(page.encode()) is need


def response(page, status=200, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response(
        "https://a.test/", status, {"content-type": "text/html"} | headers, page.encode()
    )


@pytest.mark.parametrize(
    ("vendor", "answer"),
    [
        ("Cloudflare", response("", 403, cf_mitigated="challenge")),
        ("Cloudflare", response("<title>Just a moment...</title><p>Enable JavaScript")),
        ("Cloudflare", response("<title>Un instant</title><script>_cf_chl_opt={}</script>", 503)),
        ("Cloudflare", response("<h1>Sorry, you have been blocked</h1>", 403)),
        ("AWS", response("", 202, x_amzn_waf_action="challenge")),
        ("DataDome", response("<script src='//ct.captcha-delivery.com/c.js'></script>", 403)),
        ("Imperva", response("<iframe>Request unsuccessful. Incapsula incident ID: 1</iframe>")),
        ("Amazon", response("<title>Amazon.com</title><form action=/errors/validateCaptcha>")),
        ("captcha", response('<title>Stop</title><div class="g-recaptcha"></div>', 403)),
        ("captcha", response("<title>Security check</title>Please verify you are human.")),
    ],
)
def test_block_pages_are_named(vendor, answer):
    assert vendor in detect_block(answer)


@pytest.mark.parametrize(
    "answer",
    [
        response("<h1>Forbidden</h1>", 403),
        response("<title>Too many requests</title>Slow down", 429),
        response("<title>Access denied</title>This site used Cloudflare to restrict access", 429),
        response("<title>Maintenance</title><script src='/cdn-cgi/challenge-platform/'>", 503),
        response('<title>Contact</title><div class="g-recaptcha"></div>'),
        response("<title>Not found</title>Verify you are human", 404),
        response("<title>On captchas</title>They say: verify you are human. See _cf_chl_opt."),
        response(f"<title>Just a moment...</title><p>_cf_chl_opt {PROSE}{PROSE}"),
        response("<title>Access denied</title><p>This error means that the password is wrong."),
        response('{"text": "verify you are human"}', content_type="application/json"),
    ],
)
def test_other_pages_are_not_blocks(answer):
    assert detect_block(answer) is None


PIECES = ["<", ">", "</", "<script", "<!--", "<p>", "</p>", "<title", "<svg ", "<a ", "x", " ", "'"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5))
def test_broken_markup_is_judged_in_linear_time(pieces):
    """A quadratic scan of any of these would outlast the tests' time limit."""
    page = "".join(pieces) * 30_000 + "<script>"
    assert browser_need(page.encode()) in Need
    assert detect_block(response(page, 403)) is None


def test_real_pages_are_seldom_rendered_and_never_taken_for_blocks(shared):
    rendered, blocked, count = 0, [], 0
    for path in (shared / "extraction").rglob("*.jsonl.xz"):
        with lzma.open(path) as lines:
            for page in map(json.loads, lines):
                answer = response(page["html"])
                count += 1
                rendered += browser_need(answer.body) is not Need.NONE
                blocked += filter(None, [detect_block(answer)])
    assert rendered / count < 0.02
    assert blocked == ["Anubis challenge"]  # one of the pages was saved as its challenge


def test_a_search_page_needs_a_browser_only_once_it_has_a_query():
    page = (
        b"<script src=search.js></script><h1>Search</h1><noscript>This needs JavaScript.</noscript>"
        b"<p>Results must contain all of the words that you type.</p><form><input name=q></form>"
        b"<div id=search-results></div>"
    )
    assert browser_need(page, "http://127.0.0.1/search") is Need.NONE
    assert browser_need(page, "http://127.0.0.1/search?q=mill") is Need.LIKELY
    assert browser_need(page + b"<div id=offers></div>") is Need.LIKELY
