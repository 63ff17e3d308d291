from pathlib import Path

import pytest
import turbohtml
from hypothesis import given
from hypothesis import strategies as st

from skitter.content import Page
from skitter.content.main import keep_main_content
from tests.conftest import missing

SENTENCES = [
    "The wheel turns quickly when the river is high, and the grain is then finished by noon.",
    "Two people can clear the channel in a morning, provided that the weather stays dry.",
    "Work the tallow into each bearing until it shows, then write the date on the beam.",
    "Keep the trial batch apart from the rest, since it may contain grit from the stones.",
]
LINKS = "".join(f'<li><a href="/{n}">Chapter number {n}</a></li>' for n in range(12))
ABOVE = '<header class="site-header"><nav><a href="/">Front desk</a></nav></header>'
BELOW = (
    '<div class="sidebar"><h3>Elsewhere</h3><ul><li><a href="/a">Orchard diary</a></li></ul></div>'
    "<footer><p>All rights reserved.</p></footer>"
    '<div id="cookie-banner"><p>We use cookies to improve your experience of this site. By going '
    "on you agree to their use, as our privacy policy describes at length.</p></div>"
)
FRAME = ["Front desk", "Elsewhere", "Orchard diary", "All rights reserved", "We use cookies"]


def prose(name, count=3):
    return "".join(
        f"<p>{name} {n}. {SENTENCES[n % 4]} {SENTENCES[(n + 1) % 4]}</p>" for n in range(count)
    )


def markdown(html):
    return keep_main_content(turbohtml.parse(html)).to_markdown()


def framed(content):
    """The Markdown of `content` inside a site's frame, all of which must go."""
    text = markdown(f"<title>Mill</title>{ABOVE}{content}{BELOW}")
    assert [part for part in FRAME if part in text] == []
    return text


@pytest.mark.parametrize("wrapper", ["main", "article", "div", "section"])
@pytest.mark.parametrize("paragraphs", [1, 3, 30])
def test_an_article_keeps_its_title_and_loses_the_frame(wrapper, paragraphs):
    text = framed(f"<{wrapper}><h1>Running the mill</h1>{prose('Step', paragraphs)}</{wrapper}>")
    assert text.startswith("# Running the mill")
    assert all(f"Step {n}" in text for n in range(paragraphs))


def test_an_article_split_over_sibling_blocks_keeps_them_all():
    parts = "".join(
        f'<div class="block"><div class="text"><h2>Job {n}</h2>{prose(f"Part{n}", 2)}</div></div>'
        for n in range(4)
    )
    text = framed(f'<div class="page"><h1>Four jobs</h1>{parts}</div>')
    assert all(f"## Job {n}" in text and f"Part{n} 1" in text for n in range(4))


@pytest.mark.parametrize("own_boxes", [False, True])
@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        ("<pre>x = 1</pre>", "x = 1"),
        ('<div class="highlight"><pre>x = 1</pre></div>', "x = 1"),
        ("<table><tr><th>Crop<tr><td>Quince</table>", "Quince"),
        ("<dl><dt>gate<dd>open</dl>", "gate"),
        ("<h2>Usage</h2>", "## Usage"),
        ('<h2 id="cookies">Cookies</h2>', "## Cookies"),
        ("<h3><button>Is it loud?</button></h3>", "Is it loud?"),
        ('<img src="/weir.jpg" alt="Weir">', "/weir.jpg"),
        ('<figure><img src="/weir.jpg"><figcaption>The weir</figcaption></figure>', "/weir.jpg"),
        ("<div><math><mi>velocity</mi></math></div>", "velocity"),
    ],
)
def test_nothing_is_dropped_from_the_middle(middle, expected, own_boxes):
    before, after = prose("Before"), prose("After")
    if own_boxes:
        before, after = f"<div>{before}</div>", f"<div>{after}</div>"
    assert expected in framed(f"<div><h1>Manual</h1>{before}{middle}{after}</div>")


def test_text_on_both_sides_of_a_dropped_block_stays_apart():
    share = '<div class="share social"><a href="/x">Tweet</a></div>'
    text = framed(
        f"<div><h1>Mill</h1>{SENTENCES[0] * 3}{share}{SENTENCES[1] * 3}{prose('A')}</div>"
    )
    assert "Tweet" not in text
    assert "noon.\n\nTwo people" in text


def test_tex_scripts_stay_and_other_scripts_go():
    html = f'<p>So <script type="math/tex">a^2</script><script>track()</script>.</p>{prose("A")}'
    assert Page.from_html(html).markdown.startswith("So $a^2$.\n")


@pytest.mark.parametrize(
    "index", ["<ul>{}</ul>", "<div><ul>{}</ul></div>", "<nav><ol>{}</ol></nav>"]
)
def test_a_table_of_contents_is_the_content(index):
    text = framed(f"<main><h1>Contents</h1><p>Start here.</p>{index.format(LINKS)}</main>")
    assert "Start here." in text
    assert text.count("Chapter number") == 12


def test_a_tiny_page_keeps_its_text():
    text = framed('<h1>Entry</h1><p>Moved.</p><a href="/a">Older</a> <a href="/b">Newer</a>')
    assert all(word in text for word in ["# Entry", "Moved.", "Older", "Newer"])


def test_related_links_and_sharing_go():
    text = framed(
        f'<article><h1>Mill</h1>{prose("Step", 8)}<div class="share"><a href="/x">Tweet</a></div>'
        f'</article><div class="related-posts"><h2>Related</h2><ul>{LINKS}</ul></div>'
    )
    assert "Step 7" in text
    assert "Tweet" not in text
    assert "Chapter number" not in text


def test_a_wrapper_named_after_the_sidebar_is_not_one():
    assert "Step 2" in framed(f'<div class="has-sidebar"><h1>Mill</h1>{prose("Step")}</div>')


@pytest.mark.parametrize(
    "page",
    [
        '<div class="related">Up</div><div class="body" role="main">{}</div>',
        '<div class="navheader">Up</div><div class="sect1">{}</div><div class="navfooter">Up</div>',
        '<ul><li>Up</ul><div class="chapter"><div class="titlepage">{}</div></div><p>Up</p>',
        "<div id=header>{}</div><div id=content><div class=sect1></div></div><p id=footer>Up</p>",
        '<main><div>Up</div><article class="md-content__inner">{}</article></main>',
        '<main><article><nav>Up</nav><div class="theme-doc-markdown">{}</div></article></main>',
    ],
)
def test_a_generated_manual_is_kept_whole(page):
    text = markdown(
        page.format('<h1>API</h1><div class="sidebar">Aside</div><button>Copy</button>')
    )
    assert text.split() == ["#", "API", "Aside"]


@pytest.mark.parametrize("manual", ["python3.11", "postgresql-doc-15"])
def test_real_manuals_keep_all_their_code(manual):
    files = sorted(Path("/usr/share/doc", manual, "html").rglob("*.html"))[::40]
    if not files:
        missing(f"Debian's {manual} manual is not installed")
    for file in files:
        document = turbohtml.parse(file.read_bytes())
        code = [block.text for block in document.select("pre")]
        content = keep_main_content(document)
        assert [block.text for block in content.select("pre")] == code
        assert content.select(".navheader, .navfooter, .sphinxsidebar") == []


@pytest.mark.parametrize("html", ["", "<p> </p>", "<frameset><frame src=a></frameset>"])
def test_a_page_without_text_is_empty(html):
    assert markdown(html).strip() == ""


WRAPPERS = [
    "div", "p", "nav", "footer", "main", "aside", "h1", "ul", "li", "a href=/", "button", "span",
    "div class=sidebar", "div id=cookie", "div role=navigation", "div class=body role=main",
]  # fmt: skip
TREES = st.recursive(
    st.sampled_from(["", " ", "word", "<img src=a>", *SENTENCES]),
    lambda inner: st.builds(
        lambda tag, parts: f"<{tag}>{''.join(parts)}</{tag.split()[0]}>",
        st.sampled_from(WRAPPERS),
        st.lists(inner, max_size=4),
    ),
    max_leaves=25,
)


@given(st.lists(TREES, max_size=4).map("".join))
def test_a_page_with_text_never_comes_back_empty(html):
    document = turbohtml.parse(html)
    had_text = bool(document.text.strip())
    assert bool(keep_main_content(document).text.strip()) == had_text


@pytest.mark.parametrize("unit", ["<div>", "<nav>", "<span>", "<p>word</p>", "<a href=/>word</a> "])
def test_huge_trees(unit):
    assert "word" in keep_main_content(turbohtml.parse(unit * 100_000 + "word")).text


def test_a_glossary_keeps_its_terms():
    entries = "".join(
        f"<dt>term{n}</dt><dd><div><p>{SENTENCES[n % 4] * (n % 3 + 1)}</p></div></dd>"
        for n in range(30)
    )
    text = framed(f"<h1>Glossary</h1><div><dl>{entries}</dl></div>")
    assert [n for n in range(30) if f"term{n}\n" not in text] == []


def test_a_manual_keeps_the_summary_under_its_title():
    head = "<div id=header><h1>grind(1)</h1><h2>NAME</h2><div>grind - Make flour</div></div>"
    body = f"<div id=content><h2>USE</h2><pre>grind -f</pre>{prose('A', 6)}</div>"
    assert "grind - Make flour" in markdown(head + body)


def test_a_manual_does_not_bring_back_an_unnamed_menu():
    menu = "<div><ul><li><a href=/>Front desk</a><li><a href=/a>Orchard diary</a></ul></div>"
    text = markdown(f"{menu}<h2>Grind</h2><pre>grind -f</pre>{prose('A', 6)}")
    assert text.startswith("## Grind")


def test_a_main_element_with_only_a_picture():
    assert markdown(f"{ABOVE}<main><img src=mill.png alt=Mill></main>") == "![Mill](mill.png)"


def test_a_short_last_paragraph_is_part_of_the_text():
    text = framed(f'<main><h1>Entry</h1>{prose("Long", 20)}<p id="end">It ends here.</p></main>')
    assert text.endswith("It ends here.")


def test_several_docbook_sections_on_a_page_are_all_kept():
    part = '<div class="section"><div class="titlepage"><h2>Job {0}</h2></div>{1}</div>'
    text = framed("".join(part.format(n, prose(f"Part{n}")) for n in range(3)))
    assert all(f"Part{n} 2" in text for n in range(3))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('<div class="page_title">Grinding</div>', "# Grinding\n"),
        ("<div><div><h3>Grinding</h3></div><a href=#top>Top</a></div>", "### Grinding\n"),
    ],
)
def test_a_title_that_is_no_h1(line, expected):
    html = f"<title>Grinding | The Mill</title>{ABOVE}<div>{line}</div><div>{prose('A', 9)}</div>"
    assert markdown(html).startswith(expected)


def test_a_title_is_not_made_a_heading_twice():
    html = f"<title>Mill</title><p class=title>Mill</p><h2>Mill</h2>{prose('A')}"
    assert markdown(html).count("# Mill") == 1


@pytest.mark.parametrize(
    "part",
    [
        "<aside><p>Wedge it first.</p></aside>",
        '<div class="sidebar"><p>Wedge it first.</p></div>',
        '<div class="member-signature">Wedge it first.</div>',
        '<div role="tabpanel" hidden><p>Wedge it first.</p></div>',
    ],
)
def test_technical_text_keeps_its_notes(part):
    menu = f"<aside><ul>{LINKS}</ul></aside>"
    text = framed(
        f"<div><h1>Mill</h1>{prose('A', 6)}<p><code>f</code>{part}{menu}{prose('B', 6)}</div>"
    )
    assert "Wedge it first." in text
    assert "Chapter number" not in text


def test_a_warning_amid_any_text_stays():
    warning = '<aside class="warning"><p>Wedge it first.</p></aside>'
    assert "Wedge it" in framed(f"<div><h1>Mill</h1>{prose('A')}{warning}{prose('B')}</div>")


@pytest.mark.parametrize("tag", ["footer", "section"])
def test_footnotes_stay(tag):
    notes = f'<{tag} class="footnotes"><ol><li><a href="/ledger">The ledger</a></ol></{tag}>'
    assert "The ledger" in framed(
        f"<article><h1>Mill</h1><div>{prose('A', 9)}</div>{notes}</article>"
    )


def test_a_list_of_links_after_a_colon_stays():
    text = framed(
        f"<div><h1>Mill</h1>{prose('A', 9)}<p>It is used in:</p><div><ul>{LINKS}</ul></div></div>"
    )
    assert text.count("Chapter number") == 12
