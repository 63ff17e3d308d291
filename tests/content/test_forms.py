from email import message_from_bytes

import pytest

from skitter.content import Page, Submission
from skitter.errors import ContentError

URL = "https://example.com/a/login?next=1"
LOGIN = """<input form=f name=early value=0><form id=f method=POST action=in>
<input type=hidden name=token value='a b&c'><input name=user><input type=checkbox name=stay value=y>
<input type=checkbox name=spam checked><select name=s><option>1<option selected>2</select>
<fieldset disabled><input name=off></fieldset><input name=foreign form=g>
<button name=do value=in>In</button><button id=up name=do value=up formaction=/up>Up</button>
<textarea name=t>x\ny</textarea></form>"""


def test_what_a_browser_sends():
    assert Page.from_html(LOGIN, URL).form("#f", {"user": "é", "stay": True}) == Submission(
        "POST",
        "https://example.com/a/in",
        b"early=0&token=a+b%26c&user=%C3%A9&stay=y&spam=on&s=2&do=in&t=x%0D%0Ay",
        {
            "content-type": "application/x-www-form-urlencoded",
            "origin": "https://example.com",
            "referer": URL,
        },
    )


def test_values_replace_remove_and_add():
    values = {"new": 1, "s": ["1", "2"], "spam": False, "token": None, "t": None, "early": None}
    assert Page.from_html(LOGIN, URL).form(values=values).payload == b"user=&s=1&s=2&do=in&new=1"


@pytest.mark.parametrize("choice", [{"click": "#up"}, {"values": {"do": "up"}}])
def test_another_button(choice):
    sent = Page.from_html(LOGIN, URL).form(**choice)
    assert sent.url == "https://example.com/up"
    assert b"&do=up&" in sent.payload


def test_get_replaces_the_query_in_the_encoding_of_the_page():
    page = Page.from_html(b"<meta charset=latin1><base href=/b/><form><input name=q></form>", URL)
    sent = page.form("input", {"q": "é水"})
    assert (sent.method, sent.payload) == ("GET", None)
    assert sent.url == "https://example.com/a/login?q=%E9%26%2327700%3B"


def test_multipart():
    html = "<form method=post enctype=multipart/form-data><input name=a><input type=file name=f>"
    sent = Page.from_html(html, URL).form(values={"a": "1"})
    header = f"Content-Type: {sent.headers['content-type']}\r\n\r\n".encode()
    parts = message_from_bytes(header + sent.payload).get_payload()
    assert [(part["content-disposition"], part.get_payload()) for part in parts] == [
        ('form-data; name="a"', "1"),
        ('form-data; name="f"; filename=""', ""),
    ]


def test_a_form_between_table_rows():
    html = "<table><form><tr><td><input name=a value=1></td></tr></form></table><input name=b>"
    assert Page.from_html(html, URL).form().url.endswith("?a=1")


def test_another_site_learns_only_the_origin():
    def headers(action):
        return Page.from_html(f"<form action={action}>", URL).form().headers

    assert headers("https://other.example/") == {"referer": "https://example.com/"}
    assert headers("http://example.com/") == {}


@pytest.mark.parametrize(
    ("html", "options", "message"),
    [
        ("<p>", {}, "no form matches 'form'"),
        ("<form action=javascript:go()>", {}, "not an http"),
        ("<form>", {"click": "#x"}, "no submit button"),
    ],
)
def test_errors(html, options, message):
    with pytest.raises(ContentError, match=message):
        Page.from_html(html, URL).form(**options)
