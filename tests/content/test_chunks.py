import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.content import ContentOptions, Page, Relevance
from skitter.response import Response

URL = "https://example.com/"
MANUAL = """<h1>Mill</h1><h2>The <code>wheel_2</code></h2><p>It turns when the water is high.
<h3>Greasing</h3><p>Grease the axles weekly.<pre># no heading\n\ngrease --all</pre>
<h2>Stones</h2><p>Dress the stones. <a href=/grease>More</a>
<h2>Sacks</h2><p>Count the sacks."""


def page(html, **options):
    return Page.from_html(html, URL, ContentOptions(full_page=True, **options))


def from_markdown(text):
    return Page.from_response(Response(URL, 200, {"content-type": "text/markdown"}, text.encode()))


def test_chunks_follow_headings():
    chunks = page(MANUAL).chunks()
    assert [chunk.headings for chunk in chunks] == [
        ("Mill", "The wheel_2"),
        ("Mill", "The wheel_2", "Greasing"),
        ("Mill", "Stones"),
        ("Mill", "Sacks"),
    ]
    assert "\n\n".join(chunk.text for chunk in chunks) == page(MANUAL).markdown


def test_long_prose_is_cut_between_sentences():
    chunks = page("<h1>A</h1>" + "The wheel turns all day. " * 50).chunks(200)
    assert chunks[0].text.startswith("# A\n\nThe wheel")
    assert all(100 < len(c.text) <= 200 and c.text.endswith("day.") for c in chunks[:-1])


WHOLE = [
    "```py\n# comment\n\n" + "code()\n" * 9 + "```",
    "- item\n  ````\n  ```\n\n  # inner\n  ````",
    "| a | b |\n| --- | --- |" + "\n| 1 | 2 |" * 9,
]
PROSE = ["# One", "## Two", "word " * 30 + "end.", "x" * 90, "- a\n- b", "文字。" * 30]


@given(st.lists(st.sampled_from(WHOLE + PROSE), max_size=12), st.integers(20, 300))
def test_chunks_lose_nothing_and_keep_code_and_tables_whole(blocks, limit):
    texts = [chunk.text for chunk in from_markdown("\n\n".join(blocks)).chunks(limit)]
    assert "".join("".join(texts).split()) == "".join("".join(blocks).split())
    for block in WHOLE:
        core = block.removeprefix("- item\n")
        assert sum(text.count(core) for text in texts) == blocks.count(block)
    assert all(len(text) <= limit or "```" in text or "|" in text for text in texts)


def test_a_bad_size():
    with pytest.raises(ValueError, match="max_chars"):
        page(MANUAL).chunks(0)


def test_relevant_sections_come_best_first():
    chunks = page(MANUAL).relevant("how do I grease an axle with water")
    assert chunks[0].headings[-1] == "Greasing"
    assert [c.score for c in chunks] == sorted((c.score for c in chunks), reverse=True)
    assert not {"Stones", "Sacks"} & {chunk.headings[-1] for chunk in chunks}
    assert page(MANUAL).relevant("volcano") == []


def test_a_query_keeps_sections_below_their_headings():
    narrowed = page(MANUAL, query="stone sack")
    assert narrowed.markdown == (
        "# Mill\n\n## Stones\n\nDress the stones. [More](https://example.com/grease)\n\n"
        "## Sacks\n\nCount the sacks."
    )
    assert narrowed.text == "Mill\n\nStones\n\nDress the stones. More\n\nSacks\n\nCount the sacks."
    assert len(narrowed.chunks()) == 2


@pytest.mark.parametrize(
    ("query", "wanted", "other"),
    [
        ("installing", "Installation", "Instances"),
        ("policy", "Our policies", "Politics"),
        ("run", "Running", "Ruins"),
        ("cafe", "Le CAFÉ", "Le thé"),
        ("книга", "Новые книги", "Новые дома"),
        ("水車", "谷の水車小屋", "谷の果樹園"),
        ("猫", "我的猫很好", "我的狗很好"),
        ("किताब", "नई किताब", "कोई तब"),
        ("학교", "학교에서", "집에서"),
    ],
)
def test_any_language(query, wanted, other):
    both = page(f"<h2><a href=1>{other}</a></h2><p>...<h2><a href=2>{wanted}</a></h2><p>...")
    assert [chunk.headings for chunk in both.relevant(query)] == [(wanted,)]
    scores = Relevance(query).score_links(both)
    assert scores[URL + "2"] > scores[URL + "1"]


def test_links_score_by_text_url_and_page():
    links = (
        "<a href=/water-wheel>Water wheels</a> <a href=/a>Water wheels</a> <a href=/b>Water</a> "
        "<a href=/c>Shop</a> <a href=/w%C3%A1ter/wheel>More</a>"
    )
    relevance = Relevance("water wheel")
    scores = relevance.score_links(page(links))
    both, text, half, neither, address = scores.values()
    assert both > text > half > neither
    assert text > address > neither
    assert all(0 < score <= 1 for score in scores.values())
    assert relevance.score_links(page("<a href=/c>Shop</a>")) == {URL + "c": 0}
